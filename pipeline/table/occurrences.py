"""The columns of a table with a row for each word occurrence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..arrays import offsets
from ..corpus.kept import KeptColumn
from ..pieces.layout import STATUSES
from ..pieces.preparer import Prepared
from ..settings.schema import OutputSettings
from .records import Tally
from .vectors import VECTORS, vector_column, vector_fields

PLACE_COLUMNS = {
    "doc_index": pa.int64(),
    "doc_id": pa.string(),
    "word_index": pa.int32(),
    "word": pa.string(),
    "start": pa.int32(),
    "end": pa.int32(),
    "n_pieces": pa.int32(),
    "status": pa.string(),
}
_STATUSES = pa.array(STATUSES)
_BYTES_AT_ONCE = 8 << 20  # of the columns that repeat text for each row


def status_column(prepared: Prepared, rows: range) -> pa.Array:
    return _STATUSES.take(prepared.layout.status[rows.start : rows.stop])


def count_rows(
    statuses: pa.ChunkedArray, entries: pa.Array | pa.ChunkedArray | None, weights: pa.ChunkedArray | None = None
) -> Tally:
    """Count rows by status and by entry of words.only. With `weights`, each row stands for so many."""

    def count(values: pa.Array | pa.ChunkedArray) -> dict[str, int]:
        table = pa.table({"value": values, "rows": np.ones(len(values), np.int64) if weights is None else weights})
        counted = table.drop_null().group_by("value").aggregate([("rows", "sum")])
        return dict(zip(counted["value"].to_pylist(), counted["rows_sum"].to_pylist(), strict=True))

    return Tally(
        status_counts=dict.fromkeys(STATUSES, 0) | count(statuses),
        entry_counts={} if entries is None else count(entries),
    )


@dataclass(frozen=True)
class Occurrences:
    output: OutputSettings
    dim: int
    entries: Sequence[str] | None = None  # the values of a `target` column
    kept: Sequence[KeptColumn] = ()  # for the first values of `Document.kept`

    @property
    def schema(self) -> pa.Schema:
        fields = [*PLACE_COLUMNS.items(), *vector_fields(self.output.dtype, self.dim)]
        if self.output.context_chars:
            fields.append(("context", pa.string()))
        if self.output.surprisal:
            fields.append(("surprisal", pa.float32()))
        if self.entries is not None:
            fields.append(("target", pa.string()))
        return pa.schema([*fields, *((column.name, column.type) for column in self.kept)])

    def make_tables(self, prepared: Prepared, rows: range, arrays: Mapping[str, np.ndarray]) -> Iterator[pa.Table]:
        """Yield the rows in portions of bounded size. Text that rows share is dictionary-encoded, unlike the schema."""
        names = self.schema.names
        for start, stop in pairwise(self._cut(prepared, rows)):
            portion = range(rows.start + start, rows.start + stop)
            computed = {name: array[start:stop] for name, array in arrays.items()}
            yield pa.table([self.make_column(name, prepared, portion, computed) for name in names], names=names)

    def make_column(self, name: str, prepared: Prepared, portion: range, arrays: Mapping[str, np.ndarray]) -> pa.Array:
        rows, layout, span = prepared.rows, prepared.layout, slice(portion.start, portion.stop)
        owner, starts = rows.document[span], rows.text.starts
        documents, local = prepared.documents[owner[0] : owner[-1] + 1], owner - owner[0]
        for number, column in enumerate(self.kept):
            if column.name == name:
                return column.spread([document.kept[number] for document in documents], local, rows.index[span])
        match name:
            case "doc_index":
                return pa.array(np.array([document.index for document in documents], np.int64)[local])
            case "doc_id":
                return pa.array([document.id for document in documents], pa.string()).dictionary_encode().take(local)
            case "word_index" | "n_pieces":
                return pa.array((rows.index if name == "word_index" else layout.alignment.count)[span].astype(np.int32))
            case "word":
                return rows.words[span]
            case "start" | "end":
                return pa.array((getattr(rows, name)[span] - starts[owner]).astype(np.int32))
            case "status":
                return status_column(prepared, portion)
            case "context":
                left = np.maximum(rows.start[span] - self.output.context_chars, starts[owner])
                right = np.minimum(rows.end[span] + self.output.context_chars, starts[owner + 1] - 1)
                return pa.array(rows.text.slices(left, right), pa.string())
            case "target":
                assert rows.entry is not None
                return pa.array([(self.entries or ())[number] for number in rows.entry[span].tolist()], pa.string())
            case "surprisal":
                assert layout.scoring
                return pa.array(arrays[name], mask=layout.scoring.undefined[span])
            case "embedding":
                return vector_column(arrays[name])
        return pa.array(arrays[name])

    def estimate_bytes(self, prepared: Prepared, times: float) -> float:
        """Estimate the file for so many times these rows, by encoding the first of them without their vectors."""
        if not len(prepared.rows):
            return 0
        portion = range(self._cut(prepared, range(min(len(prepared.rows), 16_000)))[1])
        computed = {
            VECTORS,
            *(["scale"] if self.output.dtype == "int8" else ()),
            *(["surprisal"] if self.output.surprisal else ()),
        }
        names, sink = [name for name in self.schema.names if name not in computed], pa.MockOutputStream()
        pq.write_table(
            pa.table({name: self.make_column(name, prepared, portion, {}) for name in names}), sink, store_schema=False
        )
        row = sink.size() / len(portion) + self.dim * np.dtype(self.output.dtype).itemsize + 4 * (len(computed) - 1)
        return row * len(prepared.rows) * times

    def _cut(self, prepared: Prepared, rows: range) -> list[int]:
        """Find where portions start, so that the text and lists that are copied to each row stay within a budget."""
        copied = [n for n, column in enumerate(self.kept) if not column.per_row and pa.types.is_nested(column.type)]
        if not copied and not self.output.context_chars:
            return [0, len(rows)]
        owner = prepared.rows.document[rows.start : rows.stop]
        documents = prepared.documents[owner[0] : owner[-1] + 1]
        sizes = [
            min(len(document.text), 2 * self.output.context_chars)
            + sum(2 * len(repr(document.kept[n])) for n in copied)
            for document in documents
        ]
        before = offsets(np.array(sizes)[owner - owner[0]])[:-1]
        return [0, *(np.flatnonzero(np.diff(before // _BYTES_AT_ONCE)) + 1).tolist(), len(rows)]
