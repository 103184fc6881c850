import json
import shutil
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.job.tables import SHARDS, assert_same, flip, manifest, shards
from tests.running import stage
from wordtable import WordtableError
from wordtable.job.protocol.heartbeats import Heartbeats, make_worker_name
from wordtable.storage.seals import seal_record
from wordtable.storage.store import Store
from wordtable.table.shards import read_footer, write_shard


@pytest.fixture
def ask(out, capsys):
    def ask(name, *settings):
        capsys.readouterr()
        return stage(f"stage={name}", f"output.dir={out}", *settings), capsys.readouterr().out

    return ask


def test_a_complete_table(finished, ask):
    rows, files = manifest(finished)["rows"], sorted(finished.rglob("*"))
    assert ask("status") == (0, f"{finished} is complete: 12 of 12 shards done, {rows:,} rows.\n")
    assert json.loads(ask("status", "status.json=true")[1])["rows"] == rows
    assert ask("verify") == (0, f"{finished} is sound: 12 shards, {rows:,} rows; checksums, counts and schema agree.\n")
    assert sorted(finished.rglob("*")) == files


def test_an_unfinished_table(unfinished, ask):
    status, text = ask("status")
    assert status == 75
    assert "7 of 12 shards done; 0 workers running" in text
    assert "left for one worker" in text
    assert ask("verify") == (75, f"{unfinished} is unfinished; what it has is sound: 7 of 12 shards.\n")


def test_rate_and_time_left_follow_the_shards_and_the_workers(unfinished, ask):
    files = [pq.read_metadata(path) for path in unfinished.glob("data/*")]
    seconds = sum(json.loads(file.metadata[b"wordtable"])["seconds"] for file in files)
    one, two = (Heartbeats(Store("output.dir", str(unfinished), None, make_worker_name()), 30) for _ in range(2))
    with one.present(), two.present():
        report = json.loads(ask("status", "status.json=true", "worker.patience=1000")[1])
    assert report == {
        "complete": False,
        "shards_done": 7,
        "shards_total": SHARDS,
        "workers": 2,
        "phase": "embedding",
        "files_planned": 1,
        "files_total": 1,
        "bad_records": 0,
        "bad_files": 0,
        "damaged_files": [],
        "last_error": None,
        "updates": [],
        "runs": [],
        "splits": {},
        "rows": None,
        "rows_so_far": sum(file.num_rows for file in files),
        "words_per_second": pytest.approx(2 * sum(file.num_rows for file in files) / seconds, abs=1),
        "seconds_left": pytest.approx(seconds / 7 * 5 / 2, abs=0.06),
    }


def test_a_run_that_is_still_planning(out, ask):
    with Heartbeats(Store("output.dir", str(out), None, make_worker_name()), 30).present():
        assert ask("status", "worker.patience=1000") == (
            75,
            f"{out} is unfinished: it has no plan yet; 1 worker running.\n",
        )


@pytest.mark.parametrize("name", ["status", "verify"])
def test_no_table(name, ask, out):
    with pytest.raises(WordtableError, match="holds no table"):
        ask(name)
    assert not out.exists()


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "one bit of a vector": lambda path: flip(path, 9000),
    "one bit of the footer's length": lambda path: flip(path, -5),
    "its neighbour's copy": lambda path: shutil.copy(path.with_name("train-00002-of-00012.parquet"), path),
    "saved again by pyarrow": lambda path: pq.write_table(pq.read_table(path)[1:], path),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_verify_names_the_shard_and_its_advice_redoes_only_that(damage, finished, ask, job, right):
    bad = finished / "data/train-00003-of-00012.parquet"
    DAMAGE[damage](bad)
    status, text = ask("verify")
    assert status == 1
    assert [line.partition(":")[0] for line in text.splitlines() if "train-" in line] == [f"data/{bad.name}"]
    assert "run the command that made the table" in text
    bad.unlink(missing_ok=True)
    assert ask("status")[0] == 75
    others = shards(finished)
    stage(*job)
    assert others.items() <= shards(finished).items()
    assert_same(finished, right)
    assert ask("verify")[0] == 0


def test_a_damaged_shard_of_an_unfinished_table_is_redone_unasked(unfinished, job, right):
    DAMAGE["cut off"](unfinished / "data/train-00003-of-00012.parquet")
    stage(*job)
    assert_same(unfinished, right)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda found: found.update(rows=1), "_manifest.json: its counts"),
        (lambda found: found["shards"][4].update(rows=1), "train-00004-of-00012.parquet: it has"),
        (lambda found: found["columns"].update(start="int64"), "its columns are not the manifest's"),
        (lambda found: found["shards"].pop(), "train-00011-of-00012.parquet: it is not part of the table"),
    ],
)
def test_verify_compares_counts_and_schema(change, named, finished, ask):
    found = manifest(finished)
    change(found)
    (finished / "_manifest.json").write_text(json.dumps(seal_record(found)))
    status, text = ask("verify")
    assert status == 1
    assert named in text


def test_a_footer_longer_than_the_first_read(out):
    store, table = Store("output.dir", str(out)), pa.table({"word": ["a", "b"]})
    write_shard(store, "shard", table.schema, [table], lambda: {"fingerprint": "", "long": "x" * 200_000})
    footer = read_footer(store, "shard")
    assert (footer.rows, footer.bytes) == (2, (out / "shard").stat().st_size)
    assert footer.checksum == f"crc32:{zlib.crc32((out / 'shard').read_bytes()):08x}"
