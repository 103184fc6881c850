"""Inputs that are small on disk and large in memory, at a tenth of the size that scripts/check_sizes.py gives them."""

import gc
import os
import threading
import time
import weakref
from functools import partial

import psutil
import pytest

from tests.job.processes import ROOT
from tests.running import stage
from wordtable.pieces.preparer import Preparer

CASES = [
    "kept bodies",
    "spans past",
    "spans under",
    "dictionary",
    "struct",
    "wordpiece",
    "bpe",
    "backtracks",
    "document",
    "longest pair",
]


def limit_memory(most):
    """End the process once it has held so many bytes."""

    def watch():
        while psutil.Process().memory_info().rss < most:
            time.sleep(0.01)
        os._exit(99)

    threading.Thread(target=watch, daemon=True).start()


@pytest.mark.parametrize("name", CASES)
def test_it_runs_or_is_refused_under_the_cap(name, start, tiny, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import check_sizes

    [make] = [make for title, make in check_sizes.CASES.items() if name in title]
    case = make(tmp_path, 0.1)
    process = start(
        *check_sizes.list_keys(case, tmp_path, tiny), mishaps=[partial(limit_memory, check_sizes.CAP_BYTES)]
    )
    assert check_sizes.find_fault(case, tmp_path, process.wait(), process.stderr) is None


def test_a_finished_shard_is_freed_without_the_garbage_collector(job, monkeypatch):
    prepare, held = Preparer.prepare, []

    def watch(*arguments):
        prepared = prepare(*arguments)
        held.append(weakref.ref(prepared))
        return prepared

    monkeypatch.setattr(Preparer, "prepare", watch)
    gc.disable()
    try:
        stage(*job)
        assert sum(one() is not None for one in held) <= 2
    finally:
        gc.enable()
