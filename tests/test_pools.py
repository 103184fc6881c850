import os
import signal
import subprocess
import sys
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


@pytest.mark.slow
def test_a_pool_and_a_dry_run_need_nothing_that_windows_lacks():
    program = (
        "import signal, sys, wordtable.job.work.shard_embedder\n"
        "del signal.SIGUSR1, sys.modules['wordtable.runtime.signals']\n"
        "sys.modules.pop('wordtable.runtime.pools', None)\n"
        "sys.modules['resource'] = None\n"
        "from unittest.mock import Mock, patch\n"
        "from wordtable.job.work import rehearsal\n"
        "from wordtable.runtime import pools\n"
        "pools._end_with_parent = int\n"
        "pools._initialize(print, ('started',))\n"
        "with patch('sys.platform', 'win32'), patch('psutil.Process.memory_info', lambda _: Mock(peak_wset=7)):\n"
        "    print(rehearsal._read_peak_memory())\n"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["started", "7"], done.stderr
