import gzip
import os
import re
import signal
import subprocess
import sys
from unittest.mock import patch

import pandas
import psutil
import pytest

from tests.job.processes import EMBED, GIVE_UP, among_shards, before, killed_before, meet, send, until
from tests.job.tables import SHARDS, assert_same, corpus_text, leftovers, shards
from tests.running import stage
from wordtable.checkpoint.files import ModelFiles
from wordtable.corpus.formats.lines import Lines
from wordtable.corpus.sources import Source
from wordtable.job.launch.claims import Claims
from wordtable.job.plan import planner
from wordtable.job.protocol.heartbeats import Heartbeats, make_worker_name
from wordtable.job.work.shard_embedder import ShardEmbedder
from wordtable.storage.store import Store


def embedded(process):
    found = re.search(r"\((\d+) shards? in", process.stdout)
    return int(found[1]) if found else 0


def note(path):
    with path.open("a") as file:
        file.write("once\n")


def test_workers_share_one_file_and_do_nothing_twice(start, job, out, right, tmp_path):
    mishaps = [
        before("wordtable.job.launch.worker:Worker.run", 1, meet, tmp_path / "ready", 4),
        before(EMBED, 1, meet, tmp_path / "working", 4),
        before("wordtable.job.plan.new_table.plan_shards", 1, note, tmp_path / "planned"),
        before("wordtable.checkpoint.files:ModelFiles.digests", 1, note, tmp_path / "hashed"),
        before("wordtable.job.finish.finisher.publish_table", 1, note, tmp_path / "finished"),
    ]
    workers = [start(*job, "worker.patience=1000", rank=rank, of=4, mishaps=mishaps) for rank in range(4)]
    assert [worker.wait() for worker in workers] == [0] * 4
    assert_same(out, right)
    assert all(map(embedded, workers))
    assert sum(map(embedded, workers)) == SHARDS
    assert [(tmp_path / name).read_text() for name in ("planned", "hashed", "finished")] == ["once\n"] * 3


def test_one_survivor_of_four_finishes_the_table(start, job, out, right, tmp_path):
    together = before(EMBED, 1, meet, tmp_path / "working", 4)
    dying = among_shards(killed_before("wordtable.table.checksums:ChecksumSink.write", 3))
    workers = [start(*job, rank=rank, of=4, mishaps=[together, dying][: 1 + bool(rank)]) for rank in range(4)]
    assert [worker.wait() for worker in workers] == [0, *[-signal.SIGKILL] * 3]
    assert embedded(workers[0]) == SHARDS
    assert_same(out, right)


