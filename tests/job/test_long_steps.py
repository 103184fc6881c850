"""A worker that is in a long batch stays alive, and one that hangs does not."""

import time

from tests.job.processes import until
from tests.running import stage
from wordtable.job.protocol.heartbeats import Heartbeats, make_worker_name
from wordtable.job.work import models
from wordtable.model.tuned import TunedBackend
from wordtable.storage.store import Store


def open_heartbeats(folder, patience):
    return Heartbeats(Store("output.dir", str(folder), None, make_worker_name()), patience)


def test_the_heartbeat_goes_on_for_the_allowed_time_and_no_longer(out):
    worker = open_heartbeats(out, 0.2)
    with worker.present():
        worker.allow_steps_of(1000)
        first = worker.read_last_beat(worker.name)
        until(lambda: worker.read_last_beat(worker.name) > first + 0.4)
        worker.allow_steps_of(0.1)
        until(lambda: not worker.is_alive(worker.name))
        time.sleep(0.2)
        assert not worker.is_alive(worker.name)


def test_a_worker_beats_in_the_middle_of_a_slow_models_batch(job, out, monkeypatch):
    monkeypatch.setattr(models, "_LEAST_FLOPS", {"core": 1})
    observer = open_heartbeats(out, 1)
    forward = TunedBackend.__call__
    renewed = []

    def run_slowly(*arguments):
        if not renewed and list(out.glob("data/*")):
            (worker,) = observer.store.list(".wordtable/workers")
            began = time.time()
            until(lambda: observer.read_last_beat(worker) > began + 1)
            renewed.append(worker)
        return forward(*arguments)

    monkeypatch.setattr(TunedBackend, "__call__", run_slowly)
    stage(*job, "worker.patience=1")
    assert renewed


def test_the_allowance_covers_a_7b_model_in_fp32_on_a_t4():
    seconds_at_half_of_its_peak = 2 * 7e9 * 65_536 / 4e12
    assert seconds_at_half_of_its_peak < models.bound_seconds(14 * 10**9, 65_536, models._LEAST_FLOPS["cuda"]) < 21 * 60
