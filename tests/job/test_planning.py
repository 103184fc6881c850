import json
import re
import signal
from unittest.mock import patch

import psutil
import pytest

from tests.job.processes import EMBED, before, killed_before, meet, send, until
from tests.job.tables import assert_same, corpus_text, manifest, shards
from tests.running import refusal, stage
from wordtable import open_table
from wordtable.job.plan import planner
from wordtable.model import source

PLAN_FILE = "wordtable.job.plan.planner.plan_file"


@pytest.fixture
def job(base, out, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(8):
        (tmp_path / "in" / f"{number}.txt").write_text(corpus_text(1))
    return [*base, f"corpus.path={tmp_path}/in", f"output.dir={out}"]


def test_all_workers_plan(start, job, tmp_path):
    together = before(PLAN_FILE, 1, meet, tmp_path / "planning", 3)
    workers = [start(*job, "worker.patience=1000", rank=rank, of=3, mishaps=[together]) for rank in range(3)]
    assert [worker.wait() for worker in workers] == [0] * 3


def test_what_is_planned_outlasts_a_kill_and_shows_in_the_status(start, job, out, capsys):
    assert start(*job, mishaps=[killed_before(PLAN_FILE, 6)]).wait() == -signal.SIGKILL
    assert stage("stage=status", f"output.dir={out}", "status.json=true") == 75
    report = json.loads(capsys.readouterr().out)
    assert (report["phase"], report["files_planned"], report["files_total"]) == ("planning", 5, 8)
    with patch.object(planner, "plan_file", side_effect=planner.plan_file) as planned:
        stage(*job)
    assert planned.call_count == 3


def test_plan_only_loads_no_weights_and_spares_the_run_its_planning(job, out, capsys):
    with patch.object(source, "load_weights", side_effect=AssertionError):
        assert stage(*job, "worker.plan_only=true", "model.device=cuda") == 0
    rows, kilobytes = re.search(r"about ([\d,]+) rows and (\d+)kB", capsys.readouterr().out).groups()
    assert not shards(out)
    with patch.object(planner, "plan_file", side_effect=AssertionError):
        stage(*job)
    assert int(rows.replace(",", "")) == pytest.approx(manifest(out)["rows"], rel=0.1)
    assert int(kilobytes) * 1000 == pytest.approx(sum(shard["bytes"] for shard in manifest(out)["shards"]), rel=0.3)


def test_processes_that_tokenize_give_the_same_table(base, corpus, out, right):
    stage(*base, f"corpus.path={corpus}", f"output.dir={out}", "worker.preparers=2")
    assert_same(out, right)


def test_workers_share_a_sample_and_a_projection(start, job, out, tmp_path):
    keys = [*job, "words.max_per_word=3", "output.dim=4", "output.dtype=int8"]
    stage(*keys, f"output.dir={tmp_path}/alone")
    assert (
        start(*keys, mishaps=[killed_before("wordtable.job.work.shard_embedder:ShardEmbedder.make", 3)]).wait()
        == -signal.SIGKILL
    )
    workers = [start(*keys, rank=rank, of=2) for rank in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    found, right = open_table(out), open_table(tmp_path / "alone")
    assert found.rows(["doc_index", "word_index"]) == right.rows(["doc_index", "word_index"])
    assert found.vectors() == pytest.approx(right.vectors(), abs=0.05)


@pytest.mark.parametrize("key", ["model.layers=[40]", "output.surprisal=true", "window.size=9999", "output.dim=33"])
def test_planning_refuses_what_the_run_refuses(key, job):
    assert refusal(*job, key, "worker.plan_only=true") == refusal(*job, key)


def kill_a_preparer():
    for child in psutil.Process().children():
        if "spawn_main" in " ".join(child.cmdline()):
            return child.kill()
    raise AssertionError("there is no preparer")


@pytest.mark.slow
def test_a_preparer_that_dies_ends_the_run_with_its_cause(start, job):
    worker = start(*job, "worker.preparers=2", mishaps=[before(EMBED, 2, kill_a_preparer)])
    assert worker.wait() == 1
    assert "A tokenizing process has died" in worker.stderr


@pytest.mark.slow
def test_preparers_do_not_outlive_a_worker_that_is_killed(start, job):
    worker = start(*job, "worker.preparers=2", mishaps=[before(EMBED, 2, send, signal.SIGSTOP)])
    until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    children = [child for child in psutil.Process(worker.pid).children() if "spawn_main" in " ".join(child.cmdline())]
    assert children
    worker.kill()
    until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
