"""The Parquet files, as every reader sees them."""

import random
import zlib

import datasets
import duckdb
import numpy as np
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.running import stage
from wordtable import WordtableError, open_table
from wordtable.storage.store import Store
from wordtable.table.shards import open_shard, write_shard
from wordtable.table.vectors import vector_column, vectors_of


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(("rows", "dim"), [(0, 4), (1, 1), (3, 5), (900, 384), (40_000, 3)])
@pytest.mark.slow
def test_every_reader_gets_the_vectors_that_were_written(dtype, rows, dim, tmp_path):
    vectors = (np.random.default_rng(rows).integers(-127, 128, (rows, dim)) / (1 if dtype == "int8" else 8)).astype(
        dtype
    )
    words = pa.array(random.Random(0).choices(["a", "é", None], k=rows), pa.string())
    table = pa.table(
        {"word": words, "embedding": vector_column(vectors), "tags": pa.array([[1, 2]] * rows, pa.list_(pa.int64()))}
    )
    store, path = Store("output.dir", str(tmp_path)), str(tmp_path / "shard.parquet")
    write_shard(
        store, "shard.parquet", table.schema, [table[: rows // 3], table[rows // 3 :]], lambda: {"fingerprint": ""}
    )
    pq.write_table(table, tmp_path / "theirs.parquet")
    assert pq.read_table(path).equals(pq.read_table(tmp_path / "theirs.parquet"))
    with open_shard(store, "shard.parquet") as shard:
        assert shard.footer.checksum == f"crc32:{zlib.crc32(store.read('shard.parquet')):08x}"
        assert np.array_equal(np.concatenate([vectors[:0], *map(vectors_of, shard.read_groups())]), vectors)
    found = [pandas.read_parquet(path)["embedding"].tolist(), polars.read_parquet(path)["embedding"].to_list()]
    found.append([row[0] for row in duckdb.sql(f"SELECT embedding FROM '{path}'").fetchall()])
    if rows:
        found.append(datasets.Dataset.from_parquet(path, cache_dir=str(tmp_path / "cache"))[:]["embedding"])
    assert all(np.array_equal(np.array(one).reshape(rows, dim), vectors) for one in found)


def make(tiny, folder, text, *keys):
    folder.mkdir(exist_ok=True)
    (folder / "corpus.txt").write_text(text)
    stage(f"corpus.path={folder}/corpus.txt", f"model.name={tiny}", f"output.dir={folder}/tab", *keys)
    return str(folder / "tab")


def test_datasets_never_gives_another_table_from_its_cache(tiny, tmp_path):
    def load(table):
        return list(datasets.load_dataset(table, split="train", cache_dir=str(tmp_path / "cache"))["word"])

    assert load(make(tiny, tmp_path / "a", "one")) == ["one"]
    assert load(make(tiny, tmp_path / "b", "two")) == ["two"]
    assert load(make(tiny, tmp_path / "a", "three", "output.overwrite=true")) == ["three"]
    assert load(make(tiny, tmp_path / "a", "three\nfour", "output.update=append")) == ["three", "four"]


def test_datasets_loads_a_table_of_which_some_shards_are_empty(tiny, tmp_path):
    table = make(tiny, tmp_path, "one\ntwo\nthree", "output.shard_bytes=1", "words.pattern=two")
    assert list(datasets.load_dataset(table, split="train", cache_dir=str(tmp_path / "cache"))["word"]) == ["two"]


@pytest.mark.parametrize(
    "read", [lambda table: table.vectors(), lambda table: table.rows(), lambda table: list(table.batches())]
)
@pytest.mark.slow
def test_a_table_that_was_replaced_under_its_reader_gives_an_error(read, tiny, tmp_path):
    table = open_table(make(tiny, tmp_path, "one two"))
    make(tiny, tmp_path, "three", "output.overwrite=true")
    with pytest.raises(WordtableError, match="replaced or updated"):
        read(table)
