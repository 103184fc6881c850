"""Formats with a schema: Parquet, and the Arrow files of `Dataset.save_to_disk`."""

from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..columns.classes import read_declared_classes
from ..columns.lookup import look_up
from ..columns.wanted import Columns
from ..documents import Records
from ..library_errors import iterate_library, library_call
from .input_file import InputFile

_BATCH_ROWS = 256
_BATCH_BYTES = 1 << 23  # limits the batch when rows are very long
_WORST_BATCH_BYTES = 1 << 26
_SMALL_CHUNK_BYTES = 1 << 22  # below this size, we do not read a column chunk's dictionary to measure it


class Field(NamedTuple):
    """The location and type of a wanted column in an Arrow schema."""

    column: str
    path: str  # dotted, inside the column; empty for the column itself
    type: pa.DataType


def read_parquet(file: InputFile, columns: Columns) -> Iterator[Records]:
    stream = file.open_bytes()
    with library_call():
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        schema = parquet.schema_arrow
    if file.source.features:
        schema = schema.with_metadata({"huggingface": file.source.features})
    fields = match_schema(schema, file.name, columns)
    first_group, first_row = _find_row_group(parquet.metadata, file.start.line)
    wanted = sorted({field.column for field in fields.values()})
    batches = (
        batch
        for number in range(first_group, parquet.num_row_groups)
        for batch in parquet.iter_batches(_count_batch_rows(stream, parquet, number, wanted), [number], wanted, False)
    )
    yield from read_batches(batches, fields, columns, first_row, file.start.line)


def _count_batch_rows(stream: IO[bytes], parquet: pq.ParquetFile, number: int, wanted: list[str]) -> int:
    """Choose how many rows of a row group to decode at once, so that memory stays bounded.

    A dictionary-encoded column can be much larger once decoded: at worst, every row repeats the longest entry.
    """
    group = parquet.metadata.row_group(number)
    longest = 1
    for chunk in map(group.column, range(group.num_columns)):
        name = chunk.path_in_schema
        if name in wanted and chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY":
            size = chunk.total_uncompressed_size
            if size > _SMALL_CHUNK_BYTES:
                coded = pq.ParquetFile(stream, metadata=parquet.metadata, read_dictionary=[name], buffer_size=1 << 20)
                [entries] = next(coded.iter_batches(1, [number], [name], False)).columns
                if pa.types.is_dictionary(entries.type):
                    size = pc.max(pc.binary_length(entries.dictionary)).as_py() or 0
            longest += size
    row_bytes = group.total_byte_size // max(group.num_rows, 1)
    return int(min(_BATCH_BYTES // (row_bytes + 1) + 1, _WORST_BATCH_BYTES // longest + 1, _BATCH_ROWS))


def _find_row_group(metadata: pq.FileMetaData, row: int) -> tuple[int, int]:
    """Return the number of the row group that holds a row, and that group's first row."""
    first_row = 0
    for number in range(metadata.num_row_groups):
        end = first_row + metadata.row_group(number).num_rows
        if row < end:
            return number, first_row
        first_row = end
    return metadata.num_row_groups, first_row


def read_saved(file: InputFile, columns: Columns) -> Iterator[Records]:
    stream = file.open_bytes()
    with library_call():
        batches = pa.ipc.open_stream(stream)
    yield from read_batches(batches, match_schema(batches.schema, file.name, columns), columns, 0, file.start.line)


def match_schema(schema: pa.Schema, file_name: str, columns: Columns) -> dict[str, Field]:
    """Find the field of each wanted column, and store the kept columns' types and classes in `columns`."""
    nested = {
        f"{column.name}.{path}": Field(column.name, path, kind)
        for column in schema
        for path, kind in _list_nested(column.type)
    }
    by_name = nested | {column.name: Field(column.name, "", column.type) for column in schema}
    header = [*schema.names, *(name for name in nested if name not in schema.names)]
    fields = {wanted: by_name[header[place]] for wanted, place in columns.match(header, file_name).items()}
    kept = {name: fields[name] for name in columns.kept if name in fields}
    # If each item of a list is a document, a kept value from that list is one item, so its type is inferred later.
    texts = [fields[name] for name in columns.texts if name in fields]
    with_items = {text.column for text in texts if text.path and pa.types.is_list(text.type)}
    columns.types = {name: field.type for name, field in kept.items() if field.column not in with_items}
    with library_call():
        declared = {name: read_declared_classes(schema, field.column, field.path) for name, field in kept.items()}
    columns.classes = {name: names for name, names in declared.items() if names}
    return fields


def _list_nested(kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """Yield the dotted name and the type of every struct field, at any depth and also inside lists."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        for path, inner in _list_nested(kind.value_type):
            yield path, pa.list_(inner)
    elif pa.types.is_struct(kind):
        for member in kind:
            yield member.name, member.type
            for path, inner in _list_nested(member.type):
                yield f"{member.name}.{path}", inner


def read_batches(
    batches: Iterable[pa.RecordBatch], fields: dict[str, Field], columns: Columns, first_row: int, skip: int
) -> Iterator[Records]:
    """Yield a record for each row of some batches, which start at `first_row`. Rows before `skip` are left out."""
    needed = {field.column for field in fields.values()}
    row = first_row
    for batch in iterate_library(batches):
        skipped = min(max(skip - row, 0), batch.num_rows)
        row += skipped
        with library_call():  # text that is not UTF-8, or a date that Python cannot hold
            cells = {column: batch.column(column)[skipped:].to_pylist() for column in needed}
        wanted = [_follow_path(cells[field.column], field.path) for field in fields.values()]
        for values in zip(*wanted, strict=True):
            row += 1
            yield columns.make_document(dict(zip(fields, values, strict=True)), row)


def _follow_path(cells: list[Any], path: str) -> list[Any]:
    return [look_up(cell, path) for cell in cells] if path else cells
