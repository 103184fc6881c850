"""Ray asks outside addresses by itself, so its trials run in a network namespace that has only loopback."""

import os
import subprocess
import sys
from unittest.mock import MagicMock

import pytest

from tests.job.processes import ROOT
from tests.job.test_launchers import on_loopback
from tests.running import refusal, stage


@pytest.mark.slow
def test_the_trials_on_a_real_cluster(tmp_path):
    pytest.importorskip("ray", reason="the ray extra is not installed")
    if not on_loopback([]):
        pytest.skip("no network namespace can be made here, and Ray is started only in one")
    command = [sys.executable, "-m", "pytest", "-q", "tests/job/ray_trials.py", f"--basetemp={tmp_path}"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(on_loopback(command), cwd=ROOT, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_ray_the_extra_is_named(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert 'pip install ".[ray]"' in refusal(*job, "ray.address=auto")


@pytest.mark.parametrize(("address", "variable"), [("ray://127.0.0.1:10001", ""), ("auto", "ray://127.0.0.1:10001")])
def test_ray_client_is_refused_before_any_connection(address, variable, job, monkeypatch):
    ray = pytest.importorskip("ray", reason="the ray extra is not installed")
    monkeypatch.delattr(ray, "init")
    monkeypatch.setenv("RAY_ADDRESS", variable)
    assert "ray job submit" in refusal(*job, f"ray.address={address}")


def test_as_many_actors_wait_as_there_is_work_for(monkeypatch):
    pytest.importorskip("ray", reason="the ray extra is not installed")
    from wordtable.job.launch.on_ray import pool

    monkeypatch.setattr(pool, "ray", MagicMock())
    monkeypatch.setattr(pool, "list_nodes", lambda: {"node": {"CPU": 2}})
    monkeypatch.setattr(pool.Pool, "_check_nodes", lambda *_: None)

    def count_actors(most, *backlogs):
        actors = pool.Pool(None, pool.Reservation(1, 0), most, bool)
        for items in backlogs:
            actors._grow(items)
        return len(actors._workers)

    assert count_actors(None, 40) == 40
    assert count_actors(8, 40) == 8
    assert count_actors(None, 10**5) == 2 + 256
    assert count_actors(None, 40, 5) == 5
    assert count_actors(None, 40, 1) == 2  # those that have room are kept for the next work


def test_no_key_is_ignored_in_silence(job, logged):
    assert "ray.workers" in refusal(*job, "ray.address=auto", "worker.processes=2")
    stage(*job, "ray.workers=2", "worker.plan_only=true")
    assert "Not read without ray.address: ray.workers" in logged.text