@pytest.mark.parametrize("name", ["documents", "align"])
def test_two_workers_go_on_with_a_killed_job_of_another_stage(start, base, out, tmp_path, name):
    (tmp_path / "pairs.txt").write_text("".join(f"the river {n} ||| a bank {n}\n" for n in range(200)))
    keys = [*base, f"stage={name}", f"corpus.path={tmp_path}/pairs.txt"]
    assert start(*keys, f"output.dir={out}", mishaps=[killed_before(EMBED, 5)]).wait() == -signal.SIGKILL
    finished = shards(out)
    workers = [start(*keys, f"output.dir={out}", rank=rank, of=2) for rank in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert finished
    assert finished.items() < shards(out).items()
    stage(*keys, f"output.dir={tmp_path}/right")
    pandas.testing.assert_frame_equal(*(pandas.read_parquet(path / "data") for path in (out, tmp_path / "right")))


def move_to_another_machine():
    patch("socket.gethostname", return_value="another-node").start()


def test_a_silent_worker_elsewhere_loses_its_shard_and_does_no_harm_when_it_wakes(start, job, out, right):
    freeze = among_shards(before("wordtable.table.checksums:ChecksumSink.write", 3, send, signal.SIGSTOP))
    silent = start(*job, rank=0, of=2, mishaps=[move_to_another_machine, freeze])
    until(lambda: psutil.Process(silent.pid).status() == psutil.STATUS_STOPPED)
    assert list(out.glob(".wordtable/claims/*"))
    assert start(*job, "worker.patience=1", rank=1, of=2).wait() == 0
    assert_same(out, right)
    done = shards(out)
    os.kill(silent.pid, signal.SIGCONT)
    assert silent.wait() == 0, silent.stderr
    assert shards(out) == done
    assert not leftovers(out)


def test_a_claim_is_void_when_its_pid_has_gone_to_another_process(out):
    machine, cores, pid, _, rest = make_worker_name().split("-")
    dead, living, asking = (
        Claims(Heartbeats(Store("output.dir", str(out), None, name), 1000))
        for name in ("-".join([machine, cores, pid, "1", rest]), make_worker_name(), make_worker_name())
    )
    assert dead.take("0")
    assert living.take("1")
    assert [asking.take("0"), asking.take("1")] == [True, False]


def test_a_resumed_run_redoes_no_shard_and_neither_plans_nor_hashes_again(start, job, out, right):
    dying = among_shards(killed_before("wordtable.table.vector_pages:VectorFileWriter.finish", 5))
    assert start(*job, mishaps=[dying]).wait() == -signal.SIGKILL
    done = shards(out)
    assert len(done) == 4
    assert list(out.glob(".wordtable/tmp/*"))
    with (
        patch.object(planner, "plan_file", side_effect=AssertionError),
        patch.object(ModelFiles, "digests", side_effect=AssertionError),
        patch.object(ShardEmbedder, "make", autospec=True, side_effect=ShardEmbedder.make) as embed,
    ):
        stage(*job, "worker.rank=2", "worker.count=3", "model.batch_tokens=40")
    assert sorted(call.args[1] for call in embed.call_args_list) == list(range(4, SHARDS))
    assert done.items() <= shards(out).items()
    assert_same(out, right)


@pytest.mark.slow
def test_a_complete_table_is_recognised_without_torch(finished, job):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wordtable", *job], capture_output=True, text=True, timeout=GIVE_UP
    )
    assert done.returncode == 0
    assert "already complete" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not {"torch", "transformers"} & imported


def test_a_resumed_run_goes_straight_to_its_shard(job, out, right):
    stage(*job)
    sorted(out.glob("data/*"))[9].unlink()
    with patch.object(Lines, "__next__", autospec=True, side_effect=Lines.__next__) as read:
        stage(*job)
    assert read.call_count == 6
    assert_same(out, right)


@pytest.mark.parametrize(("rank", "passes"), [(0, 1), (1, 2), (2, 2)])
def test_a_stream_is_read_once_for_a_share_and_once_for_taking_over(rank, passes, job, out, tmp_path):
    (tmp_path / "corpus.txt.gz").write_bytes(gzip.compress(corpus_text().encode()))
    with patch.object(Source, "open", autospec=True, side_effect=Source.open) as opened:
        stage(*job, f"corpus.path={tmp_path}/corpus.txt.gz", f"worker.rank={rank}", "worker.count=3")
    assert len(shards(out)) == SHARDS
    # The file is also opened to inspect its head, to try its first records, to plan it and to try the spelling.
    assert opened.call_count == 4 + passes


@pytest.fixture(scope="module")
def right_types(base, right):
    stage(*base, "stage=types", f"corpus.path={right.parent}/corpus.txt", f"output.dir={right.parent}/types")
    return right.parent / "types"


def test_types_from_three_workers(start, job, out, right_types, tmp_path):
    together = before(EMBED, 1, meet, tmp_path / "working", 3)
    workers = [start(*job, "stage=types", rank=rank, of=3, mishaps=[together]) for rank in range(3)]
    assert [worker.wait() for worker in workers] == [0] * 3
    assert_same(out, right_types)


@pytest.mark.parametrize(
    ("function", "call"),
    [
        (EMBED, 7),
        ("wordtable.job.finish.merge_tasks:Merge.reduce", 1),
        ("wordtable.job.finish.finisher.publish_table", 1),
    ],
    ids=["in the shards", "in the merge", "before the manifest"],
)
def test_types_after_a_kill(function, call, start, job, out, right_types):
    assert start(*job, "stage=types", mishaps=[killed_before(function, call)]).wait() == -signal.SIGKILL
    assert not (out / "_manifest.json").exists()
    stage(*job, "stage=types", "worker.rank=1", "worker.count=2")
    assert_same(out, right_types)
