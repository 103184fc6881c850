"""The columns of a table of occurrences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..corpus.documents import Document
from ..corpus.kept import KeptColumn
from ..pieces.layout import STATUSES, Layout
from ..words.rows import Rows

OWN_COLUMNS = ("doc_index", "doc_id", "word_index", "word", "start", "end", "n_pieces", "status", "embedding")
_STATUSES = pa.array(STATUSES)


def vector_column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1])


def vector_type(dtype: str, dim: int) -> pa.DataType:
    return pa.list_(pa.from_numpy_dtype(np.dtype(dtype)), dim)


def vectors_of(table: pa.Table | pa.RecordBatch, column: str = "embedding") -> np.ndarray:
    """[rows, dim]"""
    values = table[column].combine_chunks() if isinstance(table, pa.Table) else table[column]
    return values.flatten().to_numpy().reshape(-1, values.type.list_size)


def status_column(layout: Layout, part: range) -> pa.Array:
    return _STATUSES.take(layout.status[part.start : part.stop])


@dataclass(frozen=True)
class Occurrences:
    dim: int
    dtype: str
    context_chars: int = 0
    kept: Sequence[KeptColumn] = ()

    @property
    def schema(self) -> pa.Schema:
        types = [pa.int64(), pa.string(), pa.int32(), pa.string(), pa.int32(), pa.int32(), pa.int32(), pa.string()]
        fields = list(zip(OWN_COLUMNS, [*types, vector_type(self.dtype, self.dim)], strict=True))
        context = [("context", pa.string())] * bool(self.context_chars)
        return pa.schema([*fields, *context, *((column.name, column.type) for column in self.kept)])

    def table(
        self, documents: Sequence[Document], rows: Rows, layout: Layout, part: range, vectors: np.ndarray
    ) -> pa.Table:
        span = slice(part.start, part.stop)
        owner, index, start, end = rows.document[span], rows.index[span], rows.start[span], rows.end[span]
        origin = rows.text.starts[owner]
        documents, local = documents[owner[0] : owner[-1] + 1], owner - owner[0]
        arrays = [
            np.array([document.index for document in documents], np.int64)[local],
            pa.array([document.id for document in documents], pa.string()).take(local),
            index.astype(np.int32),
            pa.array(rows.words[span], pa.string()),
            (start - origin).astype(np.int32),
            (end - origin).astype(np.int32),
            layout.alignment.count[span].astype(np.int32),
            status_column(layout, part),
            vector_column(vectors),
        ]
        if self.context_chars:
            left = np.maximum(start - self.context_chars, origin)
            right = np.minimum(end + self.context_chars, rows.text.starts[owner + 1] - 1)
            arrays.append(pa.array(rows.text.slices(left, right), pa.string()))
        for number, column in enumerate(self.kept):
            arrays.append(column.spread([document.kept[number] for document in documents], local, index))
        return pa.table(arrays, schema=self.schema)
