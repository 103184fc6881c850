"""Whatever reads a table gives the same for a class column as for the same column stored as text."""

import json
import re
from typing import get_args

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.running import refusal, stage
from wordtable import open_table
from wordtable.settings.schema import ExportSettings, reads_key
from wordtable.settings.stages import STAGES
from wordtable.table.classes import name_classes

TEXTS = ["the old man sat", "the sea was old", "a man of the sea", "old sea old man", "the man saw the sea"]
MONTHS = {"Jan": "news", "Feb": "blog", "Mar": "fiction", "Apr": "law"}  # their names sort in another order
KEPT = "[month,genre,tags]"

# For each stage: the table that it reads, and its keys.
READERS = {
    "neighbors": [
        ("words", "neighbors.word=sea", "neighbors.where={month:[Feb,Apr]}"),
        ("genres", "neighbors.word=news"),
        ("texts", "neighbors.row=a.jsonl:1:0"),
    ],
    "compare": [
        ("words", "compare.by=month", "compare.min_count=2"),
        ("words", "compare.by=word_index", "compare.key=genre", "compare.min_count=2"),
    ],
    "senses": [("words", "senses.by=month"), ("words", "senses.key=genre")],
    "evaluate": [("genres", "evaluate.task=similarity", "evaluate.path=ratings.txt")],
    "export": [
        ("pairs", "export.format=word2vec"),
        ("pairs", "export.format=word2vec_binary"),
        ("pairs", "export.format=npy"),
        ("genres", "export.format=model2vec"),
        ("words", "export.format=projector"),
        ("words", "export.format=tsv"),
        ("links", "export.format=tsv"),
        ("links", "export.format=pharaoh"),
    ],
}
WRITE_TABLES = {"types", "derive", "export.format=hub"}  # they keep the numbers, and have a test of their own


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    """The same tables in `classes/` and in `text/`."""
    folder = tmp_path_factory.mktemp("class-names")
    records = [
        {"text": text, "other": text, "month": month, "genre": genre, "tags": [genre, month]}
        for month, genre in MONTHS.items()
        for text in TEXTS[len(genre) % 3 :]
    ]
    (folder / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (folder / "ratings.txt").write_text("news\tblog\t3\nnews\tlaw\t2\nlaw\tfiction\t1\nblog\tlaw\t5\n")
    for kind, classes in {"classes": KEPT, "text": "[]"}.items():
        out = folder / kind
        keys = [f"model.name={tiny}", f"corpus.path={folder}/a.jsonl", f"corpus.keep_columns={KEPT}"]
        keys += [f"corpus.class_columns={classes}", "model.precision=fp32"]
        stage(*keys, f"output.dir={out}/words")
        stage(*keys, "stage=documents", f"output.dir={out}/texts")
        stage(*keys, "stage=align", "align.target=other", f"output.dir={out}/links")
        for name, by in {"genres": "[genre]", "pairs": "[word,genre]"}.items():
            stage("stage=types", f"table.path={out}/words", f"types.by={by}", f"output.dir={out}/{name}")
    return folder


def test_every_stage_that_reads_a_table_and_every_format_is_covered():
    readers = {name for name in STAGES if reads_key(name, "table.path")}
    readers -= {"status", "verify", "compact"}  # these never interpret a column's values
    formats = {f"export.format={name}" for name in get_args(ExportSettings.__annotations__["format"])}
    covered = {*READERS, *(keys[0] for _, *keys in READERS["export"]), *WRITE_TABLES}
    assert readers | formats == covered


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name, cases in READERS.items() for case in cases], ids=lambda one: str(one)
)
def test_a_result_is_the_same_as_for_text(name, case, folder, tmp_path, monkeypatch, capsys):
    table, *keys = case
    results = {}
    for kind in ("classes", "text"):
        out = tmp_path / kind
        monkeypatch.chdir(folder)
        capsys.readouterr()
        written = [] if name == "neighbors" else [f"output.dir={out}"]
        assert stage(f"stage={name}", f"table.path={kind}/{table}", *keys, *written) == 0
        files = {path.name: path.read_bytes() for path in out.glob("[!.]*")}
        results[kind] = files | {"printed": capsys.readouterr().out.replace(str(out), "")}
    assert open_table(folder / "classes" / table).classes
    assert results["classes"] == results["text"]


