"""The columns of a table with a row for each word occurrence, or for each part of a document."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..arrays import offsets
from ..corpus.columns.kept import KeptColumn
from ..pieces.layout import STATUSES
from ..pieces.preparer import Prepared
from ..readouts.interface import Readout
from ..readouts.kinds import plan_vector_columns
from ..settings.schema import DocumentSettings, OutputSettings
from ..vector_columns import VectorColumn
from .records import Tally
from .vectors import vector_column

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
_PART_COLUMNS = {name.replace("word_", "part_"): kind for name, kind in PLACE_COLUMNS.items() if name != "word"}
_STATUSES = pa.array(STATUSES)
_BYTES_AT_ONCE = 8 << 20  # of the columns that repeat text for each row


def make_status_column(prepared: Prepared, rows: range) -> pa.Array:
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
    """The schema of such a table, and how prepared documents and the engine's results become its rows."""

    output: OutputSettings
    readouts: Sequence[Readout]
    dim: int
    entries: Sequence[str] | None = None  # the values of a `target` column
    kept: Sequence[KeptColumn] = ()  # for the first values of `Document.kept`
    parts: DocumentSettings | None = None  # where the rows are not words

    @property
    def vector_columns(self) -> list[VectorColumn]:
        return plan_vector_columns(self.output, self.readouts, self.dim)

    @property
    def classes(self) -> dict[str, list[str]]:
        """Give the names of the classes in the columns that come from the model."""
        return {column: names for readout in self.readouts for column, names in readout.classes.items()}

    @property
    def schema(self) -> pa.Schema:
        places = _PART_COLUMNS if self.parts else PLACE_COLUMNS
        fields = [*places.items(), *(field for column in self.vector_columns for field in column.fields)]
        if self.parts and self.parts.text:
            fields.append(("text", pa.string()))
        if self.output.context_chars:
            fields.append(("context", pa.string()))
        fields += [field for readout in self.readouts for field in readout.value_fields]
        if self.entries is not None:
            fields.append(("target", pa.string()))
        return pa.schema([*fields, *((column.name, column.type) for column in self.kept)])

    def make_tables(self, prepared: Prepared, rows: range, arrays: Mapping[str, np.ndarray]) -> Iterator[pa.Table]:
        """Yield the rows in portions of bounded size. Text that rows share is dictionary-encoded, unlike the schema."""
        names = self.schema.names
        for start, stop in pairwise(self._cut_portions(prepared, rows)):
            portion = range(rows.start + start, rows.start + stop)
            columns = self._wrap_results(prepared, portion, {name: array[start:stop] for name, array in arrays.items()})
            columns |= {name: self.make_column(name, prepared, portion) for name in names if name not in columns}
            yield pa.table([columns[name] for name in names], names=names)

    def make_column(self, name: str, prepared: Prepared, portion: range) -> pa.Array:
        """Make one of the columns that do not come from the model."""
        rows = prepared.rows
        span = slice(portion.start, portion.stop)
        owner = rows.document[span]
        starts = rows.text.starts
        documents = prepared.documents[owner[0] : owner[-1] + 1]
        local = owner - owner[0]  # each row's place among `documents`
        for number, column in enumerate(self.kept):
            if column.name == name:
                return column.spread([document.kept[number] for document in documents], local, rows.index[span])
        match name:
            case "doc_index":
                return pa.array(np.array([document.index for document in documents], np.int64)[local])
            case "doc_id":
                return pa.array([document.id for document in documents], pa.string()).dictionary_encode().take(local)
            case "word_index" | "part_index":
                return pa.array(rows.index[span].astype(np.int32))
            case "word" | "text":
                return rows.words[span]
            case "start":
                return pa.array((rows.start[span] - starts[owner]).astype(np.int32))
            case "end":
                return pa.array((rows.end[span] - starts[owner]).astype(np.int32))
            case "n_pieces":
                return pa.array(prepared.layout.alignment.count[span].astype(np.int32))
            case "status":
                return make_status_column(prepared, portion)
            case "context":
                left = np.maximum(rows.start[span] - self.output.context_chars, starts[owner])
                right = np.minimum(rows.end[span] + self.output.context_chars, starts[owner + 1] - 1)
                return pa.array(rows.text.slices(left, right), pa.string())
            case "target":
                assert rows.entry is not None
                return pa.array([(self.entries or ())[number] for number in rows.entry[span].tolist()], pa.string())
        raise KeyError(name)

    def estimate_bytes(self, prepared: Prepared, times: float) -> float:
        """Estimate the file for so many times these rows, by encoding the first of them without their vectors."""
        if not len(prepared.rows):
            return 0
        portion = range(self._cut_portions(prepared, range(min(len(prepared.rows), 16_000)))[1])
        computed = {name for column in self.vector_columns for name in column.stored_names}
        values = [field for readout in self.readouts for field in readout.value_fields]
        computed |= {field.name for field in values}
        columns = {
            name: self.make_column(name, prepared, portion) for name in self.schema.names if name not in computed
        }
        sink = pa.MockOutputStream()
        flat = [name for name, column in columns.items() if not pa.types.is_nested(column.type)]
        pq.write_table(pa.table(columns), sink, store_schema=False, use_dictionary=flat, write_statistics=flat)
        vector_bytes = sum(column.row_bytes for column in self.vector_columns)
        value_bytes = 4 * sum(bool(column.scale) for column in self.vector_columns)
        value_bytes += 4 * sum(getattr(field.type, "list_size", 1) for field in values)
        return (sink.size() / len(portion) + vector_bytes + value_bytes) * len(prepared.rows) * times

    def _wrap_results(
        self, prepared: Prepared, portion: range, arrays: Mapping[str, np.ndarray]
    ) -> dict[str, pa.Array]:
        """Turn what the engine gave for some rows into Arrow columns."""
        columns = {}
        for column in self.vector_columns:
            columns[column.name] = vector_column(arrays[column.name])
            if column.scale:
                columns[column.scale] = pa.array(arrays[column.scale])
        for readout in self.readouts:
            for field in readout.value_fields:
                columns[field.name] = readout.make_column(field.name, arrays[field.name], prepared.layout, portion)
        return columns

    def _cut_portions(self, prepared: Prepared, rows: range) -> list[int]:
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
