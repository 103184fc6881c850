"""Jobs whose model or corpus is on a hub that is silent, slow, limited or changing."""

import errno
import json
import random
import shutil
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoModel

from tests.job.tables import assert_same, corpus_text, manifest, shards
from tests.model.test_sentence_transformers import POOLING, TRANSFORMER, list_modules, write
from tests.running import refusal, stage
from wordtable.cli import exit_status


@pytest.fixture
def model(hub, tiny, tmp_path):
    """The folder of the hub's lab/model."""
    hub.commit("lab/model", shutil.copytree(tiny, tmp_path / "model"))
    return tmp_path / "model"


@pytest.fixture
def hub_job(job, model):
    return [*job, "model.name=lab/model"]


def move_on(hub, model):
    with (model / "config.json").open("a") as config:
        config.write("\n")
    return hub.commit("lab/model", model)


def interrupt(out):
    for path in [out / "_manifest.json", out / "README.md", sorted(out.glob("data/*"))[-1]]:
        path.unlink()
    return shards(out)


def test_a_commit_upstream_costs_no_shard(hub, model, hub_job, out, right):
    first = hub.main["lab/model"]
    stage(*hub_job)
    finished = interrupt(out)
    second = move_on(hub, model)
    stage(*hub_job, "output.overwrite=true")
    assert finished.items() < shards(out).items()
    assert manifest(out)["model"]["revision"] == first
    assert_same(out, right)
    assert "have changed: config.json" in refusal(*hub_job, f"model.revision={second}")


def test_only_a_run_that_downloads_says_so(hub_job, tmp_path, logged):
    stage(*hub_job)
    assert any(line.startswith("Downloading lab/model") and "model.safetensors" in line for line in logged.messages)
    logged.clear()
    stage(*hub_job, f"output.dir={tmp_path / 'second'}")
    assert "Downloading" not in logged.text
    assert "Loading the model lab/model" in logged.text


def test_an_update_keeps_the_commit(hub, model, hub_job, corpus, out):
    first = hub.main["lab/model"]
    stage(*hub_job, "output.update=append")
    move_on(hub, model)
    corpus.write_text(corpus_text() + "A bank.\n")
    stage(*hub_job, "output.update=append")
    assert (manifest(out)["model"]["revision"], manifest(out)["documents"]) == (first, 73)


def test_an_adapters_base_keeps_its_commit_too(hub, model, job, corpus, out, tmp_path):
    peft = pytest.importorskip("peft")
    adapted = peft.get_peft_model(AutoModel.from_pretrained(model), peft.LoraConfig(target_modules=["query"]))
    adapted.peft_config["default"].base_model_name_or_path = "lab/model"
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    hub.commit("lab/adapter", tmp_path / "adapter")
    job = [*job, "model.name=lab/adapter", "output.update=append"]
    stage(*job)
    move_on(hub, model)
    corpus.write_text(corpus_text() + "A bank.\n")
    stage(*job)
    assert manifest(out)["documents"] == 73


def test_workers_that_start_together_resolve_the_name_once(hub, hub_job, start, out, right, tmp_path):
    hub.delay = 0.05
    workers = [start(*hub_job, rank=rank, of=3, mishaps=[hub.lead_here(tmp_path)]) for rank in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0], workers[0].stderr
    assert len([path for path in hub.requests if path.startswith("/api/")]) == 1
    assert_same(out, right)


def test_a_silent_hub_gives_way_to_the_cache(hub, hub_job, right, tmp_path, monkeypatch):
    stage(*hub_job)
    hub.delay = 600
    monkeypatch.setattr("wordtable.storage.hub._TIMEOUT", 0.1)
    stage(*hub_job, f"output.dir={tmp_path}/again")
    assert_same(tmp_path / "again", right)
    assert exit_status(stage, *hub_job, "model.name=lab/uncached", f"output.dir={tmp_path}/other") == 75


