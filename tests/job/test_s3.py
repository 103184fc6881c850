"""Against the real server that scripts/s3_server.sh starts on 127.0.0.1."""

import asyncio
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from pathlib import Path
from unittest.mock import patch

import psutil
import pyarrow.parquet as pq
import pytest
import torch

from tests.corpus.files import put
from tests.job.by_document import assert_nights_work_with
from tests.job.processes import EMBED, ROOT, among_shards, before, killed_before, meet, send, until
from tests.job.tables import SHARDS, assert_same_rows, corpus_text, shards
from tests.running import refusal, stage
from tests.storage.test_store import OWN_ERRORS, check_own_error_passes
from wordtable import WordtableError, open_table
from wordtable.job.protocol.heartbeats import Heartbeats, make_worker_name
from wordtable.job.work.shard_embedder import ShardEmbedder
from wordtable.storage import s3
from wordtable.storage.store import Revoked, Store

s3fs = pytest.importorskip("s3fs", reason="the s3 extra is not installed")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS's `weed` is not on PATH"),
]

KEY, SECRET = "madeupkey123", "made/up+secret456"


def free_ports(count):
    while True:
        first = random.SystemRandom().randrange(20_000, 30_000)  # below those that the kernel hands out
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return range(first, first + count)


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    env = os.environ | {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([ROOT / "scripts/s3_server.sh", folder, str(ports[0])], env=env, stderr=log)

    def is_up():
        assert server.poll() is None, (folder / "log").read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", ports[0])) == 0

    try:
        until(is_up)
        yield f"http://127.0.0.1:{ports[0]}"
    finally:
        server.kill()
        server.wait()
        for port in ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()


@pytest.fixture
def options(endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    return {"key": KEY, "secret": SECRET, "endpoint_url": endpoint}


@pytest.fixture
def fs(options):
    fs = s3fs.S3FileSystem(**options, use_listings_cache=False)
    fs.makedirs("bucket", exist_ok=True)
    return fs


@pytest.fixture
def place(fs, tmp_path):
    fs.pipe(f"bucket/{tmp_path.name}/corpus.txt", corpus_text().encode())
    return f"bucket/{tmp_path.name}"


@pytest.fixture
def s3_job(base, place, endpoint):
    """One credential is in a URL and one in a setting."""
    return [
        *base,
        f"corpus.path=s3://{KEY}:{SECRET}@{place}/corpus.txt",
        f"output.dir=s3://{place}/out",
        f"output.storage_options={{key:{KEY},secret:'{SECRET}',endpoint_url:'{endpoint}'}}",
    ]


@pytest.fixture
def store(place, options):
    return Store("output.dir", f"s3://{place}", options)


@pytest.fixture
def intercept(monkeypatch):
    """Shows each request to a function, which may name an error code for the server to answer with."""
    from aiobotocore.client import AioBaseClient
    from botocore.exceptions import ClientError

    real = AioBaseClient._make_api_call

    def intercept(choose_code):
        async def call(client, operation, request):
            code = choose_code(operation, request)
            if code:
                raise ClientError({"Error": {"Code": code, "Message": "The server's own words"}}, operation)
            return await real(client, operation, request)

        monkeypatch.setattr(AioBaseClient, "_make_api_call", call)

    return intercept


def uploads(fs, place):
    bucket, _, prefix = place.partition("/")
    return fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix).get("Uploads", [])


def test_written_killed_resumed_and_read(start, s3_job, fs, place, options, right, tmp_path):
    first = start(*s3_job, mishaps=[among_shards(killed_before("s3fs.core:S3File.commit", 5))])
    assert first.wait() == -signal.SIGKILL, first.stderr
    done = {name: info["ETag"] for name, info in fs.find(f"{place}/out/data", detail=True).items()}
    assert len(done) == 4
    assert uploads(fs, place)
    assert stage(*s3_job, "stage=status") == 75
    with pytest.raises(WordtableError, match="unfinished"):
        open_table(f"s3://{place}/out", storage_options=options)

    together = before(EMBED, 1, meet, tmp_path / "working", 2)
    workers = [start(*s3_job, rank=rank, of=3, mishaps=[together]) for rank in (1, 2)]
    assert [worker.wait() for worker in workers] == [0, 0], [worker.stderr for worker in workers]
    now = {name: info["ETag"] for name, info in fs.find(f"{place}/out/data", detail=True).items()}
    assert done.items() <= now.items()
    assert [name.rpartition("/")[2] for name in now] == list(shards(right))
    assert not uploads(fs, place)
    assert stage(*s3_job, "stage=status") == stage(*s3_job, "stage=verify") == 0
    assert_same_rows(open_table(f"s3://{place}/out", storage_options=options).rows(), pq.read_table(right / "data"))

    stored = fs.cat(fs.find(f"{place}/out"))
    assert {"_manifest.json", "README.md", "config.json"} <= {name.rpartition("/")[2] for name in stored}
    assert any(name.endswith(".log") for name in stored)
    said = [(worker.stdout + worker.stderr).encode() for worker in (first, *workers)]
    assert not [text for text in [*stored.values(), *said] if KEY.encode() in text or SECRET.encode() in text]


def test_an_edited_object_is_refused_and_overwrite_replaces_the_table(s3_job, fs, place, options):
    stage(*s3_job)
    fs.pipe(f"{place}/corpus.txt", corpus_text().encode())
    stage(*s3_job)
    fs.pipe(f"{place}/corpus.txt", corpus_text().replace("bank", "tank").encode())
    with pytest.raises(WordtableError, match=r"corpus\.txt \(corpus.path\) has changed"):
        stage(*s3_job)
    assert len(fs.ls(f"{place}/out/data")) == SHARDS
    stage(*s3_job, "output.overwrite=true", "stage=types")
    words = open_table(f"s3://{place}/out", storage_options=options).rows(["word"])["word"].to_pylist()
    assert "tank" in words
    assert "bank" not in words
    assert len(fs.ls(f"{place}/out/data")) == 1
    assert not fs.find(f"{place}/out/.wordtable/partial")


def test_shuffled_batches_have_each_vector_once(s3_job, place, options):
    stage(*s3_job)
    table = open_table(f"s3://{place}/out", storage_options=options)
    loader = torch.utils.data.DataLoader(table.shuffled(16), batch_size=None, num_workers=2)
    found = torch.cat([batch["embedding"] for batch in loader]).tolist()
    assert found != table.vectors().tolist()
    assert sorted(found) == sorted(table.vectors().tolist())


def test_the_first_writer_wins(place, options):
    store = Store("output.dir", f"s3://{place}", options)
    assert [store.write("claim", name, replace=False) for name in (b"first", b"second")] == [True, False]
    with pytest.raises(FileExistsError), store.writing("claim", replace=False) as file:
        file.write(b"third")
    assert store.read("claim") == b"first"


def test_wrong_credentials_get_a_few_lines_without_them(start, s3_job, place):
    worker = start(*s3_job, f"output.dir=s3://{KEY}:not-the-secret@{place}/out")
    assert worker.wait() == 1
    _, error, advice = worker.stderr.splitlines()
    assert error.startswith("error: Cannot read")
    assert "credentials" in advice
    assert KEY not in worker.stderr
    assert "not-the-secret" not in worker.stderr


@pytest.mark.parametrize("name", ["extract", "types"])
def test_an_update_whose_publisher_is_paused_and_overtaken(name, start, s3_job, base, fs, place, options, tmp_path):
    texts = {f"{number}.txt": corpus_text(3)[300 * number :] for number in range(3)}
    job = [
        *s3_job,
        f"stage={name}",
        f"corpus.path=s3://{KEY}:{SECRET}@{place}/in",
        "output.update=sync",
        "output.max_drop=1",
        "worker.patience=2",
    ]

    def read():
        rows = open_table(f"s3://{place}/out", storage_options=options).rows()
        return rows.drop_columns("doc_index") if name == "extract" else rows

    fs.pipe({f"{place}/in/{file}": texts[file].encode() for file in ("0.txt", "1.txt")})
    stage(*job)
    old = read()
    fs.pipe(f"{place}/in/2.txt", texts["2.txt"].encode())
    fs.rm_file(f"{place}/in/0.txt")
    paused = start(*job, mishaps=[before("wordtable.storage.s3.copy", 1, send, signal.SIGSTOP)])
    until(lambda: psutil.Process(paused.pid).status() == psutil.STATUS_STOPPED)
    assert read() == old
    stage(*job)
    done = {file: info["ETag"] for file, info in fs.find(f"{place}/out/data", detail=True).items()}
    os.kill(paused.pid, signal.SIGCONT)
    assert paused.wait() == 0, paused.stderr
    assert {file: info["ETag"] for file, info in fs.find(f"{place}/out/data", detail=True).items()} == done
    assert stage(*s3_job, "stage=verify") == 0
    for file in ("1.txt", "2.txt"):
        put(tmp_path / "in" / file, texts[file])
    stage(*base, f"stage={name}", f"corpus.path={tmp_path}/in", f"output.dir={tmp_path}/once")
    assert_same_rows(read(), open_table(tmp_path / "once").rows(read().column_names))


@pytest.mark.parametrize("action", ["write", "copy", "remove"])
@pytest.mark.parametrize("refused", [None, "AccessDenied", "NotImplemented"])
def test_an_action_that_is_overtaken_after_its_check_does_nothing(action, refused, place, options, intercept):
    intercept(lambda operation, _: operation == "ListMultipartUploads" and refused)
    slow, quick = (Store("output.dir", f"s3://{place}", options) for _ in range(2))
    slow.write(name := "data/train-0", b"old")

    def overtake():
        quick.revoke_staged()
        quick.write(name, b"new")

    with suppress(Revoked):
        if action == "write":
            slow.write(name, b"late", guard=overtake)
        elif action == "copy":
            slow.copy("corpus.txt", name, overtake)
        else:
            slow.remove_guarded([name], overtake)
    assert slow.read(name) == b"new"


def test_an_account_that_may_not_list_uploads_makes_its_table_and_is_told_once(s3_job, intercept, logged):
    intercept(lambda operation, _: operation in ("ListMultipartUploads", "AbortMultipartUpload") and "AccessDenied")
    stage(*s3_job, "corpus.limit=6")
    assert stage(*s3_job, "stage=verify") == 0
    assert logged.text.count("s3:ListBucketMultipartUploads") == 1


@pytest.mark.parametrize("remedy", ["allow", "remove"])
def test_an_upload_that_may_not_be_aborted_is_named_with_the_permission(remedy, store, fs, intercept):
    def overtake():
        intercept(lambda operation, _: operation == "AbortMultipartUpload" and "AccessDenied")
        with pytest.raises(WordtableError, match=r"upload of _manifest.json(?s:.*)s3:AbortMultipartUpload") as error:
            store.revoke_staged()
        if remedy == "allow":
            intercept(lambda *_: None)
            store.revoke_staged()
        else:
            fs.rm(re.search(r"remove (s3://\S+)\. ", str(error.value))[1])
            store.revoke_staged()
            raise Revoked("its worker is stopped")

    with pytest.raises(Revoked):
        store.write("_manifest.json", b"late", guard=overtake)
    assert not store.exists("_manifest.json")


def test_clearing_a_silent_workers_traces_calls_its_upload_off(place, options):
    slow = Store("output.dir", f"s3://{place}", options, "elsewhere")
    quick = Store("output.dir", f"s3://{place}", options, make_worker_name())
    with pytest.raises(Revoked):
        slow.write("_manifest.json", b"late", guard=Heartbeats(quick, -10).remove_traces_of_dead)


@pytest.mark.parametrize(
    ("code", "most"),
    [("InvalidPart", 3), ("NeverHeardOf", 3), ("ConditionalRequestConflict", 9), ("NoSuchUpload", 9)],
)
def test_a_refused_upload_ends_the_run_with_the_servers_words(code, most, s3_job, intercept):
    job = [*s3_job, "corpus.limit=18"]  # three shards
    intercept(lambda operation, request: operation == "CompleteMultipartUpload" and "/data/" in request["Key"] and code)
    with patch.object(ShardEmbedder, "make", autospec=True, side_effect=ShardEmbedder.make) as embed:
        message = refusal(*job)
    assert embed.call_count <= most
    assert "Cannot write data/train-" in message
    assert "The server's own words" in message
    assert code in message
    assert "credentials" not in message
    intercept(lambda *_: None)
    stage(*job)
    assert stage(*job, "stage=verify") == 0


@pytest.mark.parametrize(("code", "tries"), [("ConditionalRequestConflict", 3), ("InvalidArgument", 1), ("Odd", 1)])
def test_only_a_conflict_makes_a_small_write_try_again(code, tries, store, intercept):
    answers = [code, code, None]
    intercept(lambda operation, _: operation == "PutObject" and answers.pop(0))
    with suppress(WordtableError):
        store.write("claim", b"mine", replace=False)
    assert 3 - len(answers) == tries
    assert store.exists("claim") == (tries == 3)


def test_a_failure_is_no_lost_race_though_the_object_is_there(store, intercept):
    store.write("file", b"first")
    intercept(lambda operation, _: operation in ("PutObject", "CompleteMultipartUpload") and "InvalidRequest")
    with pytest.raises(WordtableError, match="InvalidRequest"):
        store.write("file", b"second", replace=False)
    with pytest.raises(WordtableError, match="InvalidRequest"), store.writing("file", replace=False) as file:
        file.write(b"second")


def test_all_parts_but_the_last_have_one_size(place, options, intercept, monkeypatch):
    part = 5 << 20
    sizes = {"UploadPart": [], "UploadPartCopy": []}

    def measure(operation, request):
        if operation == "UploadPart":
            sizes[operation].append(len(request["Body"]))
        elif operation == "UploadPartCopy":
            first, last = map(int, re.findall(r"\d+", request["CopySourceRange"]))
            sizes[operation].append(last + 1 - first)

    intercept(measure)
    monkeypatch.setattr(s3, "_COPY_PART", part)
    store = Store("output.dir", f"s3://{place}", options | {"default_block_size": part})
    content = random.Random(0).randbytes(2 * part + 1000)
    with store.writing("file") as file:
        file.write(content[: part + 300])
        file.write(content[part + 300 :])
    store.copy("file", "second", bool)
    assert list(sizes.values()) == [[part, part, 1000]] * 2
    assert store.read("second") == content


@pytest.mark.parametrize("error", OWN_ERRORS, ids=repr)
@pytest.mark.parametrize("action", ["block", "write", "copy", "remove"])
def test_an_error_of_our_own_is_not_blamed_on_the_server(action, error, store, fs, place):
    check_own_error_passes(store, action, error)
    assert not uploads(fs, place)


@pytest.mark.parametrize("name", ["extract", "types"])
def test_the_models_thread_makes_no_request_from_its_first_shard_to_its_last(name, s3_job, monkeypatch):
    requests = Counter()
    seen = []  # the model's thread's requests so far, at the start and the end of each shard
    real_request = s3fs.S3FileSystem._call_s3
    real_submit = asyncio.run_coroutine_threadsafe
    real_make = ShardEmbedder.make
    caller = ContextVar("caller", default=None)

    def submit(coroutine, loop):  # fsspec hands each call to a thread of its own
        caller.set(threading.current_thread())
        return real_submit(coroutine, loop)

    async def request(*arguments, **options):
        requests[caller.get()] += 1
        return await real_request(*arguments, **options)

    def make(*arguments):
        seen.append(requests[threading.current_thread()])
        real_make(*arguments)
        seen.append(requests[threading.current_thread()])

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # so that the cores are counted
    monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", submit)
    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", request)
    monkeypatch.setattr(ShardEmbedder, "make", make)
    threads = torch.get_num_threads()
    try:
        stage(*s3_job, f"stage={name}", "worker.patience=1")  # heartbeats are due all the time
    finally:
        torch.set_num_threads(threads)
    assert len(seen) == 2 * SHARDS
    assert seen[0] > 0
    assert seen[-1] - seen[0] == 0


def test_upserts_reuse_rows_and_keep_their_history(s3_job, fs, place, options):
    keys = [*s3_job, f"corpus.path=s3://{KEY}:{SECRET}@{place}/feed.jsonl"]
    assert_nights_work_with(
        keys, lambda text: fs.pipe(f"{place}/feed.jsonl", text.encode()), f"s3://{place}/out", options
    )
