"""Any flipped bit in a shard gives an error or the right values, and only what is read is checked."""

import contextlib
import io
import random

import numpy as np
import pyarrow as pa
import pytest

from wordtable.storage.cache import CacheEntry
from wordtable.storage.seals import is_seal_intact, seal_record
from wordtable.storage.store import Store
from wordtable.table.shards import BadShard, ShardFile, write_shard
from wordtable.table.vectors import vector_column


def write(folder, dtype, rows, dim=8):
    values = np.random.default_rng(0).integers(-100, 100, (rows, dim)).astype(dtype)
    words = [f"w{number % 50}" for number in range(rows)]
    table = pa.table({"doc_index": np.arange(rows), "word": words, "embedding": vector_column(values)})
    write_shard(Store("output.dir", str(folder)), "shard", table.schema, [table], lambda: {"fingerprint": ""})
    return table, (folder / "shard").read_bytes()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_no_flipped_bit_gives_a_wrong_value(dtype, tmp_path):
    table, content = write(tmp_path, dtype, 20)
    draw = random.Random(0)
    for place in draw.sample(range(len(content)), 400):
        damaged = bytearray(content)
        damaged[place] ^= 1 << draw.randrange(8)
        for columns in (["word"], ["embedding"]):
            with contextlib.suppress(BadShard):
                assert list(ShardFile(io.BytesIO(damaged)).read_groups(columns)) == [table.select(columns)]
        with pytest.raises(BadShard):
            ShardFile(io.BytesIO(damaged)).check_all()


class CountingFile(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        content = super().read(size)
        self.bytes_read += len(content)
        return content


@pytest.mark.parametrize(("columns", "groups", "share"), [(["word"], None, 0.1), (["embedding"], [1], 0.4)])
def test_a_column_or_a_row_group_is_read_without_the_rest(columns, groups, share, tmp_path):
    _, content = write(tmp_path, "float32", 70_000, dim=16)
    file = CountingFile(content)
    assert list(ShardFile(file).read_groups(columns, groups))
    assert 0 < file.bytes_read < share * len(content)


def test_a_seal_follows_the_content_and_not_its_order():
    sealed = seal_record({"a": 1, "b": [2]})
    assert is_seal_intact(dict(reversed(sealed.items())))
    assert not is_seal_intact(sealed | {"b": [3]})


def test_a_damaged_cached_result_counts_as_absent(tmp_path):
    entry = CacheEntry(Store("output.dir", str(tmp_path)), "plan")
    entry.write(b"12")
    assert entry.read() == b"12"
    (tmp_path / "plan").write_bytes(b"13" + (tmp_path / "plan").read_bytes()[2:])
    assert entry.read() is None
    assert not (tmp_path / "plan").exists()
