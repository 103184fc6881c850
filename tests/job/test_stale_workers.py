"""Workers that wake up late, and storage whose replies get lost."""

import errno
import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from tests.job.processes import EMBED, GIVE_UP, ROOT, before, meet, send, until
from tests.job.tables import assert_same, shards
from tests.running import refusal, stage
from tests.storage.nfs import cache_absence
from wordtable import WordtableError, open_table
from wordtable.job.kinds import corpus as corpus_source
from wordtable.job.protocol.heartbeats import Heartbeats, make_worker_name
from wordtable.job.protocol.lock import hold_lock
from wordtable.storage.store import Revoked, Store


def start_paused(start, *keys, function, call=1):
    worker = start(*keys, mishaps=[before(function, call, send, signal.SIGSTOP)])
    until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    return worker


def wake(worker):
    os.kill(worker.pid, signal.SIGCONT)
    return worker.wait()


@pytest.mark.parametrize(
    ("function", "call"), [("wordtable.job.protocol.recording._remove_table", 1), ("os.rename", 4)]
)
def test_a_worker_paused_while_replacing_removes_nothing_later(function, call, start, job, out, right):
    stage(*job, "pooling=max")
    paused = start_paused(start, *job, "output.overwrite=true", function=function, call=call)
    stage(*job, "output.overwrite=true", "worker.patience=1")
    done = shards(out)
    assert wake(paused) == 0, paused.stderr
    assert shards(out) == done
    assert_same(out, right)


@pytest.mark.parametrize("function", [EMBED, "wordtable.job.finish.finisher.publish_table"])
def test_a_paused_job_whose_table_was_replaced_fails_and_leaves_it(function, start, job, out, right):
    paused = start_paused(start, *job, "pooling=max", "output.overwrite=true", function=function)
    stage(*job, "output.overwrite=true", "worker.patience=1")
    assert wake(paused) == 1
    assert "Another run has replaced" in paused.stderr
    assert_same(out, right)


@pytest.mark.parametrize("step", ["fold", "reduce", "gather"])
def test_a_worker_paused_in_the_merge_succeeds_with_the_job(step, start, job, out):
    paused = start_paused(start, *job, "stage=types", function=f"wordtable.job.finish.merge_tasks:Merge.{step}")
    stage(*job, "stage=types", "worker.patience=1")
    done = shards(out)
    assert wake(paused) == 0, paused.stderr
    assert shards(out) == done


def test_a_lock_that_was_taken_over_lets_nothing_through_even_after_its_check(out):
    slow, quick = (Store("output.dir", str(out), None, make_worker_name()) for _ in range(2))

    def take_over():
        with hold_lock(quick, Heartbeats(quick, 0.001), "wait", bool) as guard:
            quick.write("file", b"new", guard=guard)

    with hold_lock(slow, Heartbeats(slow, 0.001), "wait", bool) as guard:
        with pytest.raises(Revoked):
            slow.write("file", b"old", guard=lambda: (guard(), take_over()))
        with pytest.raises(Revoked):
            slow.remove_guarded(["file"], guard)
    assert (out / "file").read_bytes() == b"new"


@pytest.mark.parametrize("number", [errno.EEXIST, errno.EINVAL])
def test_links_whose_reply_is_lost_or_that_a_mount_refuses(number, job, out, right, monkeypatch):
    real = os.link

    def link(source, target):
        if number == errno.EEXIST:
            real(source, target)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "link", link)
    stage(*job)
    assert_same(out, right)


def note(path):
    with path.open("a") as file:
        file.write("once\n")


def test_workers_that_are_told_an_old_not_found_publish_once(start, job, out, right, tmp_path):
    mishaps = [
        partial(cache_absence, out),
        before(EMBED, 1, meet, tmp_path / "working", 3),
        before("wordtable.job.finish.finisher.publish_table", 1, note, tmp_path / "published"),
    ]
    out.mkdir()
    workers = [start(*job, rank=rank, of=3, mishaps=mishaps) for rank in range(3)]
    assert [worker.wait() for worker in workers] == [0] * 3, [worker.stderr for worker in workers]
    assert (tmp_path / "published").read_text() == "once\n"
    assert_same(out, right)


def test_a_worker_whose_model_hangs_loses_its_claims(start, job, out, right, tmp_path):
    """Its other threads go on, and one of them has claimed the next shard."""
    hang = before(EMBED, 3, meet, tmp_path / "hanging", 2)
    hanging = start(*job, "worker.patience=1", mishaps=[hang])
    until((tmp_path / "hanging").exists)
    stage(*job, "worker.patience=1")
    done = shards(out)
    meet(tmp_path / "hanging", 2)
    assert hanging.wait() == 0, hanging.stderr
    assert shards(out) == done
    assert_same(out, right)


def test_a_heartbeat_that_cannot_be_written_fails_the_work(out):
    heartbeats = Heartbeats(Store("output.dir", str(out), None, make_worker_name()), 30)
    out.touch()
    with pytest.raises(WordtableError, match="is not a folder"):
        until(heartbeats.beat)


def test_a_renamed_input_gets_a_warning_and_overwrite_redoes_it(finished, job, corpus, logged):
    job = [*job, f"corpus.path={corpus.rename(corpus.with_name('new.txt'))}"]
    stage(*job)
    assert "corpus.txt is now named new.txt" in logged.text
    stage(*job, "output.overwrite=true")
    assert open_table(finished).rows()["doc_id"][0].as_py() == "new.txt:1"


def test_another_icu_may_not_go_on_with_a_table(unfinished, job, monkeypatch):
    monkeypatch.setattr(corpus_source, "describe_rule", lambda rule: "ICU 1.0")
    assert "this icu4py has ICU 1.0" in refusal(*job)


@pytest.mark.slow
def test_a_complete_table_in_a_read_only_folder(finished, job):
    mount = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        f'mount --bind -o ro {finished} {finished} && exec "$@"',
        "sh",
    ]
    if subprocess.run(["env", *mount, "true"], capture_output=True).returncode:
        pytest.skip("no read-only mount can be made here")
    done = subprocess.run([*mount, sys.executable, "-m", "wordtable", *job], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "already complete" in done.stdout


def test_verify_keeps_its_status_when_its_reader_has_gone(finished):
    next(finished.glob("data/*")).write_bytes(b"")
    reading, writing = os.pipe()
    os.close(reading)
    assert (
        subprocess.run(
            [sys.executable, "-m", "wordtable", "stage=verify", f"output.dir={finished}"], stdout=writing
        ).returncode
        == 1
    )


@pytest.mark.slow
def test_the_fault_script():
    command = [sys.executable, ROOT / "scripts/faults.py", "--faults=5", "--updates=5", "--damage=12", "--seed=1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * GIVE_UP)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("every table equals the undisturbed one") == 2
    assert "12 damaged files, and no wrong row" in done.stdout
