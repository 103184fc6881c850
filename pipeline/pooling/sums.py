"""Running sums of vectors by word, in memory that follows the number of distinct words."""

import numpy as np
import pyarrow as pa
import torch
from torch.nn.functional import embedding_bag

from ..table.columns import vector_column, vector_type, vectors_of
from ..words.text import offsets

_BYTES_HELD = 32 << 20


def sums_schema(dim: int) -> pa.Schema:
    """`pooled` counts the occurrences that had pieces, and `embedding` is the sum of their vectors."""
    counts = [("count", pa.int64()), ("pooled", pa.int64())]
    return pa.schema([("word", pa.string()), *counts, ("embedding", vector_type("float32", dim))])


class Sums:
    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._tables: list[pa.Table] = []

    def add(self, table: pa.Table) -> None:
        self._tables.append(table)
        if sum(held.nbytes for held in self._tables[1:]) > max(_BYTES_HELD, self._tables[0].nbytes):
            self._tables = [self.total()]

    def total(self) -> pa.Table | None:
        """One row for each word, or None if nothing was added."""
        if not self._tables:
            return None
        rows = pa.concat_tables(table.drop_columns("embedding") for table in self._tables)
        words = rows["word"].combine_chunks().dictionary_encode()
        word = words.indices.to_numpy()
        vectors = np.concatenate([vectors_of(table) for table in self._tables], dtype=self._dtype)
        order, starts = np.argsort(word, kind="stable"), offsets(np.bincount(word))[:-1]
        sums = embedding_bag(torch.from_numpy(order), torch.from_numpy(vectors), torch.from_numpy(starts), mode="sum")
        counts = {name: np.add.reduceat(rows[name].to_numpy()[order], starts) for name in ("count", "pooled")}
        return pa.table({"word": words.dictionary, **counts, "embedding": vector_column(sums.numpy())})
