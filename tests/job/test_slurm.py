"""The scheduler scripts on a real Slurm of one node, which the tests start and stop themselves.

It needs root, Slurm's daemons and munged, and takes minutes: WORDTABLE_TEST_SLURM=1 pytest tests/job/test_slurm.py
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.job.processes import GIVE_UP, ROOT, free_port, until
from tests.job.tables import assert_same, corpus_text, shards
from tests.running import command, stage

pytestmark = pytest.mark.skipif(not os.environ.get("WORDTABLE_TEST_SLURM"), reason="WORDTABLE_TEST_SLURM is not set")

SMALL = ["--gres=none", "--cpus-per-task=1", "--mem=100M"]
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=1000 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def run(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, check=True, timeout=GIVE_UP).stdout.strip()


def states():
    return run("squeue", "--noheader", "--array", "--format=%T").split()


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as name:  # a socket's path must be short
        folder = Path(name)
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        (folder / "slurm.conf").write_text(CONFIG.format(host=host, ports=ports, folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for part in ("state", "spool"):
            (folder / part).mkdir()
        munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
        munged += [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        env, daemons = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}, []
        try:
            for daemon in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
                daemons.append(subprocess.Popen(daemon, env=env))
                until((folder / "munge.socket").exists)
            yield env["SLURM_CONF"]
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


@pytest.fixture(autouse=True)
def slurm(cluster, no_launcher, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", cluster)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    until(lambda: run("sinfo", "--noheader", "--format=%T") == "idle")
    yield
    run("scancel", "--partition=main")
    until(lambda: not states())


@pytest.fixture(scope="module")
def long(base, tmp_path_factory):
    """A job that lasts long enough to be interrupted several times, and its undisturbed table."""
    folder = tmp_path_factory.mktemp("long")
    (folder / "corpus.txt").write_text(corpus_text(1500))
    job = [*base, f"corpus.path={folder}/corpus.txt", "model.batch_tokens=1"]
    stage(*job, f"output.dir={folder}/out")
    return job, folder / "out"


def wait_for_more_shards(out):
    def count():
        return len(list(out.glob("data/*")))

    enough = count() + 20
    until(lambda: count() >= enough)


def logs(folder):
    return [path.read_text() for path in sorted(folder.glob("wordtable-*.log"))]


def test_an_array_is_cancelled_requeued_and_reaches_its_time_limit(long, out, tmp_path):
    def submit(array):
        return run("sbatch", "--parsable", *SMALL, array, ROOT / "scripts/array.sbatch", *job, f"output.dir={out}")

    def wait_for_starts(times, tasks):
        until(lambda: sum(log.count(f"of {tasks} runs") for log in logs(tmp_path)) >= times * tasks)
        wait_for_more_shards(out)

    job, right = long
    number = submit("--array=1-3")
    wait_for_starts(1, 3)
    run("scancel", number)
    until(lambda: not states())  # a cancelled task does not requeue itself
    assert all(f"Worker {rank} of 3" in log for rank, log in enumerate(logs(tmp_path)))
    done = shards(out)
    assert stage("stage=status", f"output.dir={out}") == 75

    number = submit("--array=0-1")
    wait_for_starts(1, 2)
    run("scontrol", "requeue", number)
    wait_for_starts(2, 2)
    run("scancel", "--signal=USR1", number)  # what --signal sends before the time limit
    until(lambda: not states())
    assert [log.count("Stopped by SIGUSR1") for log in logs(tmp_path)[3:]] == [1, 1]
    assert [log.count("Finished: ") for log in logs(tmp_path)[3:]] == [1, 1]
    assert done.items() <= shards(out).items()
    assert_same(out, right)


def test_the_multinode_script_on_one_node(long, out, tmp_path, monkeypatch):
    job, right = long
    monkeypatch.setenv("PROCESSES_PER_NODE", "2")
    script = ROOT / "scripts/multinode.sbatch"
    number = run("sbatch", "--parsable", *SMALL, "--nodes=1", script, *job, f"output.dir={out}")
    wait_for_more_shards(out)
    run("scancel", "--batch", "--signal=USR1", number)
    until(lambda: not states())
    (log,) = logs(tmp_path)
    assert "REQUEUE" in log
    assert "Worker 1 of 2" in log
    assert log.count("Finished: ") == 2
    assert_same(out, right)


def test_the_tasks_of_srun(job, out, right):
    run("srun", "--ntasks=2", "wordtable", *job)
    assert sorted(path.stem.split("-")[-2] for path in out.glob(".wordtable/logs/*")) == ["0", "1"]
    assert_same(out, right)


def test_a_sweep_through_submitit(base, corpus, right, tmp_path):
    small = [f"hydra.launcher.{setting}" for setting in ("gres=null", "cpus_per_task=1", "mem_gb=null")]
    sweep = ["+experiment=layer_sweep_slurm", "model.layers=[2]", f"hydra.sweep.dir={tmp_path}"]
    done = command(*base, f"corpus.path={corpus}", *sweep, *small)
    assert done.returncode == 0, done.stderr
    assert_same(tmp_path / "layer2-mean", right)
    assert (tmp_path / "layer2-first/_manifest.json").exists()
    assert [path.read_text().count("Worker 0 of 1") for path in tmp_path.glob(".submitit/*/*_log.err")] == [1, 1]
