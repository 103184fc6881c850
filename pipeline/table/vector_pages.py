"""Parquet files whose vectors are written and read at the pace of the disk.

General writers spend most of their time working out nesting levels for each number of a list. For vectors of one
length without nulls those levels are constant, so a page is a short header and then the array's own bytes. pyarrow
encodes every other column and the schema, and this module splices the vectors in. The numbers below are the field ids
and enumerations of parquet.thrift.
"""

import io
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..vector_columns import list_vector_columns
from . import thrift
from .thrift import BINARY, I32, I64, LIST, STRUCT, Struct, varint

_MAGIC = b"PAR1"
_PAGE_BYTES = 512 << 10  # stays in the cache between the checksum and the write
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_PHYSICAL_TYPES = {"int8": 1, "float32": 4, "float64": 5, "float16": 7}
# Parquet's narrowest integer has 32 bits. With this dictionary, an int8's own byte is its index.
_INT8_DICTIONARY = np.arange(256, dtype=np.uint8).view(np.int8).astype("<i4").tobytes()


class VectorFileWriter:
    """Writes row groups to a sink, which must count the bytes that it has taken in `size`."""

    def __init__(self, sink: Any, schema: pa.Schema) -> None:
        self._sink, self._schema = sink, schema
        self._vector_names = [column.name for column in list_vector_columns(schema)]
        self._groups: list[Struct] = []
        sink.write(_MAGIC)

    def write_row_group(self, table: pa.Table) -> None:
        """Write rows in the schema's types. A text column may come dictionary-encoded."""
        others = table.drop_columns(self._vector_names)
        flat = [field.name for field in others.schema if not pa.types.is_nested(field.type)]
        start = self._sink.size
        body, footer = _write_with_pyarrow(others.unify_dictionaries(), use_dictionary=flat, write_statistics=flat)
        self._sink.write(body)
        chunks = footer[4][1][1][0][1][1][1]  # the columns of the one row group
        for chunk in chunks:
            chunk[2], facts = (I64, 0), chunk[3][1]
            facts |= {field: (I64, facts[field][1] + start - len(_MAGIC)) for field in (9, 11) if field in facts}
        for name in self._vector_names:
            before = {one.encode() for one in self._schema.names[: self._schema.get_field_index(name)]}
            place = sum(chunk[3][1][3][1][1][0] in before for chunk in chunks)
            chunks.insert(place, self._write_vectors(name, table[name]))
        size = sum(chunk[3][1][6][1] for chunk in chunks)
        numbers = {2: size, 3: len(table), 5: start, 6: self._sink.size - start}
        self._groups.append({1: (LIST, (STRUCT, chunks))} | {field: (I64, one) for field, one in numbers.items()})

    def finish(self, metadata: dict[str, str]) -> None:
        footer = dict(_make_empty_footer(self._schema.serialize().to_pybytes()))
        footer[5] = (LIST, (STRUCT, list(footer[5][1][1])))
        footer[3], footer[4] = (I64, sum(group[3][1] for group in self._groups)), (LIST, (STRUCT, self._groups))
        footer[5][1][1].extend(
            {1: (BINARY, key.encode()), 2: (BINARY, text.encode())} for key, text in metadata.items()
        )
        encoded = thrift.encode(footer)
        self._sink.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)

    def _write_vectors(self, name: str, column: pa.ChunkedArray) -> Struct:
        sink, dim, dtype = self._sink, column.type.list_size, np.dtype(column.type.value_type.to_pandas_dtype())
        start, is_int8 = sink.size, dtype == np.int8
        if is_int8:
            size = (I32, len(_INT8_DICTIONARY))
            header = {1: (I32, 2), 2: size, 3: size, 7: (STRUCT, {1: (I32, 256), 2: (I32, _PLAIN)})}
            sink.write(thrift.encode(header) + _INT8_DICTIONARY)
        first_page, step = sink.size, max(_PAGE_BYTES // (dim * dtype.itemsize), 1) * dim
        for chunk in column.chunks:
            values = chunk.flatten().to_numpy()
            for page in (values[at : at + step] for at in range(0, len(values), step)):
                sink.write(_page_head(len(page) // dim, dim, dtype.itemsize))
                sink.write(page.view(np.uint8).data)
                sink.write(bytes(-len(page) % 8 if is_int8 else 0))
        facts: Struct = {
            1: (I32, _PHYSICAL_TYPES[dtype.name]),
            2: (LIST, (I32, [_PLAIN, _RLE, _RLE_DICTIONARY] if is_int8 else [_PLAIN, _RLE])),
            3: (LIST, (BINARY, [name.encode(), b"list", b"element"])),
            4: (I32, 0),  # not compressed
            5: (I64, len(column) * dim),
            6: (I64, sink.size - start),
            7: (I64, sink.size - start),
            9: (I64, first_page),
        }
        return {2: (I64, 0), 3: (STRUCT, facts | {11: (I64, start)} if is_int8 else facts)}


@lru_cache(64)
def _page_head(rows: int, dim: int, itemsize: int) -> bytes:
    """Encode all of a data page that precedes its values."""
    count = rows * dim
    repetition = (b"\2\0" + (varint(dim - 1 << 1) + b"\1" if dim > 1 else b"")) * rows  # a 0, then 1s, for each row
    definition = varint(count << 1) + b"\3"  # every value is there
    head = b"".join(len(levels).to_bytes(4, "little") + levels for levels in (repetition, definition))
    size, encoding = count * itemsize, _PLAIN
    if itemsize == 1:  # one bit-packed run of 8-bit indices, in groups of eight
        size, encoding = count + -count % 8, _RLE_DICTIONARY
        head += b"\x08" + varint(size // 8 << 1 | 1)
    page = {1: (I32, count), 2: (I32, encoding), 3: (I32, _RLE), 4: (I32, _RLE)}
    total = (I32, len(head) + size)
    return thrift.encode({1: (I32, 0), 2: total, 3: total, 5: (STRUCT, page)}) + head


@lru_cache(8)
def _make_empty_footer(schema: bytes) -> Struct:
    return _write_with_pyarrow(pa.ipc.read_schema(pa.py_buffer(schema)).empty_table())[1]


def _write_with_pyarrow(table: pa.Table, **options: Any) -> tuple[memoryview, Struct]:
    """Write a table as one row group in memory. Return its pages, and its decoded footer."""
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, row_group_size=max(len(table), 1), write_page_index=False, **options)
    content = memoryview(buffer.getvalue()).cast("B")
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    return content[len(_MAGIC) : start], thrift.decode(io.BytesIO(content[start:-8]))


def read_vectors(file: IO[bytes], group: pq.RowGroupMetaData, name: str, out: np.ndarray) -> None:
    """Read a row group's vectors, as VectorFileWriter wrote them, straight into `out`, [rows, dim]."""
    chunk = next(chunk for chunk in _list_chunks(group) if chunk.path_in_schema == f"{name}.list.element")
    file.seek(chunk.data_page_offset)
    if not isinstance(file, io.BufferedReader):  # remote: one request for all the pages
        file = io.BytesIO(file.read(chunk.total_compressed_size))
    target, dim = out.reshape(-1).view(np.uint8).data, out.shape[1]
    while target:
        start = file.tell()
        try:
            count = thrift.decode(file)[5][1][1][1]
            head = _page_head(count // dim, dim, out.itemsize) if 0 < count * out.itemsize <= len(target) else None
        except (LookupError, TypeError, RecursionError, OverflowError):
            head = None
        file.seek(start)
        if not head or file.read(len(head)) != head:
            raise pa.ArrowInvalid("a page of vectors is damaged")
        if file.readinto(target[: count * out.itemsize]) != count * out.itemsize:
            raise pa.ArrowInvalid("a page of vectors is cut off")
        file.read(-count % 8 if out.itemsize == 1 else 0)
        target = target[count * out.itemsize :]


def _list_chunks(group: pq.RowGroupMetaData) -> Iterator[Any]:
    return (group.column(number) for number in range(group.num_columns))
