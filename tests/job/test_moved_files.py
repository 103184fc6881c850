"""A file that gets another name is in the table once, and no doc_id comes to name other text."""

import gzip

import pytest

from tests.job.tables import manifest, shards
from tests.running import refusal, stage
from wordtable import open_table


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/old").mkdir(parents=True)
    (tmp_path / "in/1.txt").write_text("the bank\n")
    (tmp_path / "in/2.txt").write_text("old man\n")
    return tmp_path / "in"


@pytest.fixture
def job(base, folder, out):
    return [*base, f"corpus.path={folder}", f"output.dir={out}"]


def read_words(out):
    return [f"{row['doc_id']} {row['word']}" for row in open_table(out).rows(["doc_id", "word"]).to_pylist()]


def test_a_file_that_is_moved_is_not_added_again_and_can_go_on_growing(job, folder, out, capsys):
    job = [*job, "output.update=append"]
    stage(*job)
    before = read_words(out)
    moved = (folder / "1.txt").rename(folder / "old/1.txt")
    stage(*job)
    assert read_words(out) == [row.replace("1.txt", "old/1.txt") for row in before]
    assert manifest(out)["updates"][-1]["files_moved"] == 1
    moved.write_text("the bank\nsea\n")
    stage(*job)
    (folder / "old/first.txt.gz").write_bytes(gzip.compress(moved.read_bytes()))
    moved.unlink()
    stage(*job)
    rows = [*(row.replace("1.txt", "old/first.txt.gz") for row in before), "old/first.txt.gz:2 sea"]
    assert read_words(out) == rows
    capsys.readouterr()
    stage(*job)
    assert "already up to date" in capsys.readouterr().out
    assert stage("stage=verify", f"output.dir={out}") == 0

    stage(*job, "output.update=sync")
    assert read_words(out) == rows


def test_a_table_of_means_counts_a_moved_file_once(job, folder, out):
    job = [*job, "output.update=append", "stage=types"]
    stage(*job)
    (folder / "1.txt").rename(folder / "old/1.txt")
    stage(*job)
    assert open_table(out).rows()["count"].to_pylist() == [1] * 4


def test_equal_content_counts_only_against_a_file_that_has_gone(job, folder, out):
    stage(*job, "output.update=append")
    (folder / "3.txt").write_text("old man\n")
    (folder / "1.txt").rename(folder / "4.txt")
    (folder / "5.txt").write_text("the bank\n")
    stage(*job, "output.update=append")
    assert read_words(out)[4:] == ["3.txt:1 old", "3.txt:1 man", "5.txt:1 the", "5.txt:1 bank"]


def test_names_that_pass_from_file_to_file_are_refused(job, folder, out):
    stage(*job)
    done = shards(out)
    (folder / "2.txt").rename(folder / "3.txt")
    (folder / "1.txt").rename(folder / "2.txt")
    assert "2.txt is now named 3.txt, and another file now has its name" in refusal(*job)
    assert shards(out) == done
    stage(*job, "output.overwrite=true")
    assert read_words(out)[0] == "2.txt:1 the"
