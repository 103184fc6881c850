"""Jobs on a real Ray cluster of several nodes, with pretended GPUs. test_ray.py runs them in a network of their own."""

# ruff: noqa: F811
import os
import re
import shutil
import signal
import socket
from functools import partial

import psutil
import pyarrow.parquet as pq
import pytest
import ray
from ray.cluster_utils import Cluster

from tests.job.by_document import assert_nights_work_with
from tests.job.processes import ROOT, until
from tests.job.ray_mishaps import on_workers, read_journal
from tests.job.tables import SHARDS, assert_same, assert_same_rows, corpus_text, shards
from tests.job.test_s3 import KEY, SECRET, endpoint, fs, options, place  # noqa: F401
from tests.running import stage
from tests.test_docs import blocks
from wordtable import open_table

assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_memory_monitor_refresh_ms": "0"}
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 - by default, the other tests would starve its workers
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def list_actors():
    return [
        one for one in psutil.process_iter(["cmdline"]) if "".join(one.info["cmdline"] or []).startswith("ray::Act")
    ]


def list_held(journal, driver):
    assert driver.is_alive(), driver.stderr
    return [entry for entry in read_journal(journal) if entry["held"]]


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal"


def test_a_local_cluster_listens_on_loopback_and_ends_with_its_run(start, right, out, journal):
    means = ["stage=types", f"table.path={right}", f"output.dir={out}"]
    driver = start(*means, "ray.address=local", "ray.workers=1", mishaps=[on_workers(journal, hold_after=0)])
    until(lambda: list_held(journal, driver))
    listening = {one.laddr.ip for one in psutil.net_connections() if one.status == psutil.CONN_LISTEN}
    children = psutil.Process(driver.pid).children(recursive=True)
    (journal / "go").touch()
    assert driver.wait() == 0, driver.stderr
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in children))
    stage(*means, f"output.dir={out}-plain")
    assert open_table(out).rows() == open_table(f"{out}-plain").rows()


@pytest.fixture(scope="module")
def cluster():
    """A head without room for a worker, and one node with a GPU."""
    notices_soon = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    head = {"num_cpus": 0, "include_dashboard": False, "_system_config": notices_soon}
    with pytest.MonkeyPatch.context() as patch:  # the node has none of the hub's settings
        patch.delenv("HF_ENDPOINT", raising=False)
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        cluster = Cluster(initialize_head=True, head_node_args=head)
        cluster.add_node(num_cpus=1, num_gpus=1)
    yield cluster
    cluster.shutdown()


@pytest.fixture
def on_ray(cluster):
    return f"ray.address={cluster.address}"


def test_nodes_and_workers_come_and_go(cluster, on_ray, start, job, out, right, journal):
    doomed = cluster.add_node(num_cpus=1, num_gpus=1)
    driver = start(*job, on_ray, "model.device=null", mishaps=[on_workers(journal, hold_after=3)])
    until(lambda: len({entry["node"] for entry in list_held(journal, driver)}) == 2 and len(shards(out)) >= 3)
    assert len(list(out.glob(".wordtable/workers/*"))) == 1
    assert not list(out.glob(".wordtable/claims/*"))
    assert stage("stage=status", f"output.dir={out}") == 75
    finished = shards(out)
    cluster.remove_node(doomed, allow_graceful=False)
    survivor = next(entry["pid"] for entry in read_journal(journal) if entry["node"] != doomed.node_id)
    os.kill(survivor, signal.SIGKILL)
    added = cluster.add_node(num_cpus=1, num_gpus=1)
    until(lambda: added.node_id in {entry["node"] for entry in list_held(journal, driver)})
    (journal / "go").touch()
    assert driver.wait() == 0, driver.stderr
    cluster.remove_node(added)
    assert_same(out, right)
    assert finished.items() < shards(out).items()
    begun = [entry["shard"] for entry in read_journal(journal)]
    assert all(begun.count(int(name.split("-")[1])) == 1 for name in finished)
    assert {entry["gpus"] for entry in read_journal(journal)} == {"0"}


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS's `weed` is not on PATH")
def test_on_s3_the_driver_is_stopped_and_killed_and_plain_workers_finish(
    on_ray,
    start,
    base,
    right,
    tmp_path,
    monkeypatch,
    fs,
    place,
):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)  # the nodes were started without it
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    job = [*base, f"corpus.path=s3://{place}/corpus.txt", f"output.dir=s3://{place}/out"]

    def list_shards():
        return {(path, one["LastModified"]) for path, one in fs.find(f"{place}/out/data", detail=True).items()}

    finished = set()
    for number, status in ((signal.SIGTERM, 75), (signal.SIGKILL, -signal.SIGKILL)):
        journal = tmp_path / number.name
        driver = start(*job, on_ray, mishaps=[on_workers(journal, hold_after=3)])
        until(partial(list_held, journal, driver))
        until(lambda before=finished: len(list_shards()) > len(before))
        os.kill(driver.pid, number)
        assert driver.wait() == status, driver.stderr
        assert SECRET not in driver.stderr
        until(lambda: not list_actors())
        assert finished < list_shards()
        finished = list_shards()
    stage(*job)
    assert finished < list_shards()
    assert_same_rows(open_table(f"s3://{place}/out").rows(), pq.read_table(right / "data"))


