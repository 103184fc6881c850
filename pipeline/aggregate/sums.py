"""Sums of vectors by key, in memory that follows the number of distinct keys.

A table of sums has the key's columns (`key0`, `key1` and so on), `hash` of the key, `count` of the occurrences,
`pooled` for those of them that had pieces, perhaps `unknown` for those that the tokenizer could not spell, and
each vector column, with the sum of their vectors. Any further column is part of what rows are grouped by.
Files of sums are sorted by `hash`, so that they can be merged a range at a time.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from ..arrays import group_rows, offsets
from ..table.vectors import vector_column, vectors_of
from ..vector_columns import VectorColumn, list_vector_columns

COUNTS = ("count", "pooled", "unknown")
HASHES = 1 << 63  # every hash is below this
_BYTES_HELD = 32 << 20


def name_keys(count: int) -> list[str]:
    return [f"key{number}" for number in range(count)]


def make_sums_schema(
    keys: Sequence[pa.DataType],
    counts: Sequence[str],
    vectors: Sequence[VectorColumn],
    finer: Sequence[tuple[str, pa.DataType]],
) -> pa.Schema:
    numbers = [(name, pa.int64()) for name in (*counts, "hash")]
    return pa.schema(
        [*zip(name_keys(len(keys)), keys, strict=True), *finer, *numbers, *(column.field for column in vectors)]
    )


def list_counts(schema: pa.Schema) -> list[str]:
    return [name for name in COUNTS if name in schema.names]


def hash_keys(columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """Hash each row's values. It is part of the stored format."""
    texts = [column if pa.types.is_binary(column.type) else column.cast(pa.string()) for column in columns]
    joined = pc.binary_join_element_wise(*(text.cast(pa.binary()).fill_null(b"\1") for text in texts), b"\0")
    hashes = np.fromiter(map(xxh3_64_intdigest, joined.to_pylist()), np.uint64, len(joined))
    return (hashes >> np.uint64(1)).astype(np.int64)


class Sums:
    """Adds up rows by their keys. It holds them back, and adds many at once."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._vector_columns = list_vector_columns(schema)
        computed = {*COUNTS, "hash", *(column.name for column in self._vector_columns)}
        self._groups = [name for name in schema.names if name not in computed]
        self._counts = list_counts(schema)
        self._tables: list[pa.Table] = []

    def add(self, table: pa.Table) -> None:
        """Add sums, or single occurrences. Their `hash` may be missing."""
        if not len(table):
            return
        self._tables.append(table)
        if sum(held.nbytes for held in self._tables[1:]) > max(_BYTES_HELD, self._tables[0].nbytes):
            self._tables = [self._add_up()]

    def total(self) -> pa.Table:
        """Return a row for each group, in order of `hash`."""
        if not self._tables:
            return self._schema.empty_table()
        table = self._add_up()
        if "hash" not in table.column_names:
            keys = [table[name] for name in self._groups if name.startswith("key")]
            table = table.append_column("hash", [hash_keys(keys)])
        return table.select(self._schema.names).sort_by([(name, "ascending") for name in ("hash", *self._groups)])

    def _add_up(self) -> pa.Table:
        import torch  # only here, since a table that needs no work is recognised without it
        from torch.nn.functional import embedding_bag

        carried = list(self._groups)
        if all("hash" in table.column_names for table in self._tables):
            carried.append("hash")
        plain = pa.schema([self._schema.field(name) for name in (*carried, *self._counts)])
        rows = pa.concat_tables(table.select(plain.names).cast(plain) for table in self._tables)
        group, first = group_rows([rows[name] for name in self._groups])
        order = np.argsort(group, kind="stable")
        starts = offsets(np.bincount(group))[:-1]
        table = rows.select(carried).take(first)
        for name in self._counts:
            table = table.append_column(name, [np.add.reduceat(rows[name].to_numpy()[order], starts)])
        for column in self._vector_columns:
            vectors = np.concatenate([vectors_of(held, column.name) for held in self._tables], dtype=column.dtype)
            sums = embedding_bag(
                torch.from_numpy(order), torch.from_numpy(vectors), torch.from_numpy(starts), mode="sum"
            )
            table = table.append_column(column.field, vector_column(sums.numpy()))
        return table


def negate_sums(table: pa.Table) -> pa.Table:
    """Change the sign of the counts and the vectors, so that adding the result takes these sums out."""
    negated = {name: pc.negate(table[name]) for name in list_counts(table.schema)}
    for column in list_vector_columns(table.schema):
        negated[column.name] = vector_column(-vectors_of(table, column.name))
    return pa.table([negated.get(name, table[name]) for name in table.column_names], schema=table.schema)
