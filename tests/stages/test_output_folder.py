"""output.overwrite replaces only what wordtable wrote, as wordtable wrote it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.running import refusal, stage
from tests.texts import SAMPLE


@pytest.fixture(scope="module")
def table(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    stage(f"corpus.path={SAMPLE}", f"model.name={tiny}", "model.static=true", f"output.dir={folder}")
    return folder


@pytest.fixture
def export(table, tmp_path):
    return [
        "stage=export",
        "export.format=npy",
        f"table.path={table}",
        f"output.dir={tmp_path}",
        "output.overwrite=true",
    ]


def test_a_users_own_file_is_not_replaced(export, tmp_path):
    (tmp_path / "words.txt").write_text("mine\n")
    assert "words.txt that wordtable did not write" in refusal(*export)
    assert [path.name for path in tmp_path.iterdir()] == ["words.txt"]
    assert (tmp_path / "words.txt").read_text() == "mine\n"
    (tmp_path / "words.txt").rename(tmp_path / "mine.txt")
    assert stage(*export) == 0


def test_an_edited_file_is_not_replaced_whatever_its_size_and_time(export, tmp_path):
    assert stage(*export) == stage(*export, "export.format=projector") == stage(*export) == 0
    words = tmp_path / "words.txt"
    before, edited = words.stat(), words.read_bytes().swapcase()
    words.write_bytes(edited)
    os.utime(words, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "words.txt that was changed" in refusal(*export)
    assert words.read_bytes() == edited
    assert stage(*export, "export.format=projector") == 0


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_list_without_digests_goes_by_the_time(is_edited, export, tmp_path):
    stage(*export)
    listed = tmp_path / ".wordtable-files.json"
    listed.write_text(json.dumps({"holds": "results", "files": json.loads(listed.read_text())["files"]}))
    if is_edited:
        later = listed.stat().st_mtime + 1
        os.utime(tmp_path / "words.txt", (later, later))
    assert stage(*export, "export.format=projector") == 0
    if is_edited:
        assert "words.txt that was changed" in refusal(*export)
    else:
        assert stage(*export) == 0


def test_an_edited_tokenizer_is_not_replaced(tmp_path):
    train = ["stage=train_tokenizer", f"corpus.path={SAMPLE}", f"output.dir={tmp_path}", "output.overwrite=true"]
    assert stage(*train) == stage(*train) == 0
    (tmp_path / "vocab.txt").write_text("mine\n")
    assert "vocab.txt that was changed" in refusal(*train)


def test_the_list_of_an_earlier_release_is_understood(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-3/tokenizer", tmp_path / "tokenizer")
    given = [f"corpus.path={SAMPLE}", f"output.dir={folder}", "output.overwrite=true"]
    assert "holds a tokenizer, not an audit" in refusal("stage=audit", f"tokenizer.path={folder}", *given)
    assert stage("stage=train_tokenizer", *given) == 0
    assert json.loads((folder / ".wordtable-files.json").read_text())["holds"] == "tokenizer"
