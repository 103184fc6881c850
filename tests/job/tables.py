"""Looking at a table's folder with nothing but pyarrow."""

import json
import random

import numpy as np
import pyarrow.parquet as pq

from tests.job.processes import ROOT

SHARD_BYTES = 600
SHARDS = 12


def corpus_text(shards=SHARDS):
    """Lines of 100 bytes, so that six make a shard."""
    draw, words = (
        random.Random(0),
        (ROOT / "examples/sample.txt").read_text().encode("ascii", "ignore").decode().split(),
    )
    return "".join(" ".join(draw.choices(words, k=50))[:98] + ".\n" for _ in range(6 * shards))


def shards(out):
    """Each shard's name, with what would change if it were written again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in sorted(out.glob("data/*"))}


def manifest(out):
    return json.loads((out / "_manifest.json").read_text())


def leftovers(out):
    return [path for folder in ("tmp", "partial", "claims", "workers") for path in out.glob(f".wordtable/{folder}/*")]


def assert_same_rows(found, right):
    assert len(found) > 0
    assert found.drop_columns("embedding").equals(right.drop_columns("embedding"))
    ours, theirs = (np.stack(table["embedding"].to_numpy()) for table in (found, right))
    assert (np.abs(ours - theirs).max(axis=1) <= 1e-4 * np.linalg.norm(theirs, axis=1)).all()


def assert_same(out, right):
    assert list(shards(out)) == list(shards(right))
    assert [shard["rows"] for shard in manifest(out)["shards"]] == [s["rows"] for s in manifest(right)["shards"]]
    assert_same_rows(pq.read_table(out / "data"), pq.read_table(right / "data"))
    assert not leftovers(out)


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def flip_vector(path):
    """Flip a bit in the middle of the first row group's last column of vectors."""
    group = pq.read_metadata(path).row_group(0)
    chunk = max(map(group.column, range(group.num_columns)), key=lambda one: one.total_compressed_size)
    flip(path, chunk.data_page_offset + chunk.total_compressed_size // 2)
