"""The first writer wins also on storage that has neither hard links nor conditional writes."""

import errno
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from wordtable.job.protocol.heartbeats import Heartbeats, make_worker_name
from wordtable.job.protocol.lock import hold_lock
from wordtable.storage.store import Revoked, Store


class Plain(fsspec.AbstractFileSystem):
    """A remote store with fsspec's own `pipe_file`, as SFTP is. It keeps its files on the disk."""

    protocol = "plain"
    root_marker = "/"
    disk = LocalFileSystem()

    def ls(self, path, detail=True, **_):
        return self.disk.ls(path, detail)

    def info(self, path, **_):
        return self.disk.info(path)

    def makedirs(self, path, exist_ok=False):
        os.makedirs(path, exist_ok=exist_ok)

    def _open(self, path, mode="rb", **_):
        return self.disk.open(path, mode)

    def mv(self, source, target):
        os.replace(source, target)

    def rm_file(self, path):
        os.remove(path)


@pytest.fixture(params=["no hard links", "fsspec"])
def open_store(request, tmp_path, monkeypatch):
    def link(source, target):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", link)
    fsspec.register_implementation("plain", Plain, clobber=True)
    url = f"plain://{tmp_path}" if request.param == "fsspec" else str(tmp_path)
    return lambda: Store("output.dir", url, None, make_worker_name())


@pytest.fixture
def slow_moves(monkeypatch):
    """Widens the gap between a look for a file and the move that creates it."""
    real = os.replace
    draw = random.Random(0)

    def replace(source, target):
        time.sleep(draw.uniform(0.005, 0.02))
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)


def run_together(work, count):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


@pytest.mark.parametrize("guard", [None, bool], ids=["plain", "guarded"])
def test_one_of_many_writers_wins(guard, open_store, slow_moves):
    won = run_together(lambda number: open_store().write("file", b"%d" % number, replace=False, guard=guard), 5)
    assert sum(won) == 1
    assert open_store().read("file") == b"%d" % won.index(True)
    assert not open_store().list(".wordtable/tmp")


def test_one_worker_at_a_time_holds_the_lock(open_store, slow_moves):
    inside = []

    def hold(number):
        store = open_store()
        heartbeats = Heartbeats(store, 1000)
        with heartbeats.present(), hold_lock(store, heartbeats, "wait", bool) as guard:
            inside.append(number)
            time.sleep(0.05)
            guard()
            together = len(inside)
            inside.remove(number)
        return together

    assert run_together(hold, 4) == [1] * 4


def test_a_writer_that_is_paused_before_its_move_neither_blocks_nor_replaces_the_next(open_store, monkeypatch):
    real = os.replace
    slow = open_store()
    quick = open_store()

    def replace(source, target):
        if slow.writer in source:
            assert quick.read("file") is None
            assert quick.write("file", b"quick", replace=False)
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr("wordtable.storage.staged_files._LONGEST_TURN", 0.01)
    with pytest.raises(Revoked):
        slow.write("file", b"slow", replace=False, guard=bool)
    assert slow.read("file") == b"quick"


def test_a_cloud_store_decides_the_race_itself(tmp_path, monkeypatch):
    modes = []
    real = MemoryFileSystem.pipe_file

    def pipe_file(self, path, value, mode="overwrite"):
        modes.append(mode)
        real(self, path, value, mode)

    monkeypatch.setattr(MemoryFileSystem, "pipe_file", pipe_file)
    store = Store("output.dir", f"memory://{tmp_path}")
    monkeypatch.setattr(store.fs, "protocol", ("gs", "gcs"))
    assert [store.write("claim", name, replace=False) for name in (b"first", b"second")] == [True, False]
    assert modes == ["create", "create"]
