"""Writing and reading the Parquet file of one shard. Its footer is the only record that it is complete."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

from ..storage.store import Guard, Store
from ..vector_columns import list_vector_columns
from .migrate import upgrade_footer
from .records import FORMAT_VERSION, Footer
from .vector_pages import VectorFileWriter, read_vectors
from .vectors import vector_column

_FOOTER_KEY = "wordtable"
_LEAST_ROWS, _MOST_ROWS = 16_000, 32_000  # in a row group
_GROUP_BYTES = 24 << 20  # enough for a row group even with fewer rows
_TAIL_BYTES = 1 << 16  # holds the footer of all but very large shards
_NOT_WHOLE = "it is not a whole Parquet file from wordtable"


class BadShard(Exception):
    """The file is not a whole shard."""


def shard_name(number: int, total: int, generation: int = 0) -> str:
    width = max(5, len(str(total)))  # one width for all, so that name order is corpus order
    update = f"u{generation:05}-" if generation else ""
    return f"train-{update}{number:0{width}}-of-{total:0{width}}.parquet"


def rewritten_name(name: str, generation: int) -> str:
    """Name the version of a shard that an update has taken rows from. It sorts where the old one did."""
    return f"{name.partition('.')[0]}.u{generation:05}.parquet"


class _Checksummed:
    """Takes the CRC-32 of what passes through, which spares reading the file again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.crc = 0
        self.size = 0

    def write(self, data: Any) -> None:
        self.crc = crc32(data, self.crc)
        self._file.write(data)
        self.size += len(data)


def write_shard(
    store: Store,
    name: str,
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    facts: Callable[[], dict[str, Any]],
    guard: Guard | None = None,
    group_bytes: int = _GROUP_BYTES,
) -> None:
    """Write a shard, or raise FileExistsError if another worker was first. `facts` is called after the last table.

    A `group_bytes` below the default divides larger tables, for a file that will be read in small parts.
    """
    with store.writing(name, replace=False, guard=guard) as file:
        sink = _Checksummed(file)
        writer = VectorFileWriter(sink, schema)
        for group in _make_row_groups(tables, group_bytes):
            writer.write_row_group(group)
        # A file cannot hold its own checksum, but it can hold the checksum so far.
        footer = {"format_version": FORMAT_VERSION, **facts(), "crc32": sink.crc, "crc32_bytes": sink.size}
        writer.finish({_FOOTER_KEY: json.dumps(footer)})


