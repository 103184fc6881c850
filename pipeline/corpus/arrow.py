"""Formats with a schema: Parquet, and the Arrow files of `Dataset.save_to_disk`."""

from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from .columns import Columns
from .documents import BadRecord, Document

_BATCH_ROWS = 256
_BATCH_BYTES = 1 << 23  # fewer rows where each is a book


def read_parquet(stream: IO[bytes], name: str, columns: Columns, skip: int) -> Iterator[Document | BadRecord]:
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    names = declared(file.schema_arrow, name, columns)
    group = before = 0
    while group < file.num_row_groups and before + (rows := file.metadata.row_group(group).num_rows) <= skip:
        group, before = group + 1, before + rows
    if group < file.num_row_groups:
        groups = list(range(group, file.num_row_groups))
        sizes = [file.metadata.row_group(number) for number in groups]
        widest = max(size.total_byte_size // max(size.num_rows, 1) for size in sizes)
        batch_rows = min(_BATCH_BYTES // (widest + 1) + 1, _BATCH_ROWS)
        batches = file.iter_batches(batch_rows, groups, sorted(set(names.values())), use_threads=False)
        yield from documents(batches, names, columns, before, skip)


def read_saved(stream: IO[bytes], name: str, columns: Columns, skip: int) -> Iterator[Document | BadRecord]:
    batches = pa.ipc.open_stream(stream)
    yield from documents(batches, declared(batches.schema, name, columns), columns, 0, skip)


def declared(schema: pa.Schema, name: str, columns: Columns) -> dict[str, str]:
    """Finds the wanted columns, and notes the types of the kept ones so that the table has the same."""
    names = columns.match(schema.names, name)
    columns.types = {wanted: schema.field(names[wanted]).type for wanted in columns.kept}
    return names


def documents(
    batches: Iterable[pa.RecordBatch], names: dict[str, str], columns: Columns, row: int, skip: int
) -> Iterator[Document | BadRecord]:
    """`row` rows lie before the first batch, and the first `skip` rows of all are passed over."""
    for batch in batches:
        passed = min(max(skip - row, 0), batch.num_rows)
        row += passed
        for values in zip(*(batch.column(name)[passed:].to_pylist() for name in names.values()), strict=True):
            row += 1
            yield columns.document(dict(zip(names, values, strict=True)), row)
