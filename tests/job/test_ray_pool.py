"""When the driver's pool gives up on starting workers. No test here starts Ray."""

from types import SimpleNamespace

import pytest

from wordtable.errors import WordtableError


def test_a_burst_of_failed_starts_is_survived_and_lasting_ones_end_the_job(monkeypatch):
    pytest.importorskip("ray", reason="the ray extra is not installed")
    from wordtable.job.launch.on_ray import pool as module

    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(module.ray, "kill", lambda handle: None)
    pool = module.Pool(None, SimpleNamespace(cpus=1, gpus=0), None, lambda: None)

    def fail_to_start():
        worker = module._Worker(None)
        pool._workers[worker] = None
        pool._remove_dead_actor(worker, RuntimeError("the actor died"), module.WorkQueue([0]), str)

    for _ in range(100):
        clock.now += 0.1
        fail_to_start()
    clock.now += 60
    with pytest.raises(WordtableError, match="cannot start a worker: the actor died"):
        fail_to_start()
