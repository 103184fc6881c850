"""Ray asks outside addresses by itself, so its trials run in a network namespace that has only loopback."""

import os
import subprocess
import sys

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


def test_no_key_is_ignored_in_silence(job, logged):
    assert "ray.workers" in refusal(*job, "ray.address=auto", "worker.processes=2")
    stage(*job, "ray.workers=2", "worker.plan_only=true")
    assert "Not read without ray.address: ray.workers" in logged.text
