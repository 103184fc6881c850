"""What earlier releases stored still opens and resumes. The samples in tests/stored are never made anew."""

import shutil

import pytest
from huggingface_hub import DatasetCard

from tests.plain import assert_exact, vectors
from tests.running import stage
from tests.texts import ROOT
from wordtable import open_table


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


@pytest.mark.usefixtures("stored")
def test_a_trained_tokenizer_still_knows_its_training(capsys):
    stage("stage=audit", "tokenizer.path=tokenizer", "audit.ask=[bank,account]")
    assert "training saw it" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["extract-updated", "extract-updating", "types-updated", "types-updating"])
@pytest.mark.slow
def test_an_updated_table_of_format_2_opens_and_takes_further_updates(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-2", tmp_path / "stored"))
    keys = [f"stage={name.partition('-')[0]}", "corpus.path=incoming", "model.name=model", "model.precision=fp32"]
    keys += ["output.shard_bytes=20", "output.dtype=int8", "output.dim=4", "output.update=sync"]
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
