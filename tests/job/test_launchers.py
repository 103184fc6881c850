import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import version
from unittest.mock import patch

import psutil
import pytest

from tests.job.processes import EMBED, GIVE_UP, before, free_port, send, until
from tests.job.tables import assert_same, shards
from tests.running import stage
from wordtable.job.protocol.heartbeats import Heartbeats, make_worker_name
from wordtable.storage.store import Store


def on_loopback(command):
    """A launcher listens on every interface, so where the system allows it gets a network of its own."""
    private = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    allowed = subprocess.run(["env", *private, "true"], capture_output=True).returncode == 0
    return private + command if allowed else command


@pytest.mark.parametrize(
    ("launcher", "count"),
    [
        ("{python} -m accelerate.commands.launch --multi_gpu --num_processes=2 --main_process_port={port}", 2),
        ("{python} -m torch.distributed.launch --nproc_per_node=2 --master_addr=127.0.0.1 --master_port={port}", 2),
        ("mpirun --allow-run-as-root --oversubscribe -n 2 {python}", 2),
    ],
    ids=["accelerate", "torchrun with --local-rank", "mpirun"],
)
@pytest.mark.slow
def test_a_launcher_gives_the_table_of_one_process(launcher, count, job, out, right):
    command = [*launcher.format(python=sys.executable, port=free_port()).split(), "-m", "wordtable", *job]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not on PATH")
    done = subprocess.run(on_loopback(command), capture_output=True, text=True, timeout=GIVE_UP)
    assert done.returncode == 0, done.stderr
    assert_same(out, right)
    ranks, pids = zip(*(path.stem.split("-")[-2:] for path in out.glob(".wordtable/logs/*")), strict=True)
    assert sorted(map(int, ranks)) == list(range(count))
    assert len(set(pids)) == count
    assert set(re.findall(r"Worker \d of (\d)", done.stderr)) == {str(count)}


@pytest.mark.slow
def test_accelerates_own_single_thread_is_not_taken_for_the_users(tmp_path):
    (tmp_path / "ask.py").write_text("import wordtable.runtime.cores as c; print('fixed:', c.threads_are_fixed())")
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_cpu_threads_per_process=1", "ask.py"]
    done = subprocess.run(on_loopback(command), capture_output=True, text=True, cwd=tmp_path, timeout=GIVE_UP)
    assert "fixed: False" in done.stdout, done.stderr


def test_the_version_is_ours(start):
    process = start("--version")
    assert (process.wait(), process.stdout) == (0, f"wordtable {version('wordtable')}\n")


def pretend_two_gpus():
    patch("torch.cuda.device_count", return_value=2).start()


def die_once_the_other_works(out):
    until(lambda: shards(out))
    (out.parent / "children").write_text(" ".join(str(child.pid) for child in psutil.Process().children()))
    send(signal.SIGKILL)


def test_a_plain_command_starts_a_worker_for_each_gpu_which_ends_with_it(start, job, out, right):
    job = [setting for setting in job if not setting.startswith("model.device")]
    mishaps = [pretend_two_gpus, before(EMBED, 1, die_once_the_other_works, out)]
    parent = start(*job, "worker.patience=1000", mishaps=mishaps, env={"CUDA_VISIBLE_DEVICES": ""})
    assert parent.wait() == -signal.SIGKILL
    assert "Worker 0 of 2" in parent.stderr
    assert "Worker 1 of 2" in parent.stderr
    (child,) = (out.parent / "children").read_text().split()

    def has_ended():
        try:
            return psutil.Process(int(child)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(has_ended)
    assert not (out / "_manifest.json").exists()
    stage(*job)
    assert_same(out, right)


@pytest.mark.parametrize(
    ("others", "env", "setting", "threads"),
    [
        (0, {}, [], {12}),
        (2, {}, [], {4}),
        (2, {"OMP_NUM_THREADS": "1", "TORCHELASTIC_RUN_ID": "none"}, [], {4}),
        (2, {"OMP_NUM_THREADS": "5"}, [], set()),
        (2, {}, ["worker.threads=7"], {7}),
    ],
)
def test_cpu_workers_share_the_cores(others, env, setting, threads, job, out, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(24)), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 12)
    with ExitStack() as stack, patch.dict(os.environ, env), patch("torch.set_num_threads") as chosen:
        stack.enter_context(patch("torch.get_num_threads", return_value=1))
        for _ in range(others):
            stack.enter_context(Heartbeats(Store("output.dir", str(out), None, make_worker_name()), 30).present())
        stage(*job, "corpus.limit=6", *setting)
    assert {call.args[0] for call in chosen.call_args_list} == threads
