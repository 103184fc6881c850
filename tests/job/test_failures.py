"""What `stage=status` tells a scheduler about a job that has stopped."""

import re
import signal

from tests.job.nights import records
from tests.job.processes import EMBED, killed_before
from tests.running import refusal


def test_the_json_has_the_same_keys_in_every_state(nights):
    status, absent = nights.read_status()
    assert (status, absent["phase"]) == (1, "absent")
    assert not nights.out.exists()
    nights.run_nights(1)
    _, complete = nights.read_status()
    (nights.out / "_manifest.json").unlink()
    _, unfinished = nights.read_status()
    assert list(absent) == list(complete) == list(unfinished)


def test_a_worker_that_dies_is_reported_and_the_third_in_one_shard_fails_the_job(nights, start):
    nights.write("1.jsonl", records(1, 20))
    for deaths in range(1, 4):
        assert start(*nights.keys, mishaps=[killed_before(EMBED, 1)]).wait() == -signal.SIGKILL
        status, report = nights.read_status()
        assert (status, report["phase"]) == ((1, "failed") if deaths == 3 else (75, "embedding"))
        assert report["last_error"]["shard"] == 0
        assert "A worker died in shard 0" in report["last_error"]["message"]
    nights.run()
    status, report = nights.read_status()
    assert (status, report["last_error"]) == (0, None)


def test_an_error_that_no_rerun_mends_fails_the_job(nights):
    nights.write("1.jsonl", records(1, 2) + "{broken\n")
    message = refusal(*nights.keys, "corpus.max_bad_records=0")
    status, report = nights.read_status()
    stored = re.sub(r" \(Expecting.*\)", "", message)  # what may quote the record is never stored
    assert (status, report["phase"], report["last_error"]["message"]) == (1, "failed", stored)
    assert "the same command would fail again" in nights.ask("status")[1]
    nights.run()
    assert nights.ask("status")[0] == 0
