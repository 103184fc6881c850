"""Writing and reading the Parquet file of one shard. Its footer is the only record that it is complete."""

import contextlib
import io
import json
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

from ..settings.splits import TRAIN
from ..storage.store import Guard, Store
from ..vector_columns import VectorColumn, list_vector_columns
from .checksums import ChecksumSink, compute_crc, find_stretch, format_crc, is_footer_intact, join_stretches
from .migrate import upgrade_footer
from .records import FORMAT_VERSION, Footer, ShardEntry
from .vector_pages import VectorFileWriter, find_pages, read_vectors
from .vectors import vector_column

_FOOTER_KEY = "wordtable"
_LEAST_ROWS, _MOST_ROWS = 16_000, 32_000  # in a row group
GROUP_BYTES = 24 << 20  # enough for a row group even with fewer rows
_TAIL_BYTES = 1 << 16  # holds the footer of all but very large shards
_WRONG_CHECKSUM = "its checksum is wrong"
_NOT_WHOLE = "it is not a whole Parquet file from wordtable"


class BadShard(Exception):
    """The file is not a whole and sound shard."""


def shard_name(number: int, total: int, generation: int = 0, split: str = TRAIN) -> str:
    width = max(5, len(str(total)))  # one width for all, so that name order is corpus order
    update = f"u{generation:05}-" if generation else ""
    return f"{split}-{update}{number:0{width}}-of-{total:0{width}}.parquet"


def rewritten_name(name: str, generation: int) -> str:
    """Name the version of a shard that an update has taken rows from. It sorts where the old one did."""
    return f"{name.partition('.')[0]}.u{generation:05}.parquet"


def write_shard(
    store: Store,
    name: str,
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    facts: Callable[[], dict[str, Any]],
    guard: Guard | None = None,
    group_bytes: int = GROUP_BYTES,
) -> None:
    """Write a shard, or raise FileExistsError if another worker was first. `facts` is called after the last table.

    A `group_bytes` below the default divides larger tables, for a file that will be read in small parts.
    """
    with store.writing(name, replace=False, guard=guard) as file:
        sink = ChecksumSink(file)
        writer = VectorFileWriter(sink, schema)
        for table in join_tables(tables, group_bytes):
            for group in _divide(table, group_bytes):
                writer.write_row_group(group)
        # A file cannot hold its own checksum, but it can hold the checksum so far.
        checksums = {"crc32": sink.crc, "crc32_bytes": sink.size, "crc32_marks": list(sink.marks.items())}
        footer = {"format_version": FORMAT_VERSION, **facts(), **checksums}
        writer.finish({_FOOTER_KEY: json.dumps(footer)})


