"""Formats with a schema: Parquet, and the Arrow files of `Dataset.save_to_disk`."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import Columns, look_up
from ..documents import BadRecord, Document, Record
from ..library_errors import iterate_library, library_call
from .input_file import InputFile

Places = dict[str, tuple[str, str]]  # for each wanted name: its column, and the dotted path inside that

_BATCH_ROWS = 256
_BATCH_BYTES = 1 << 23  # fewer rows where each is a book


def read_parquet(file: InputFile, columns: Columns) -> Iterator[Record]:
    stream = file.open_bytes()
    with library_call():
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        schema = parquet.schema_arrow
    names = match_schema(schema, file.name, columns)
    first_group, first_row = _find_row_group(parquet.metadata, file.start.line)
    numbers = list(range(first_group, parquet.num_row_groups))
    if not numbers:
        return
    groups = [parquet.metadata.row_group(number) for number in numbers]
    row_bytes = max(group.total_byte_size // max(group.num_rows, 1) for group in groups)
    batch_rows = min(_BATCH_BYTES // (row_bytes + 1) + 1, _BATCH_ROWS)
    wanted = sorted({column for column, _ in names.values()})
    with library_call():
        batches = parquet.iter_batches(batch_rows, numbers, wanted, use_threads=False)
    yield from documents(batches, names, columns, first_row, file.start.line)


def _find_row_group(metadata: pq.FileMetaData, row: int) -> tuple[int, int]:
    """Return the number of the row group that holds a row, and that group's first row."""
    first_row = 0
    for number in range(metadata.num_row_groups):
        end = first_row + metadata.row_group(number).num_rows
        if row < end:
            return number, first_row
        first_row = end
    return metadata.num_row_groups, first_row


def read_saved(file: InputFile, columns: Columns) -> Iterator[Record]:
    stream = file.open_bytes()
    with library_call():
        batches = pa.ipc.open_stream(stream)
    yield from documents(batches, match_schema(batches.schema, file.name, columns), columns, 0, file.start.line)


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
    for batch in iterate_library(batches):
        passed = min(max(skip - row, 0), batch.num_rows)
        row += passed
        with library_call():  # text that is not UTF-8, or a date that Python cannot hold
            cells = {column: batch.column(column)[passed:].to_pylist() for column, _ in set(names.values())}
        found = (
            [look_up(cell, path) for cell in cells[name]] if path else cells[name] for name, path in names.values()
        )
        for values in zip(*found, strict=True):
            row += 1
            yield columns.document(dict(zip(names, values, strict=True)), row)
