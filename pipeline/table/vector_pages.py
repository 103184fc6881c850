"""Parquet files whose vectors are written and read at the pace of the disk.

General writers spend most of their time working out nesting levels for each number of a list. For vectors of one
length without nulls those levels are constant, so a page is a short header and then the array's own bytes. pyarrow
encodes every other column and the schema, and this module splices the vectors in.
"""

import io
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

from ..vector_columns import VectorColumn, list_vector_columns
from . import thrift
from .checksums import ChecksumSink, find_stretch, seal_footer
from .parquet_fields import (
    PHYSICAL_TYPES,
    UNCOMPRESSED,
    ColumnChunk,
    ColumnMetaData,
    DataPageHeader,
    DictionaryPageHeader,
    Encoding,
    FileMetaData,
    KeyValue,
    PageHeader,
    PageType,
    RowGroup,
)
from .thrift import Struct, encode_varint, make_struct

_MAGIC = b"PAR1"
_DAMAGED = "a page of vectors is damaged"
_PAGE_BYTES = 512 << 10  # stays in the cache between the checksum and the write
# Parquet's narrowest integer has 32 bits. With this dictionary, an int8's own byte is its index.
_INT8_DICTIONARY = np.arange(256, dtype=np.uint8).view(np.int8).astype("<i4").tobytes()