class ShardFile:
    """An open shard. Its footer and its rows come from the same file, whatever takes the name meanwhile.

    Whatever is read is checked first, and damage raises BadShard.
    """

    def __init__(self, file: IO[bytes], is_remote: bool = False) -> None:
        self._file = file
        self._is_remote = is_remote
        self._is_all_checked = False
        # Bytes are fetched first and parsed after, so that a failure of the storage is never taken for a bad shard.
        size = file.seek(0, os.SEEK_END)
        tail = _read_tail(file, size)
        try:
            self.metadata = pq.read_metadata(pa.BufferReader(tail))
            self.facts = upgrade_footer(json.loads((self.metadata.metadata or {})[_FOOTER_KEY.encode()]))
            end = tail[self.facts["crc32_bytes"] - (size - len(tail)) :]
            self._marks: dict[int, int] = dict(self.facts["crc32_marks"])
            if self._marks and not is_footer_intact(end):
                raise BadShard("its footer's checksum is wrong")
            self.schema: pa.Schema = self.metadata.schema.to_arrow_schema().remove_metadata()
            self._paths = [self.metadata.schema.column(place).path for place in range(self.metadata.num_columns)]
            crc = crc32(end, self.facts["crc32"])
            bounds = self.list_bounds("doc_index")
            doc_range = [min(bounds)[0], max(last for _, last in bounds)] if bounds else None
            found = {
                "rows": self.metadata.num_rows,
                "bytes": size,
                "checksum": format_crc(crc),
                "doc_range": doc_range,
            }
            self.footer = Footer.from_json(self.facts | found)
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):  # the last three are from damaged JSON
            raise BadShard(_NOT_WHOLE) from None

    def list_bounds(self, column: str) -> list[tuple[int, int]]:
        """List the least and the greatest value of an integer column in each row group. Empty if it has none."""
        if column not in self._paths or not pa.types.is_integer(self.schema.field(column).type):
            return []
        groups = (self.metadata.row_group(number) for number in range(self.metadata.num_row_groups))
        statistics = [group.column(self._paths.index(column)).statistics for group in groups]
        if any(found is None for found in statistics):
            raise BadShard(_NOT_WHOLE)
        return [(found.min, found.max) for found in statistics]

    def read_groups(
        self, columns: Sequence[str] | None = None, groups: Iterable[int] | None = None
    ) -> Generator[pa.Table]:
        """Yield one row group at a time."""
        names = list(self.schema.names if columns is None else columns)
        vector_columns = {column.name: column for column in list_vector_columns(self.schema) if column.name in names}
        others = [name for name in names if name not in vector_columns]
        parquet = pq.ParquetFile(self._file, metadata=self.metadata, pre_buffer=self._is_remote)
        for number in range(self.metadata.num_row_groups) if groups is None else groups:
            self._check_columns(number, others)
            is_large = self.metadata.row_group(number).num_rows >= _LEAST_ROWS // 2
            table = parquet.read_row_group(number, others, use_threads=is_large).replace_schema_metadata()
            arrays = dict(zip(table.column_names, table.columns, strict=True))
            for name, column in vector_columns.items():
                vectors = np.empty((self.metadata.row_group(number).num_rows, column.dim), column.dtype)
                self.read_vectors(number, name, vectors)
                arrays[name] = vector_column(vectors)
            schema = pa.schema([self.schema.field(name) for name in names])
            yield pa.table([arrays[name] for name in names], schema=schema) if names else table

    def read_vectors(self, number: int, name: str, out: np.ndarray) -> None:
        """Read one column's vectors in one row group, as they are stored, into `out`."""
        if not self._marks:
            self.check_all()
        if not self.footer.has_plain_vectors:
            column = pq.ParquetFile(self._file, metadata=self.metadata).read_row_group(number, [name])[name]
            out[:] = column.combine_chunks().flatten().to_numpy().reshape(out.shape)
            return
        chunk = self.metadata.row_group(number).column(self._paths.index(f"{name}.list.element"))
        stretch = find_stretch(chunk)
        self._file.seek(stretch.start)
        pages = io.BytesIO(self._file.read(len(stretch))) if self._is_remote else self._file  # one request for all
        try:
            crc = read_vectors(pages, chunk, out, self._marks.get(stretch.start, 0))
        except pa.ArrowInvalid as error:
            raise BadShard(str(error)) from None
        if self._marks:
            self._require_crc(stretch, crc)

    def list_vector_pages(self, number: int, column: VectorColumn) -> list[tuple[int, int]]:
        """Check one row group's plain vectors. List for each page where its values start in the file, and its rows."""
        self._check_columns(number, [column.name])
        chunk = self.metadata.row_group(number).column(self._paths.index(f"{column.name}.list.element"))
        return list(find_pages(self._file, chunk, column))

    def stat(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def rewind(self) -> IO[bytes]:
        """Return the file itself, at its start."""
        self._file.seek(0)
        return self._file

    def check_all(self) -> None:
        """Check the whole file, once. Formats 1 and 2 allow no other check."""
        if not self._is_all_checked:
            if format_crc(compute_crc(self._file, range(self.footer.bytes))) != self.footer.checksum:
                raise BadShard(_WRONG_CHECKSUM)
            self._is_all_checked = True

    def _check_columns(self, number: int, names: Sequence[str]) -> None:
        if not self._marks:
            self.check_all()
            return
        for stretch in join_stretches(map(find_stretch, self._list_chunks(number, names))):
            self._require_crc(stretch, compute_crc(self._file, stretch, self._marks[stretch.start]))

    def _require_crc(self, stretch: range, crc: int) -> None:
        if crc != self._marks[stretch.stop]:
            raise BadShard(_WRONG_CHECKSUM)

    def _list_chunks(self, number: int, names: Sequence[str]) -> list[pq.ColumnChunkMetaData]:
        """List the chunks that pyarrow reads for some columns. To it, `a` also means `a.b`."""
        group = self.metadata.row_group(number)
        prefixes = tuple(f"{name}." for name in names)
        return [group.column(place) for place, path in enumerate(self._paths) if f"{path}.".startswith(prefixes)]


@contextlib.contextmanager
def open_shard(store: Store, name: str, entry: ShardEntry | None = None) -> Iterator[ShardFile]:
    """Open a shard, which must be the file that a manifest's `entry` describes."""
    with store.reading(name) as file:
        shard = ShardFile(file, is_remote=not store.local)
        if entry and entry.checksum and (shard.footer.checksum, shard.footer.rows) != (entry.checksum, entry.rows):
            raise BadShard("it is not the file that the manifest lists")
        yield shard


def read_footer(store: Store, name: str) -> Footer:
    with open_shard(store, name) as shard:
        return shard.footer


def _read_tail(file: IO[bytes], size: int) -> bytes:
    """Read the end of a file: Parquet's metadata, and what precedes it."""
    file.seek(max(size - _TAIL_BYTES, 0))
    tail = file.read()
    needed = int.from_bytes(tail[-8:-4], "little") + _TAIL_BYTES // 2
    if tail.endswith(b"PAR1") and len(tail) < min(needed, size):
        file.seek(max(size - needed, 0))
        tail = file.read()
    return tail


def join_tables(tables: Iterable[pa.Table], group_bytes: int = GROUP_BYTES) -> Iterator[pa.Table]:
    """Join small tables until each is large enough for a row group."""
    held: list[pa.Table] = []
    rows = 0
    size = 0
    for table in filter(len, tables):
        held.append(table)
        rows += len(table)
        size += table.nbytes
        if rows >= _LEAST_ROWS or size >= group_bytes:
            yield pa.concat_tables(held)
            held = []
            rows = 0
            size = 0
    if held:
        yield pa.concat_tables(held)


def _divide(table: pa.Table, group_bytes: int) -> Iterator[pa.Table]:
    """Divide a table that is too large for a row group."""
    groups = math.ceil(len(table) / _MOST_ROWS)
    if group_bytes < GROUP_BYTES:
        groups = max(groups, table.nbytes // group_bytes)
    step = math.ceil(len(table) / groups)
    for start in range(0, len(table), step):
        yield table.slice(start, step)