def test_months_are_compared_in_the_order_of_the_year(folder, tmp_path):
    keys = ["compare.by=month", "compare.min_count=2", f"output.dir={tmp_path}"]
    stage("stage=compare", f"table.path={folder}/classes/words", *keys)
    pairs = {(row["first"], row["second"]) for row in pq.read_table(tmp_path / "comparison.parquet").to_pylist()}
    assert pairs == {("Jan", "Feb"), ("Feb", "Mar"), ("Mar", "Apr")}


def test_a_table_from_a_table_keeps_the_numbers_and_their_names(folder, tmp_path):
    words = open_table(folder / "classes/words")
    genres = open_table(folder / "classes/genres")
    assert genres.manifest["classes"] == {"genre": words.classes["genre"]}
    names = [genres.classes["genre"][number] for number in genres.rows()["genre"].to_pylist()]
    assert names == open_table(folder / "text/genres").rows()["genre"].to_pylist()
    stage("stage=export", "export.format=hub", f"table.path={folder}/classes/words", f"output.dir={tmp_path}")
    assert open_table(tmp_path).classes == words.classes
    assert open_table(tmp_path).rows() == words.rows()


def test_no_label_has_no_name_even_in_a_slice_of_lists():
    numbers = pa.array([[0], None, [1, -1, None], [], [0]]).slice(1)
    assert name_classes(numbers, pa.array(["a", "b"])).to_pylist() == [None, ["b", None, None], [], ["a"]]


def test_a_number_selects_a_class_only_where_no_name_is_a_number(folder, tiny, tmp_path, capsys):
    query = ["stage=neighbors", "neighbors.word=sea"]
    stage(*query, f"table.path={folder}/classes/words", "neighbors.where={month:0}")
    assert set(re.findall("|".join(MONTHS), capsys.readouterr().out)) == {"Apr"}
    (tmp_path / "a.csv").write_text("text,stars\nthe sea,1\nold man,2\n")
    keys = [f"corpus.path={tmp_path}/a.csv", "corpus.keep_columns=[stars]", "corpus.class_columns=[stars]"]
    stage(f"model.name={tiny}", *keys, f"output.dir={tmp_path}/t")
    assert "no row has 0" in refusal(*query, f"table.path={tmp_path}/t", "neighbors.where={stars:0}")


@pytest.mark.parametrize(("rules", "entry"), [(2, "NOUN"), (1, "1")])
def test_words_match_takes_names_and_an_older_table_goes_on_with_numbers(rules, entry, tiny, tmp_path, monkeypatch):
    label = datasets.List(datasets.ClassLabel(names=["DET", "NOUN"]))
    features = datasets.Features({"tokens": datasets.List(datasets.Value("string")), "pos": label})
    (tmp_path / "only.txt").write_text(entry)
    keys = [f"model.name={tiny}", f"corpus.path={tmp_path}/in", "corpus.words_column=tokens", "words.match=pos"]
    keys += [f"words.only={tmp_path}/only.txt", "output.update=append", f"output.dir={tmp_path}/out"]
    monkeypatch.setattr("wordtable.job.kinds.embedding.RULES_VERSION", rules)
    for word in ("man", "sea"):
        part = datasets.Dataset.from_dict({"tokens": [["the", word]], "pos": [[0, 1]]}, features)
        part.to_parquet(tmp_path / f"in/{word}.parquet")
        stage(*keys)
    assert open_table(tmp_path / "out").rows()["word"].to_pylist() == ["man", "sea"]
