"""Formats with a schema: Parquet, and the Arrow files of `Dataset.save_to_disk`."""

from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import Columns, look_up
from ..documents import BadRecord, Document

Places = dict[str, tuple[str, str]]  # for each wanted name: its column, and the dotted path inside that

_BATCH_ROWS = 256
_BATCH_BYTES = 1 << 23  # fewer rows where each is a book


def read_parquet(stream: IO[bytes], name: str, columns: Columns, skip: int) -> Iterator[Document | BadRecord]:
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    names = match_schema(file.schema_arrow, name, columns)
    group = before = 0
    while group < file.num_row_groups and before + (rows := file.metadata.row_group(group).num_rows) <= skip:
        group, before = group + 1, before + rows
    if group < file.num_row_groups:
        groups = list(range(group, file.num_row_groups))
        sizes = [file.metadata.row_group(number) for number in groups]
        widest = max(size.total_byte_size // max(size.num_rows, 1) for size in sizes)
        batch_rows = min(_BATCH_BYTES // (widest + 1) + 1, _BATCH_ROWS)
        batches = file.iter_batches(
            batch_rows, groups, sorted({column for column, _ in names.values()}), use_threads=False
        )
        yield from documents(batches, names, columns, before, skip)


def read_saved(stream: IO[bytes], name: str, columns: Columns, skip: int) -> Iterator[Document | BadRecord]:
    batches = pa.ipc.open_stream(stream)
    yield from documents(batches, match_schema(batches.schema, name, columns), columns, 0, skip)


def match_schema(schema: pa.Schema, name: str, columns: Columns) -> Places:
    """Find the wanted columns, and note the types of the kept ones so that the table has the same."""
    nested = {
        f"{field.name}.{path}": (field.name, path, kind) for field in schema for path, kind in _list_fields(field.type)
    }
    fields = nested | {field.name: (field.name, "", field.type) for field in schema}
    names = columns.match([*schema.names, *(path for path in nested if path not in schema.names)], name)
    columns.types = {wanted: fields[names[wanted]][2] for wanted in columns.kept}
    return {wanted: fields[found][:2] for wanted, found in names.items()}


def _list_fields(kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """Yield the dotted name and the type of all that lies inside structs, also inside lists of them."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        yield from ((path, pa.list_(inner)) for path, inner in _list_fields(kind.value_type))
    for field in kind if pa.types.is_struct(kind) else ():
        yield field.name, field.type
        yield from ((f"{field.name}.{path}", inner) for path, inner in _list_fields(field.type))


def documents(
    batches: Iterable[pa.RecordBatch], names: Places, columns: Columns, row: int, skip: int
) -> Iterator[Document | BadRecord]:
    """Yield the documents of some batches, the first of which starts at `row`. Rows before `skip` are left out."""
    for batch in batches:
        passed = min(max(skip - row, 0), batch.num_rows)
        row += passed
        cells = {column: batch.column(column)[passed:].to_pylist() for column, _ in set(names.values())}
        found = (
            [look_up(cell, path) for cell in cells[name]] if path else cells[name] for name, path in names.values()
        )
        for values in zip(*found, strict=True):
            row += 1
            yield columns.document(dict(zip(names, values, strict=True)), row)
