import errno
import os
import re
import resource
import shutil
from types import SimpleNamespace

import pytest

from tests.job.processes import EMBED, before
from tests.job.tables import SHARDS, assert_same, manifest, shards
from tests.running import stage
from wordtable import WordtableError
from wordtable.storage.store import Store


def test_a_full_disk_leaves_no_bad_shard(start, job, out, right):
    """The kernel refuses the write, in the middle of a shard."""
    worker = start(*job, mishaps=[before(EMBED, 5, resource.setrlimit, resource.RLIMIT_FSIZE, (8000, 8000))])
    assert worker.wait() == 1
    assert re.search(r"error: Cannot write data/train-\S+ in output.dir=.*\nThe disk or quota is full", worker.stderr)
    assert "Traceback" not in worker.stderr
    assert 0 < len(shards(out)) < SHARDS
    assert not list(out.glob(".wordtable/tmp/*"))
    assert stage("stage=verify", f"output.dir={out}") == 75
    stage(*job)
    assert_same(out, right)


@pytest.mark.parametrize(
    ("call", "name"), [("link", "data/train-00003"), ("replace", "README.md"), ("replace", "_manifest.json")]
)
@pytest.mark.slow
def test_a_failed_write_says_what_happened(call, name, job, out, right):
    real = getattr(os, call)

    def failing(source, target):
        if name in target:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        real(source, target)

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(os, call, failing)
        with pytest.raises(WordtableError, match=f"Cannot write {name}.*Input/output error"):
            stage(*job)
    assert not (out / "_manifest.json").exists()
    stage(*job)
    assert_same(out, right)


def test_a_failed_read_is_not_taken_for_a_bad_shard(finished, job, monkeypatch):
    def failing(self, name):
        raise PermissionError("The token has expired")  # without an errno, as S3's client raises it

    done = shards(finished)
    (finished / "_manifest.json").unlink()
    monkeypatch.setattr(Store, "open", failing)
    with pytest.raises(WordtableError, match=r"Cannot read data/train-00000.*expired"):
        stage(*job)
    assert shards(finished) == done


def test_a_small_file_is_written_again_if_another_worker_tidied_it_away(out, monkeypatch):
    def replace(source, target):
        monkeypatch.undo()
        os.remove(source)
        os.replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    assert Store("output.dir", str(out)).write("note", b"here")
    assert (out / "note").read_bytes() == b"here"


def test_a_file_system_without_hard_links(job, out, right, monkeypatch):
    def link(source, target):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", link)
    stage(*job)
    assert_same(out, right)


@pytest.mark.parametrize(
    ("file", "folder"), [("a", "a"), ("a", "a/b/c"), ("a/data", "a"), ("a/.wordtable", "a"), ("a/.wordtable/tmp", "a")]
)
def test_a_file_in_the_way_is_named_before_the_model_is_looked_for(file, folder, job, tmp_path):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("mine")
    with pytest.raises(WordtableError, match=f"output.dir=.*: {tmp_path / file} is not a folder"):
        stage(*job, f"output.dir={tmp_path / folder}", "model.name=./absent")


def test_a_folder_that_may_not_be_written(job, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith("/data"))  # root may write anywhere
    with pytest.raises(WordtableError, match=r"Cannot write data in output.dir=.*Permission denied"):
        stage(*job, "model.name=./absent")


def test_the_size_is_told_before_the_work_with_a_warning_if_the_disk_is_smaller(job, out, logged, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=50_000))
    stage(*job)
    rows, kilobytes = re.search(r"Expect about ([\d,]+) rows and (\d+)kB", logged.text).groups()
    assert int(rows.replace(",", "")) == pytest.approx(manifest(out)["rows"], rel=0.15)
    assert int(kilobytes) * 1000 == pytest.approx(sum(shard["bytes"] for shard in manifest(out)["shards"]), rel=0.3)
    assert "The disk has only 50.0kB free" in logged.text


def test_types_tells_the_size_of_its_working_files(job, logged):
    stage(*job, "stage=types")
    assert re.search(r"Expect about \d+kB of working files", logged.text)
    assert "The disk has only" not in logged.text
