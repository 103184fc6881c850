"""One Parquet file for each shard. Its footer is the only record that it is complete."""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from .store import Store

FORMAT_VERSION = 1
DATA = "data"
SHARD_NAME = re.compile(r"train-\d{5,}-of-\d{5,}\.parquet")

_FOOTER_KEY = "wordtable"
_LEAST_ROWS, _MOST_ROWS = 16_000, 32_000  # in a row group
_GROUP_BYTES = 24 << 20  # enough for a row group even with fewer rows
_TAIL_BYTES = 1 << 16  # holds the footer of all but very large shards
_PAGES = {"data_page_size": 256 << 10, "write_batch_size": 65_536}  # a page that stays in the cache is written faster


class BadShard(Exception):
    """The file is not a whole shard."""


def shard_name(number: int, total: int) -> str:
    width = max(5, len(str(total)))  # one width for all, so that name order is corpus order
    return f"train-{number:0{width}}-of-{total:0{width}}.parquet"


class _Checksummed:
    """Takes the CRC-32 of what passes through, which spares reading the file again."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.crc = self.size = 0

    def write(self, data: Any) -> None:
        self._file.write(data)
        self.crc = zlib.crc32(data, self.crc)
        self.size += len(data)


def write_shard(
    store: Store, name: str, schema: pa.Schema, tables: Iterable[pa.Table], facts: Callable[[], dict[str, Any]]
) -> None:
    """`facts` is called after the last table. Raises FileExistsError if another worker finished the shard first."""
    # On vectors, dictionaries, statistics and compression cost time and save little.
    small = [field.name for field in schema if field.name != "embedding" and not pa.types.is_nested(field.type)]
    options = {"use_dictionary": small, "write_statistics": small, "compression": dict.fromkeys(small, "snappy")}
    with store.writing(name, replace=False) as file:
        sink = _Checksummed(file)
        with pq.ParquetWriter(sink, schema, **_PAGES, **options) as writer:
            for group in _row_groups(tables):
                groups = -(-len(group) // _MOST_ROWS)
                writer.write_table(group, row_group_size=-(-len(group) // groups))
            # A file cannot hold its own checksum, but it can hold the checksum so far.
            footer = {"format_version": FORMAT_VERSION, **facts(), "crc32": sink.crc, "crc32_bytes": sink.size}
            writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(footer)})


def read_footer(store: Store, name: str) -> dict[str, Any]:
    """The shard's facts, with its rows, its size and the checksum of the whole file."""
    return read_end(store, name)[0]


def read_end(store: Store, name: str) -> tuple[dict[str, Any], pq.FileMetaData]:
    """Bytes are fetched first and parsed after, so that a failure of the storage is never taken for a bad shard."""
    with store.reading(name) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _TAIL_BYTES, 0))
        tail = file.read()
        needed = int.from_bytes(tail[-8:-4], "little") + _TAIL_BYTES // 2  # with what precedes Parquet's metadata
        if tail.endswith(b"PAR1") and len(tail) < min(needed, size):
            file.seek(max(size - needed, 0))
            tail = file.read()
    try:
        metadata = pq.read_metadata(pa.BufferReader(tail))
        footer = json.loads(metadata.metadata[_FOOTER_KEY.encode()])
        crc = zlib.crc32(tail[footer["crc32_bytes"] - (size - len(tail)) :], footer["crc32"])
        return footer | {"rows": metadata.num_rows, "bytes": size, "checksum": _checksum(crc)}, metadata
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
        raise BadShard("it is not a whole Parquet file from wordtable") from None


def checksum_of(store: Store, name: str) -> str:
    crc = 0
    with store.reading(name) as file:
        while block := file.read(1 << 24):
            crc = zlib.crc32(block, crc)
    return _checksum(crc)


def read_batches(store: Store, name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """A row group at a time."""
    with store.open(name) as file:
        parquet = pq.ParquetFile(file)
        for group in range(parquet.num_row_groups):
            yield parquet.read_row_group(group, columns)


def _checksum(crc: int) -> str:
    return f"crc32:{crc:08x}"


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for table in tables:
        held += [table] if len(table) else []
        if sum(map(len, held)) >= _LEAST_ROWS or sum(part.nbytes for part in held) >= _GROUP_BYTES:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)