@pytest.mark.parametrize("status", [429, 503])
def test_a_limited_hub_is_waited_for(status, hub, hub_job, out, right, capsys):
    hub.failures = [status] * 100
    assert exit_status(stage, *hub_job) == 75
    assert "Check the name" not in capsys.readouterr().err
    hub.failures = [status] * 3
    stage(*hub_job)
    assert_same(out, right)
    hub.requests.clear()
    assert not stage(*hub_job)
    assert not hub.requests


def test_a_model_that_transformers_has_cached_loads_offline(hub, model, hub_job, out, right, monkeypatch):
    from huggingface_hub import constants, hf_hub_download

    weights = AutoModel.from_pretrained(model)
    (model / "model.safetensors").unlink()
    weights.save_pretrained(model, max_shard_size="20kB")
    (model / "LICENSE.txt").write_text("MIT")
    hub.commit("lab/model", model)
    assert len(list(model.glob("*.safetensors"))) > 1
    for path in [*model.glob("*.json"), *model.glob("*.safetensors")]:
        hf_hub_download("lab/model", path.name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    stage(*hub_job)
    assert_same(out, right)


def test_offline_a_pooling_that_was_never_downloaded_is_refused_with_advice_that_works(
    hub, model, hub_job, tmp_path, monkeypatch
):
    list_modules(model, TRANSFORMER, POOLING)
    write(model / "1_Pooling/config.json", {"pooling_mode": "cls"})
    hub.commit("lab/model", model)
    stage(*hub_job)  # words need no pooling
    documents = [*hub_job, "stage=documents", f"output.dir={tmp_path / 'documents'}"]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "lack 1_Pooling/config.json" in refusal(*documents)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    stage(*documents, "worker.dry_run=true")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    stage(*documents)
    assert manifest(tmp_path / "documents")["rows"] > 0


def test_each_refusal_of_the_hub_has_its_own_advice(hub, hub_job):
    hub.gated.add("lab/model")
    assert "Request access" in refusal(*hub_job)
    assert "Check the name" in refusal(*hub_job, "model.name=lab/nothing")
    assert "model.revision" in refusal(*hub_job, "model.revision=v9")


@pytest.fixture
def data_job(hub, base, out, tmp_path):
    """A job on the hub's lab/news: two Parquet files, with a large column that is not read."""
    lines = corpus_text().splitlines()
    (tmp_path / "news/data").mkdir(parents=True)
    for number in range(2):
        columns = {"text": lines[number::2], "label": [number] * 36}
        columns["image"] = [random.Random(line).randbytes(100_000) for line in columns["text"]]
        pq.write_table(pa.table(columns), tmp_path / f"news/data/train-0000{number}-of-00002.parquet")
    features = [
        {"name": "text", "dtype": "string"},
        {"name": "label", "dtype": {"class_label": {"names": {"0": "sport", "1": "trade"}}}},
        {"name": "image", "dtype": "binary"},
    ]
    (tmp_path / "news/README.md").write_text(f"---\ndataset_info:\n  features: {json.dumps(features)}\n---\n")
    hub.commit("lab/news", tmp_path / "news")
    return [*base, "corpus.dataset=lab/news", "corpus.keep_columns=[label]", f"output.dir={out}"]


def add_file(hub, tmp_path):
    table = pa.table({"text": ["A bank."], "label": [0], "image": [b""]})
    pq.write_table(table, tmp_path / "news/data/train-00002-of-00002.parquet")
    return hub.commit("lab/news", tmp_path / "news")


def test_a_parquet_data_set_is_read_as_files_at_one_commit(hub, data_job, out, tmp_path):
    first = hub.main["lab/news"]
    stage(*data_job)
    assert hub.bytes_sent < 1_000_000  # of 7.2 MB
    assert all(first in path for path in hub.requests if path.endswith(".parquet"))
    assert manifest(out)["classes"] == {"label": ["sport", "trade"]}
    finished = interrupt(out)
    add_file(hub, tmp_path)
    stage(*data_job, "output.overwrite=true")
    assert finished.items() < shards(out).items()
    assert (manifest(out)["corpus_commit"], manifest(out)["documents"]) == (first, 72)


def test_an_update_takes_a_data_sets_latest_commit_and_only_its_new_rows(hub, data_job, out, tmp_path):
    stage(*data_job, "output.update=append")
    finished = shards(out)
    second = add_file(hub, tmp_path)
    stage(*data_job, "output.update=append")
    assert finished.items() < shards(out).items()
    assert (manifest(out)["corpus_commit"], manifest(out)["documents"]) == (second, 73)


def test_a_dry_run_leaves_all_that_an_offline_node_needs(hub, model, data_job, out, monkeypatch):
    job = [*data_job, "model.name=lab/model"]
    stage(*job, "worker.dry_run=true")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.requests.clear()
    stage(*job)
    assert (manifest(out)["documents"], hub.requests) == (72, [])


def test_a_limited_hub_makes_no_bad_file(hub, data_job, out, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    stage(*data_job, "worker.plan_only=true")
    shutil.rmtree(out)
    hub.failures = [429] * 1000
    assert exit_status(stage, *data_job, "corpus.max_bad_files=2") == 75
    hub.failures = []
    stage(*data_job, "corpus.max_bad_files=2")
    assert manifest(out)["documents"] == 72


@pytest.fixture(params=["model", "data set", "adapter"])
def download(request, hub, tmp_path, monkeypatch):
    """A command whose next download is a model, a data set, or the model under a local adapter."""
    monkeypatch.setattr("time.sleep", lambda _: None)
    if request.param == "data set":
        job = request.getfixturevalue("data_job")
        stage(*job, "worker.plan_only=true")
        return [*job, "worker.dry_run=true"]
    job = request.getfixturevalue("hub_job")
    if request.param == "model":
        return job
    peft = pytest.importorskip("peft")
    adapted = peft.get_peft_model(
        AutoModel.from_pretrained(tmp_path / "model"), peft.LoraConfig(target_modules=["query"])
    )
    adapted.peft_config["default"].base_model_name_or_path = "lab/model"
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    return [*job, f"model.name={tmp_path}/adapter"]


@pytest.mark.parametrize("faults", [["short"], ["cut", "short"]], ids=str)
def test_a_failed_transfer_is_retried_and_ends_with_status_75(faults, hub, download, tmp_path, capsys):
    hub.broken = faults * 100
    assert exit_status(stage, *download) == 75
    message = capsys.readouterr().err
    assert "the transfer of" in message
    assert "hf auth login" not in message
    hub.broken = faults * 3
    assert stage(*download) == 0
    [(commit, files)] = hub.commits.items()
    [folder] = (tmp_path / "cache/hub").glob(f"*/snapshots/{commit}")
    cached = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert cached
    assert cached.items() <= files.items()


@pytest.mark.parametrize(
    ("error", "says"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "the disk or quota is full"),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "the disk or quota is full"),
        (OSError(errno.EROFS, "Read-only file system", "blobs/a"), "Read-only file system: 'blobs/a'"),
        (RuntimeError("The Xet client gives no error number"), "the disk or quota is full"),
    ],
)
@pytest.mark.filterwarnings("ignore:Not enough free disk space")
def test_a_download_that_the_disk_cannot_take_names_the_disk(error, says, download, monkeypatch):
    monkeypatch.setattr("huggingface_hub.file_download.http_get", Mock(side_effect=error))
    if isinstance(error, RuntimeError):
        monkeypatch.setattr("shutil.disk_usage", lambda _: Mock(free=10))
    message = refusal(*download)
    assert says in message
    assert "HF_HOME" in message
    assert "hf auth login" not in message
    assert "nor on the hub" not in message


def test_a_cache_that_cannot_be_created_is_named(download, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", f"{tmp_path}/file/hub")
    message = refusal(*download)
    assert f"The cache ({tmp_path}/file/hub) must be writable" in message
    assert "hf auth login" not in message
