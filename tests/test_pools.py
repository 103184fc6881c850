import os
import signal
import time
from concurrent.futures import BrokenExecutor

import pytest

from wordtable.runtime.pools import start_pool


def stay_busy(mark):
    mark.touch()
    time.sleep(1000)


def die_after(mark):
    while not mark.exists():
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
def test_a_pool_ends_its_other_processes_when_one_dies(tmp_path):
    pool = start_pool(2, int)
    busy = pool.submit(stay_busy, tmp_path / "busy")
    pool.submit(die_after, tmp_path / "busy")
    processes = list(pool._processes.values())
    pool.submit(int)  # which makes the pool watch the second process too
    try:
        assert isinstance(busy.exception(60), BrokenExecutor)
        pool._executor_manager_thread.join(20)
        assert [process.exitcode for process in processes] == [-signal.SIGKILL] * 2
    finally:
        for process in processes:
            process.kill()