class ShardFile:
    """An open shard. Its footer and its rows come from the same file, whatever takes the name meanwhile."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        # Bytes are fetched first and parsed after, so that a failure of the storage is never taken for a bad shard.
        size = file.seek(0, os.SEEK_END)
        tail = _read_tail(file, size)
        try:
            self.metadata = pq.read_metadata(pa.BufferReader(tail))
            self.schema: pa.Schema = self.metadata.schema.to_arrow_schema().remove_metadata()
            self.facts = json.loads((self.metadata.metadata or {})[_FOOTER_KEY.encode()])
            crc = crc32(tail[self.facts["crc32_bytes"] - (size - len(tail)) :], self.facts["crc32"])
            bounds = self.list_bounds("doc_index")
            doc_range = [min(bounds)[0], max(last for _, last in bounds)] if bounds else None
            found = {
                "rows": self.metadata.num_rows,
                "bytes": size,
                "checksum": _format_crc(crc),
                "doc_range": doc_range,
            }
            self.footer = Footer.from_json(upgrade_footer(self.facts) | found)
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):  # the last three are from damaged JSON
            raise BadShard(_NOT_WHOLE) from None

    def list_bounds(self, column: str) -> list[tuple[int, int]]:
        """List the least and the greatest value of an integer column in each row group. Empty if it has none."""
        leaves = [self.metadata.schema.column(number).path for number in range(self.metadata.num_columns)]
        if column not in leaves or not pa.types.is_integer(self.schema.field(column).type):
            return []
        groups = (self.metadata.row_group(number) for number in range(self.metadata.num_row_groups))
        statistics = [group.column(leaves.index(column)).statistics for group in groups]
        if any(found is None for found in statistics):
            raise BadShard(_NOT_WHOLE)
        return [(found.min, found.max) for found in statistics]

    def read_groups(
        self, columns: Sequence[str] | None = None, groups: Iterable[int] | None = None
    ) -> Iterator[pa.Table]:
        """Yield one row group at a time."""
        names = list(self.schema.names if columns is None else columns)
        vector_columns = {column.name: column for column in list_vector_columns(self.schema) if column.name in names}
        others = [name for name in names if name not in vector_columns]
        parquet = pq.ParquetFile(self._file, metadata=self.metadata)
        for number in range(self.metadata.num_row_groups) if groups is None else groups:
            table = parquet.read_row_group(number, others).replace_schema_metadata()
            arrays = dict(zip(table.column_names, table.columns, strict=True))
            for name, column in vector_columns.items():
                vectors = np.empty((self.metadata.row_group(number).num_rows, column.dim), column.dtype)
                self.read_vectors(number, name, vectors)
                arrays[name] = vector_column(vectors)
            schema = pa.schema([self.schema.field(name) for name in names])
            yield pa.table([arrays[name] for name in names], schema=schema) if names else table

    def read_vectors(self, number: int, name: str, out: np.ndarray) -> None:
        """Read one column's vectors in one row group, as they are stored, into `out`."""
        if self.footer.has_plain_vectors:
            read_vectors(self._file, self.metadata.row_group(number), name, out)
        else:
            column = pq.ParquetFile(self._file, metadata=self.metadata).read_row_group(number, [name])[name]
            out[:] = column.combine_chunks().flatten().to_numpy().reshape(out.shape)


@contextlib.contextmanager
def open_shard(store: Store, name: str) -> Iterator[ShardFile]:
    with store.reading(name) as file:
        yield ShardFile(file)


def read_footer(store: Store, name: str) -> Footer:
    with open_shard(store, name) as shard:
        return shard.footer


def compute_checksum(store: Store, name: str) -> str:
    crc = 0
    with store.reading(name) as file:
        while block := file.read(1 << 24):
            crc = crc32(block, crc)
    return _format_crc(crc)


def _read_tail(file: IO[bytes], size: int) -> bytes:
    """Read the end of a file: Parquet's metadata, and what precedes it."""
    file.seek(max(size - _TAIL_BYTES, 0))
    tail = file.read()
    needed = int.from_bytes(tail[-8:-4], "little") + _TAIL_BYTES // 2
    if tail.endswith(b"PAR1") and len(tail) < min(needed, size):
        file.seek(max(size - needed, 0))
        tail = file.read()
    return tail


def _format_crc(crc: int) -> str:
    return f"crc32:{crc:08x}"


def _make_row_groups(tables: Iterable[pa.Table], group_bytes: int) -> Iterator[pa.Table]:
    """Join small tables and divide large ones, so that each result suits a row group."""
    held: list[pa.Table] = []
    rows = 0
    size = 0
    for table in filter(len, tables):
        held.append(table)
        rows += len(table)
        size += table.nbytes
        if rows >= _LEAST_ROWS or size >= group_bytes:
            yield from _divide(pa.concat_tables(held), size, group_bytes)
            held = []
            rows = 0
            size = 0
    if held:
        yield from _divide(pa.concat_tables(held), size, group_bytes)


def _divide(table: pa.Table, size: int, group_bytes: int) -> Iterator[pa.Table]:
    groups = math.ceil(len(table) / _MOST_ROWS)
    if group_bytes < _GROUP_BYTES:
        groups = max(groups, size // group_bytes)
    step = math.ceil(len(table) / groups)
    for start in range(0, len(table), step):
        yield table.slice(start, step)
