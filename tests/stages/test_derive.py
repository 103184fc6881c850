"""A table from a table."""

import json

import datasets
import numpy as np
import pytest

from tests.job.conftest import start  # noqa: F401
from tests.job.processes import killed_before
from tests.job.tables import manifest, shards
from tests.plain import assert_exact, vectors
from tests.running import refusal, stage
from tests.texts import LINES
from wordtable import WordEmbedder, open_table


@pytest.fixture(scope="module")
def root(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("derive")
    (root / "in").mkdir()
    for split, count in (("train", 40), ("test", 9)):
        records = [
            {"text": f"{LINES[n % len(LINES)]} The bank {n}", "genre": ["news", "blog", "law"][n % 3], "year": n % 2}
            for n in range(count)
        ]
        (root / f"in/{split}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (root / "only").write_text("the\nBank\nnowhere\n")
    (root / "keys").write_text(
        f"model.name={tiny} model.precision=fp32 corpus.path={root}/in output.shard_bytes=400 "
        "corpus.keep_columns=[genre,year] corpus.class_columns=[genre]"
    )
    extract(root, root / "words", "output.extra_vectors=[1]", "output.context_chars=9")
    extract(root, root / "texts", "stage=documents", "documents.text=true", "output.dtype=float16")
    return root


def extract(root, out, *keys):
    stage(*(root / "keys").read_text().split(), *keys, f"output.dir={out}")
    return open_table(out)


def derive(source, out, *keys):
    assert stage("stage=derive", f"table.path={source}", f"output.dir={out}", *keys) == 0
    assert stage("stage=verify", f"output.dir={out}") == 0
    return open_table(out)


@pytest.mark.parametrize(
    "keys",
    [
        "",
        "words.only=ONLY",
        "words.only=ONLY words.ignore_case=true output.dtype=float16",
        "words.only=ONLY words.max_per_word=3 words.seed=5 output.dtype=int8",
        "words.pattern=[a-z]{3}. words.ignore_case=true words.max_per_word=2 words.sample_by=genre",
    ],
)
def test_it_gives_what_extract_gives_with_the_same_keys(root, tmp_path, keys):
    keys = keys.replace("ONLY", f"{root}/only").replace("[a-z]{3}.", "'[a-z]{3}.'").split()
    found = derive(root / "words", tmp_path / "derived", *keys)
    right = extract(root, tmp_path / "right", "output.extra_vectors=[1]", "output.context_chars=9", *keys)
    assert (found.schema, found.splits, found.classes) == (right.schema, right.splits, right.classes)
    for name in ("rows", "status_counts", "entries", "features"):
        assert found.manifest[name] == right.manifest[name]
    exact = [name for name in right.schema.names if "embedding" not in name and name != "scale"]
    assert found.rows(exact) == right.rows(exact)
    for column in ("embedding", "embedding_1"):
        assert found.vectors(column) == pytest.approx(right.vectors(column), abs=0.03 if "dtype" in str(keys) else 1e-5)


def test_rows_by_their_values_and_some_columns(root, tmp_path):
    keys = ["derive.where={genre:[law,news],year:1,file:train.jsonl}", "derive.columns=[genre,embedding]"]
    table = derive(root / "words", tmp_path / "out", *keys)
    rows = open_table(root / "words", split="train").rows().to_pandas()
    rows = rows[(rows["year"] == 1) & (rows["genre"] != table.classes["genre"].index("blog"))]
    assert table.rows()["word"].to_pylist() == list(rows["word"])
    assert (table.vectors() == np.stack(rows["embedding"])).all()
    assert table.schema.names[-3:] == ["embedding", "context", "genre"]
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")
    assert (list(loaded), loaded["train"].features["genre"].names) == (["train"], ["blog", "law", "news"])


def test_a_projection_keeps_as_much_as_that_of_extract_and_can_be_narrowed_again(root, tmp_path):
    keys = ["output.dim=8", "words.pattern=.{3,}"]
    first = derive(root / "words", tmp_path / "first", *keys)
    right = extract(root, tmp_path / "right", *keys).manifest["projection"]["variance_kept"]
    assert first.manifest["projection"]["variance_kept"] == pytest.approx(right, rel=0.01)
    second = derive(tmp_path / "first", tmp_path / "second", "output.dim=3")
    borrowed = derive(root / "words", tmp_path / "borrowed", f"output.projection={tmp_path}/second", keys[1])
    assert second.vectors("embedding_1") == pytest.approx(borrowed.vectors("embedding_1"), abs=1e-4)
    stage(f"from_table={tmp_path}/second", f"corpus.path={root}/in", keys[1], f"output.dir={tmp_path}/again")
    assert open_table(tmp_path / "again").vectors() == pytest.approx(second.vectors(), abs=1e-4)


@pytest.mark.parametrize("keys", [[], ["output.dim=4"], ["derive.columns=[embedding_1]", "output.dim=4"]], ids=str)
def test_an_embedder_from_it_gives_vectors_in_its_space(root, tmp_path, keys):
    derive(root / "words", tmp_path / "first", "table.split=train", *keys)
    table = derive(tmp_path / "first", tmp_path / "out", *(["output.dim=3"] if "embedding_1" in str(keys) else []))
    rows = WordEmbedder.from_table(tmp_path / "out").embed([f"{LINES[0]} The bank 0"])
    assert vectors(rows) == pytest.approx(table.vectors()[: len(rows)], abs=1e-4)


def test_a_table_of_documents_keeps_its_type_unless_another_is_asked_for(root, tmp_path, capsys):
    table = derive(root / "texts", tmp_path / "out", "derive.where={genre:blog}")
    assert (len(table), table.vectors().dtype) == (16, "float16")
    assert derive(tmp_path / "out", tmp_path / "wide", "output.dtype=float32").vectors().dtype == "float32"
    text = table.rows()["text"][2].as_py()
    assert_exact(vectors(WordEmbedder.from_table(tmp_path / "out").embed_documents([text])), table.vectors()[2:3])
    capsys.readouterr()
    stage("stage=neighbors", f"table.path={tmp_path}/out", f"neighbors.text='{text}'")
    assert capsys.readouterr().out.splitlines()[1].split("\t")[1] == "1.0000"


@pytest.mark.parametrize(
    "keys",
    [
        "stage=types types.by=[word,genre]",
        "stage=neighbors neighbors.word=bank",
        "stage=neighbors neighbors.text='[bank]'",
        "stage=compare compare.by=file compare.min_count=2",
        "stage=senses",
        "stage=export export.format=tsv",
        "stage=export export.format=hub",
    ],
)
def test_every_stage_reads_its_result(root, tmp_path, keys):
    derive(root / "words", tmp_path / "derived", "derive.columns=[genre,embedding]", "words.max_per_word=30")
    out = [] if "neighbors" in keys else [f"output.dir={tmp_path}/out"]
    assert stage(*keys.split(), f"table.path={tmp_path}/derived", *out) == 0
    assert stage("stage=compact", f"output.dir={tmp_path}/derived") == 0
    assert len(shards(tmp_path / "derived")) == 2


def test_a_killed_run_goes_on_with_two_workers_and_other_keys_are_refused(root, tmp_path, start):  # noqa: F811
    keys = ["words.max_per_word=4", "output.dim=4"]
    job = ["stage=derive", f"table.path={root}/words", f"output.dir={tmp_path}/out", *keys]
    start(*job, mishaps=[killed_before("wordtable.job.protocol.folder:JobFolder.write_planned", 4)]).wait()
    done = shards(tmp_path / "out")
    assert [worker.wait() for worker in [start(*job, rank=rank, of=2) for rank in range(2)]] == [0, 0]
    assert len(done) == 3
    assert done.items() < shards(tmp_path / "out").items()
    assert open_table(tmp_path / "out").rows() == derive(root / "words", tmp_path / "right", *keys).rows()
    for other in ("words.seed=1", "derive.where={year:1}", "derive.columns=[embedding]", f"words.only={root}/only"):
        assert "made with other" in refusal(*job, other)


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("words", "derive.where={colour:red}", "no such column"),
        ("words", "derive.where={genre:[law,lwa]}", "no row has 'lwa' in genre. It has blog, law, news"),
        ("words", "derive.where={word:bank} words.pattern=x", "No row of table.path passes"),
        ("words", "derive.columns=[vector]", "no such column"),
        ("words", "derive.columns=[genre] output.dim=2", "keeps no vectors"),
        ("words", "words.only=TMP/phrase", "has phrases, such as the bank"),
        ("words", "words.only=TMP/comma", "has phrases, such as bank,"),
        ("words", "output.dir=ROOT/words", "is the table that is read"),
        ("words", "output.dir=TMP/link", "is the table that is read"),
        ("words", "output.dir=ROOT/words/data/new", "is the table that is read"),
        ("words", "model.layers=[1]", "does not read model.layers"),
        ("texts", "words.max_per_word=1", "rows of table.path are texts"),
    ],
)
def test_bad_input_is_refused_and_the_source_is_untouched(root, tmp_path, source, keys, message):
    (tmp_path / "phrase").write_text("the\nthe bank\n")
    (tmp_path / "comma").write_text("the\nbank,\n")
    (tmp_path / "link").symlink_to(root / "words")
    before = manifest(root / source), sorted((root / source).rglob("*"))
    keys = keys.replace("TMP", str(tmp_path)).replace("ROOT", str(root)).split()
    assert message in refusal("stage=derive", f"table.path={root}/{source}", f"output.dir={tmp_path}/out", *keys)
    assert (manifest(root / source), sorted((root / source).rglob("*"))) == before
    assert not shards(tmp_path / "out")