class VectorFileWriter:
    """Writes row groups to a sink, and marks the edges of each column chunk there."""

    def __init__(self, sink: ChecksumSink, schema: pa.Schema) -> None:
        self._sink = sink
        self._schema = schema
        self._vector_names = [column.name for column in list_vector_columns(schema)]
        self._groups: list[Struct] = []
        sink.write(_MAGIC)
        sink.mark()

    def write_row_group(self, table: pa.Table) -> None:
        """Write rows in the schema's types. A text column may come dictionary-encoded."""
        others = table.drop_columns(self._vector_names)
        start = self._sink.size
        chunks = self._write_others(others)
        for name in self._vector_names:
            chunks.append(self._write_vectors(name, table[name]))
        chunks.sort(key=self._find_place)
        sizes = [ColumnMetaData.total_uncompressed_size.get(ColumnChunk.meta_data.get(chunk)) for chunk in chunks]
        group = {
            RowGroup.columns: chunks,
            RowGroup.total_byte_size: sum(sizes),
            RowGroup.num_rows: len(table),
            RowGroup.file_offset: start,
            RowGroup.total_compressed_size: self._sink.size - start,
        }
        self._groups.append(make_struct(group))

    def finish(self, metadata: dict[str, str]) -> None:
        """Write the footer, with this metadata beside the schema's own."""
        footer = dict(_make_empty_footer(self._schema.serialize().to_pybytes()))
        added = [
            make_struct({KeyValue.key: key.encode(), KeyValue.value: text.encode()}) for key, text in metadata.items()
        ]
        FileMetaData.key_value_metadata.set(footer, FileMetaData.key_value_metadata.get(footer) + added)
        FileMetaData.num_rows.set(footer, sum(map(RowGroup.num_rows.get, self._groups)))
        FileMetaData.row_groups.set(footer, self._groups)
        encoded = thrift.encode(footer)
        self._sink.write(seal_footer(encoded + len(encoded).to_bytes(4, "little") + _MAGIC))

    def _find_place(self, chunk: Struct) -> int:
        """Find a column chunk's place in the schema. A nested column has several chunks."""
        path = ColumnMetaData.path_in_schema.get(ColumnChunk.meta_data.get(chunk))
        return int(self._schema.get_field_index(path[0].decode()))

    def _write_others(self, table: pa.Table) -> list[Struct]:
        """Write pyarrow's pages for the columns that are not vectors, and return their column chunks."""
        flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        pages, footer = _write_with_pyarrow(table.unify_dictionaries(), use_dictionary=flat, write_statistics=flat)
        start = self._sink.size
        shift = start - len(_MAGIC)  # from pyarrow's file to this one
        (group,) = FileMetaData.row_groups.get(footer)
        chunks: list[Struct] = RowGroup.columns.get(group)
        for chunk in chunks:
            ColumnChunk.file_offset.set(chunk, 0)
            metadata = ColumnChunk.meta_data.get(chunk)
            for offset in (ColumnMetaData.data_page_offset, ColumnMetaData.dictionary_page_offset):
                if offset.id in metadata:
                    offset.set(metadata, offset.get(metadata) + shift)
            written = self._sink.size - start
            self._sink.write(pages[written : written + ColumnMetaData.total_compressed_size.get(metadata)])
            self._sink.mark()
        return chunks

    def _write_vectors(self, name: str, column: pa.ChunkedArray) -> Struct:
        """Write the pages of a vector column, and return its column chunk."""
        sink = self._sink
        dim = column.type.list_size
        dtype = np.dtype(column.type.value_type.to_pandas_dtype())
        start = sink.size
        if dtype == np.int8:
            sink.write(_encode_int8_dictionary())
        first_page = sink.size
        step = max(_PAGE_BYTES // (dim * dtype.itemsize), 1) * dim
        for chunk in column.chunks:
            values = chunk.flatten().to_numpy()
            for at in range(0, len(values), step):
                page = values[at : at + step]
                sink.write(_encode_page_head(len(page) // dim, dim, dtype.itemsize))
                sink.write(page.view(np.uint8).data)
                sink.write(bytes(_count_padding(len(page), dtype.itemsize)))
        sink.mark()
        metadata = {
            ColumnMetaData.type: PHYSICAL_TYPES[dtype.name],
            ColumnMetaData.encodings: [Encoding.PLAIN, Encoding.RLE],
            ColumnMetaData.path_in_schema: [name.encode(), b"list", b"element"],
            ColumnMetaData.codec: UNCOMPRESSED,
            ColumnMetaData.num_values: len(column) * dim,
            ColumnMetaData.total_uncompressed_size: sink.size - start,
            ColumnMetaData.total_compressed_size: sink.size - start,
            ColumnMetaData.data_page_offset: first_page,
        }
        if dtype == np.int8:
            metadata[ColumnMetaData.encodings] = [Encoding.PLAIN, Encoding.RLE, Encoding.RLE_DICTIONARY]
            metadata[ColumnMetaData.dictionary_page_offset] = start
        return make_struct({ColumnChunk.file_offset: 0, ColumnChunk.meta_data: make_struct(metadata)})


def _encode_int8_dictionary() -> bytes:
    dictionary = {DictionaryPageHeader.num_values: 256, DictionaryPageHeader.encoding: Encoding.PLAIN}
    header = {
        PageHeader.type: PageType.DICTIONARY_PAGE,
        PageHeader.uncompressed_page_size: len(_INT8_DICTIONARY),
        PageHeader.compressed_page_size: len(_INT8_DICTIONARY),
        PageHeader.dictionary_page_header: make_struct(dictionary),
    }
    return thrift.encode(make_struct(header)) + _INT8_DICTIONARY


def _count_padding(values: int, itemsize: int) -> int:
    """Count the bytes that follow a page's values. The indices of int8 come in groups of eight."""
    return -values % 8 if itemsize == 1 else 0


@lru_cache(64)
def _encode_page_head(rows: int, dim: int, itemsize: int) -> bytes:
    """Encode all of a data page that precedes its values."""
    count = rows * dim
    ones = encode_varint(dim - 1 << 1) + b"\1" if dim > 1 else b""
    repetition = (b"\2\0" + ones) * rows  # a 0, then 1s, for each row
    definition = encode_varint(count << 1) + b"\3"  # every value is there
    head = b"".join(len(levels).to_bytes(4, "little") + levels for levels in (repetition, definition))
    size = count * itemsize + _count_padding(count, itemsize)
    if itemsize == 1:  # one bit-packed run of 8-bit indices
        head += b"\x08" + encode_varint(size // 8 << 1 | 1)
    page = {
        DataPageHeader.num_values: count,
        DataPageHeader.encoding: Encoding.RLE_DICTIONARY if itemsize == 1 else Encoding.PLAIN,
        DataPageHeader.definition_level_encoding: Encoding.RLE,
        DataPageHeader.repetition_level_encoding: Encoding.RLE,
    }
    header = {
        PageHeader.type: PageType.DATA_PAGE,
        PageHeader.uncompressed_page_size: len(head) + size,
        PageHeader.compressed_page_size: len(head) + size,
        PageHeader.data_page_header: make_struct(page),
    }
    return thrift.encode(make_struct(header)) + head


@lru_cache(8)
def _make_empty_footer(schema: bytes) -> Struct:
    _, footer = _write_with_pyarrow(pa.ipc.read_schema(pa.py_buffer(schema)).empty_table())
    return footer


def _write_with_pyarrow(table: pa.Table, **options: Any) -> tuple[memoryview, Struct]:
    """Write a table as one row group in memory. Return its pages, and its decoded footer."""
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, row_group_size=max(len(table), 1), write_page_index=False, **options)
    content = memoryview(buffer.getvalue()).cast("B")
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    return content[len(_MAGIC) : start], thrift.decode(io.BytesIO(content[start:-8]))


def read_vectors(file: IO[bytes], chunk: pq.ColumnChunkMetaData, out: np.ndarray, crc: int) -> int:
    """Read a chunk of vectors, as VectorFileWriter wrote them, straight into `out`, [rows, dim].

    The file stands at the chunk's start. Return `crc`, carried on over the chunk's bytes.
    """
    crc = crc32(file.read(chunk.data_page_offset - find_stretch(chunk).start), crc)
    target = out.reshape(-1).view(np.uint8).data
    dim = out.shape[1]
    while target:
        count = _peek_value_count(file)
        size = count * out.itemsize
        if not 0 < size <= len(target):
            raise pa.ArrowInvalid(_DAMAGED)
        head = _encode_page_head(count // dim, dim, out.itemsize)
        if file.read(len(head)) != head:
            raise pa.ArrowInvalid(_DAMAGED)
        if cast(io.BufferedIOBase, file).readinto(target[:size]) != size:
            raise pa.ArrowInvalid("a page of vectors is cut off")
        for content in (head, target[:size], file.read(_count_padding(count, out.itemsize))):
            crc = crc32(content, crc)
        target = target[size:]
    return crc


def find_pages(file: IO[bytes], chunk: pq.ColumnChunkMetaData, column: VectorColumn) -> Iterator[tuple[int, int]]:
    """Yield for each page of a sound chunk of vectors the place of its values in the file, and its rows."""
    itemsize = np.dtype(column.dtype).itemsize
    place = chunk.data_page_offset
    while place < find_stretch(chunk).stop:
        file.seek(place)
        count = _peek_value_count(file)
        place += len(_encode_page_head(count // column.dim, column.dim, itemsize))
        yield place, count // column.dim
        place += count * itemsize + _count_padding(count, itemsize)


def _peek_value_count(file: IO[bytes]) -> int:
    """Read how many values the next page says that it has, and go back to its start."""
    start = file.tell()
    try:
        count = DataPageHeader.num_values.get(PageHeader.data_page_header.get(thrift.decode(file)))
    except (LookupError, TypeError, ValueError, RecursionError, OverflowError):  # other bytes decode to anything
        raise pa.ArrowInvalid(_DAMAGED) from None
    if not isinstance(count, int):
        raise pa.ArrowInvalid(_DAMAGED)
    file.seek(start)
    return count
