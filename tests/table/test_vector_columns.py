"""Tables with no vector column and with two, beside a kept column that only looks like one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.running import stage
from wordtable import WordtableError, open_table, vectors
from wordtable.aggregate.sums import Sums, make_sums_schema, negate_sums
from wordtable.storage.store import Store
from wordtable.table.shards import open_shard, write_shard
from wordtable.table.vectors import restore_vectors, vector_column, vectors_of
from wordtable.vector_columns import VectorColumn, find_dim, list_vector_columns

ROWS = 700
NONE = []
TWO = [VectorColumn("embedding", "float16", 5), VectorColumn("other", "float32", 300)]
TWO_IN_INT8 = [VectorColumn("embedding", "int8", 5), VectorColumn("other", "int8", 3)]


def make_rows(columns):
    random = np.random.default_rng(0)
    lookalike = pa.array([[0.5, None], None] * (ROWS // 2), pa.list_(pa.float32(), 2))
    fields = [pa.field("place", pa.struct([("a", pa.int8()), ("b", pa.int8())]))]
    arrays = [pa.array([{"a": 1, "b": 2}] * ROWS, fields[0].type)]
    for column in columns:
        fields += column.fields
        arrays.append(vector_column(random.integers(-127, 128, (ROWS, column.dim)).astype(column.dtype)))
        if column.scale:
            arrays.append(pa.array(random.random(ROWS, np.float32)))
    return pa.table([*arrays, lookalike], schema=pa.schema([*fields, ("embedding_4", lookalike.type)]))


@pytest.mark.parametrize("columns", [NONE, TWO, TWO_IN_INT8], ids=["none", "two", "two in int8"])
def test_a_shard_gives_back_any_number_of_vector_columns(columns, tmp_path):
    rows = make_rows(columns)
    store = Store("output.dir", str(tmp_path))
    write_shard(store, "shard.parquet", rows.schema, [rows[:100], rows[100:]], lambda: {"fingerprint": ""})
    assert pq.read_table(tmp_path / "shard.parquet").to_pydict() == rows.to_pydict()
    with open_shard(store, "shard.parquet") as shard:
        assert list_vector_columns(shard.schema) == columns
        assert find_dim(shard.schema) == (5 if columns else 0)
        assert pa.concat_tables(shard.read_groups()).to_pydict() == rows.to_pydict()
        for column in columns:
            (alone,) = shard.read_groups(column.stored_names)
            scale = rows[column.scale].to_numpy()[:, None] if column.scale else 1
            assert np.array_equal(restore_vectors(alone, column), np.array(rows[column.name].to_pylist(), "f4") * scale)


def test_a_list_of_floats_is_not_taken_for_vectors():
    with pytest.raises(WordtableError, match="that has the embedding column"):
        vectors(make_rows(NONE))


@pytest.mark.parametrize("names", [[], ["embedding", "other"]])
def test_every_vector_column_is_summed_and_subtracted(names):
    columns = [VectorColumn(name, "float32", 2) for name in names]
    schema = make_sums_schema([pa.string()], ["count"], columns, [])
    values = {name: np.arange(6, dtype="f4").reshape(3, 2) * factor for factor, name in enumerate(names, 1)}
    arrays = [["a", "b", "a"], [1, 1, 1], [1, 2, 1], *map(vector_column, values.values())]
    rows = pa.table(arrays, schema=schema)
    sums = Sums(schema)
    sums.add(rows)
    sums.add(rows)
    sums.add(negate_sums(rows))
    total = sums.total()
    assert total.select(["key0", "count"]).to_pydict() == {"key0": ["a", "b"], "count": [2, 1]}
    for factor, name in enumerate(names, 1):
        assert np.array_equal(vectors_of(total, name), np.array([[4, 6], [2, 3]]) * factor)


def test_a_corpus_keeps_its_own_vectors_and_scale(tiny, tmp_path):
    own = pa.array([[1, 2, 3]], pa.list_(pa.float32(), 3))
    pq.write_table(pa.table({"text": ["the bank"], "embedding_4": own, "scale": [7.0]}), tmp_path / "a.parquet")
    keys = [f"corpus.path={tmp_path}/a.parquet", f"model.name={tiny}"]
    stage(*keys, f"output.dir={tmp_path}/plain")
    stage(*keys, "corpus.keep_columns=[embedding_4,scale]", f"output.dir={tmp_path}/kept")
    table = open_table(tmp_path / "kept")
    ((rows, found),) = table.batches()
    assert table.dim == table.manifest["dim"] == 32
    assert rows["embedding_4"].to_pylist() == [[1, 2, 3]] * 2
    assert np.array_equal(found, open_table(tmp_path / "plain").vectors())