def test_ray_finishes_what_plain_workers_began(on_ray, job, unfinished, right):
    finished = shards(unfinished)
    stage(*job, on_ray)
    assert finished.items() < shards(unfinished).items()
    assert_same(unfinished, right)


def test_a_worker_has_the_drivers_hub_and_sees_no_gpu_unless_it_reserves_one(on_ray, start, job, hub, journal):
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "1"}
    driver = start(*job, on_ray, "model.device=null", "ray.gpus=0", mishaps=[on_workers(journal)], env=env)
    assert driver.wait() == 0, driver.stderr
    assert {(*entry["hub"], entry["gpus"]) for entry in read_journal(journal)} == {(hub.url, True, "")}


def test_upserts_reuse_rows_and_keep_their_history(on_ray, base, tmp_path):
    feed = tmp_path / "feed.jsonl"
    assert_nights_work_with([*base, on_ray, f"corpus.path={feed}"], feed.write_text, tmp_path / "out")


def test_a_derived_table(on_ray, right, tmp_path):
    keys = ["stage=derive", f"table.path={right}", "words.max_per_word=3", "output.dim=4", "derive.where={status:ok}"]
    for name, launcher in (("plain", []), ("ray", [on_ray])):
        stage(*keys, *launcher, f"output.dir={tmp_path}/{name}")
    assert_same_rows(*(open_table(tmp_path / name).rows() for name in ("ray", "plain")))


def test_an_update_of_projected_means_of_a_sample(on_ray, base, tmp_path):
    keys = ["stage=types", "output.dim=4", "words.max_per_word=3", f"corpus.path={tmp_path}/in"]
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text(corpus_text(SHARDS))
    for name, launcher in (("plain", []), ("ray", [on_ray])):
        stage(*base, *keys, *launcher, f"output.dir={tmp_path}/{name}-sample")
        for text in ("The first night.", "The second night."):
            (tmp_path / "in/b.txt").write_text(text)
            where = launcher if "second" in text else []
            stage(*base, *keys[:2], keys[3], "output.update=sync", *where, f"output.dir={tmp_path}/{name}-update")
        (tmp_path / "in/b.txt").unlink()
    for kind in ("sample", "update"):
        assert_same_rows(*(open_table(tmp_path / f"{name}-{kind}").rows() for name in ("ray", "plain")))


@pytest.mark.parametrize("name", ["documents", "align"])
def test_a_stage_without_word_vectors(on_ray, base, tmp_path, name):
    (tmp_path / "pairs.txt").write_text("".join(f"the river {n} ||| a bank {n}\n" for n in range(60)))
    keys = [f"stage={name}", f"corpus.path={tmp_path}/pairs.txt"]
    for folder, launcher in (("plain", []), ("ray", [on_ray])):
        stage(*base, *keys, *launcher, f"output.dir={tmp_path}/{folder}")
    assert open_table(tmp_path / "ray").rows() == open_table(tmp_path / "plain").rows()


def test_a_shard_that_kills_its_workers_is_named(on_ray, start, right, out, journal):
    means = ["stage=types", f"table.path={right}", f"output.dir={out}"]
    driver = start(*means, on_ray, mishaps=[on_workers(journal, deadly=0)])
    assert driver.wait() == 1
    assert re.search(r"3 workers have died in the shard \S*00000", driver.stderr), driver.stderr


@pytest.mark.parametrize(
    ("keys", "plan", "message"),
    [
        (["ray.gpus=2"], {}, "No node of the Ray cluster can fit a worker"),
        (["ray.gpus=0", "model.device=cuda"], {}, "reserve none"),
        ([], {"other_release": True}, "has wordtable 0.0.1"),
        (["corpus.path=corpus.txt", "output.dir=out"], {"other_disk": True}, "cannot see corpus.path=corpus.txt or"),
        (["corpus.format=jsonl"], {}, "corpus.txt"),
    ],
    ids=["no room", "no GPU", "another version", "another disk", "a worker's error"],
)
def test_a_refusal_comes_once_and_before_any_shard(keys, plan, message, on_ray, start, job, out, journal, tmp_path):
    driver = start(*job, on_ray, *keys, mishaps=[partial(os.chdir, tmp_path), on_workers(journal, **plan)])
    assert driver.wait() == 1
    assert message in driver.stderr
    assert driver.stderr.count("error: ") == 1
    assert "Traceback" not in driver.stderr
    assert not shards(out)


def test_the_manuals_recipes_for_ray_data(cluster, tiny, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ray.init(cluster.address)
    try:
        for _, block in blocks("docs/reference/ray.md", "py"):
            block = block.replace("WordEmbedder()", f"WordEmbedder({str(tiny)!r})")
            exec(block.replace('"out/news"', repr(str(finished))), {"__name__": "recipe"})
    finally:
        ray.shutdown()
