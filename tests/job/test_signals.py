import importlib
import os
import signal
import sys
import threading
from functools import partial

import pytest

from tests.job.processes import EMBED, among_shards, before, send
from tests.job.tables import assert_same, leftovers, shards
from tests.running import stage
from wordtable.runtime import signals


def tidy_for(seconds):
    """A mishap that sets the time to tidy up, so that no test depends on how busy the machine is."""
    return partial(_set_time_to_tidy, seconds)


def _set_time_to_tidy(seconds):
    signals._SECONDS_TO_TIDY = seconds


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_stops_the_worker_tidily(number, start, job, out, right):
    worker = start(*job, mishaps=[tidy_for(1000), before(EMBED, 4, send, number)])
    assert worker.wait() == 75
    assert worker.stderr.endswith(f"Stopped by {number.name}. Run the same command again to resume.\n")
    assert "Traceback" not in worker.stderr
    assert len(shards(out)) <= 3
    assert not (out / "_manifest.json").exists()
    assert not list(out.glob(".wordtable/tmp/*")) + list(out.glob(".wordtable/workers/*"))
    stage(*job)
    assert_same(out, right)


@pytest.mark.parametrize(
    "function",
    [
        "wordtable.engine:Engine.__init__",
        "wordtable.job.plan.new_table.plan_shards",
        "wordtable.job.finish.finisher.publish_table",
    ],
    ids=["loading", "planning", "finishing"],
)
def test_a_signal_outside_the_shards(function, start, job, out, right):
    assert start(*job, mishaps=[before(function, 1, send, signal.SIGTERM)]).wait() == 75
    assert not (out / "_manifest.json").exists()
    stage(*job)
    assert_same(out, right)


def test_a_second_signal_does_not_break_off_the_tidying(start, job, out):
    again = before("wordtable.runtime.threads:Writers.close", 1, send, signal.SIGTERM)
    worker = start(*job, mishaps=[before(EMBED, 2, send, signal.SIGUSR1), again, tidy_for(1000)])
    assert worker.wait() == 75
    assert "Stopped by SIGUSR1" in worker.stderr
    assert not list(out.glob(".wordtable/workers/*"))


class SignalWhenCollected:
    def __del__(self):
        send(signal.SIGTERM)


def test_no_shard_is_started_after_a_signal_that_came_inside_a_finalizer(start, job, out):
    assert start(*job, mishaps=[before(EMBED, 2, SignalWhenCollected)]).wait() == 75
    assert len(shards(out)) <= 2


def signal_and_hang():
    send(signal.SIGTERM)
    threading.Event().wait()


def test_a_write_that_hangs_does_not_hold_up_the_stop(start, job, out):
    hanging = among_shards(before("wordtable.table.vector_pages:VectorFileWriter.finish", 1, signal_and_hang))
    assert start(*job, mishaps=[hanging, tidy_for(0.2)]).wait() == 75
    assert not shards(out)


def close_the_log_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    os.dup2(writing, 2)


def test_the_work_goes_on_when_nobody_reads_the_log(start, job, out):
    assert start(*job, mishaps=[close_the_log_pipe]).wait() == 0
    assert (out / "_manifest.json").exists()
    assert not leftovers(out)


def import_what_signals(folder):
    (folder / "interrupted.py").write_text(
        "import os, signal\ntry:\n    os.kill(os.getpid(), signal.SIGTERM)\nexcept BaseException:\n    os.abort()\n"
    )
    sys.path.append(str(folder))
    importlib.import_module("interrupted")


def test_a_signal_raises_nothing_inside_an_import(start, job, tmp_path):
    assert start(*job, mishaps=[before(EMBED, 1, import_what_signals, tmp_path)]).wait() == 75
