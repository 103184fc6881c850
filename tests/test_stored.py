"""What earlier releases stored still opens and resumes. The samples in tests/stored are never made anew."""

import shutil
from itertools import product

import pytest
from huggingface_hub import DatasetCard

from tests.plain import assert_exact, vectors
from tests.running import stage
from tests.texts import ROOT
from wordtable import WordtableError, open_table


@pytest.fixture(params=sorted(ROOT.glob("tests/stored/format-*")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return tmp_path / "stored"


def run(name, out):
    keys = ["corpus.path=corpus.txt", "model.name=model", "model.precision=fp32", "output.shard_bytes=20"]
    assert stage(f"stage={name}", *keys, f"output.dir={out}") == 0
    return open_table(out).rows()


@pytest.mark.parametrize(("name", "rows", "first"), [("extract", 20, "The"), ("types", 15, ".")])
def test_a_table_opens_and_is_left_as_it_is(stored, name, rows, first):
    before = {path: path.stat().st_ino for path in (stored / name / "data").iterdir()}
    table = open_table(name).rows()
    assert (len(table), table["word"][0].as_py()) == (rows, first)
    assert stage("stage=verify", f"output.dir={name}") == 0
    assert run(name, name) == table
    assert {path: path.stat().st_ino for path in before} == before


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("name", ["extract", "types"])
def test_an_unfinished_run_goes_on(name, capsys):
    assert stage("stage=status", f"output.dir={name}-unfinished") == 75
    found, right = run(name, f"{name}-unfinished"), open_table(name).rows()
    assert "(1 shard in" in capsys.readouterr().out
    assert found.drop_columns("embedding") == right.drop_columns("embedding")
    assert_exact(vectors(found), vectors(right))


def test_a_trained_tokenizer_opens_and_still_knows_its_training(stored, capsys):
    assert stage("stage=audit", "tokenizer.path=tokenizer", "audit.ask=[bank,account]") == 0
    assert ("training saw it" in capsys.readouterr().out) == (stored / "tokenizer/training.json").exists()


@pytest.mark.usefixtures("stored")
def test_a_table_of_types_is_exported_for_model2vec():
    from model2vec import StaticModel

    table = open_table("types")
    assert [len(rows) for rows, _ in table.batches(4, columns=[])] == [4, 4, 4, 3]
    assert len(table.rows([])) == 15
    stage("stage=export", "export.format=model2vec", "table.path=types", "output.dir=export")
    words = table.rows()["word"].to_pylist()
    assert StaticModel.from_pretrained("export").encode(words) == pytest.approx(table.vectors(), abs=1e-6)


UPDATED = [f"{name}-{state}" for name in ("extract", "types") for state in ("updated", "updating")]


@pytest.mark.parametrize(("version", "name"), [*product([2, 3, 4], UPDATED), *product([3, 4], ["extract-compacted"])])
@pytest.mark.slow
def test_an_updated_table_opens_and_takes_further_updates(version, name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / f"tests/stored/format-{version}", tmp_path / "stored"))
    keys = [f"stage={name.partition('-')[0]}", "corpus.path=incoming", "model.name=model", "model.precision=fp32"]
    keys += ["output.shard_bytes=20", "output.dtype=int8", "output.dim=4", "output.update=sync", "output.max_drop=1"]
    assert open_table(name).vectors().shape[1] == 4
    assert stage("stage=verify", f"output.dir={name}") == (75 if name.endswith("ing") else 0)
    stage(*keys, f"output.dir={name}")
    (tmp_path / "stored/incoming/b.txt").unlink()
    stage(*keys, f"output.dir={name}")
    stage(*keys, "output.dim=null", f"output.projection={name}", "output.dir=once")
    found, right = open_table(name), open_table("once")
    assert found.rows(["word"]) == right.rows(["word"])
    assert found.vectors() == pytest.approx(right.vectors(), abs=0.05)


def test_a_card_of_format_1_is_renewed_so_that_datasets_tells_the_table_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored"))
    card = tmp_path / "stored/extract/README.md"
    assert "description" not in DatasetCard.load(card).data.configs[0]
    run("extract", "extract")
    assert DatasetCard.load(card).data.configs[0]["description"].startswith("table ")


def test_an_older_table_is_checked_and_can_be_compacted(stored):
    rows = open_table("extract").rows()
    shard = min((stored / "extract/data").iterdir())
    content = shard.read_bytes()
    shard.write_bytes(content[:50] + bytes([content[50] ^ 1]) + content[51:])
    with pytest.raises(WordtableError, match=shard.name):
        open_table("extract").rows()
    shard.write_bytes(content)
    assert stage("stage=compact", "output.dir=extract") == 0
    assert len(open_table("extract").manifest["shards"]) == 1
    assert run("extract", "extract") == rows


@pytest.mark.parametrize("name", ["documents-upserted", "documents-upserting"])
def test_a_table_of_format_4_keeps_its_history_its_index_and_its_dropped_ids(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-4", tmp_path / "stored"))
    keys = [
        "stage=documents",
        "corpus.path=feed",
        "corpus.id_column=id",
        "corpus.keep_columns=[tag]",
        "model.name=model",
    ]
    keys += ["model.precision=fp32", "output.shard_bytes=20", "output.update=upsert", f"output.dir={name}"]
    stage(*keys)
    (tmp_path / "stored/feed/3.jsonl").write_text(
        '{"id": "a", "text": "The river is cold.", "tag": "z"}\n{"id": "c", "text": "A boat.", "tag": "z"}\n'
    )
    stage(*keys)
    table = open_table(name)
    changes = {"doc_id": ["a", "b", "c", "d"], "change": ["changed", "changed", "removed", "added"]}
    assert (table.version, table.changes(since=1).sort_by("doc_id").to_pydict()) == (3, changes)
    assert table.manifest["updates"][-1]["documents_embedded"] == 0
