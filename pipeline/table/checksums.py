"""The CRC-32 checksums of a shard: of the whole file, of each column chunk and of the footer.

One CRC runs over the file as it is written. Its value at each edge of a column chunk, a mark, is kept in the footer.
Any stretch between two marks can then be checked by itself.
"""

from collections.abc import Iterable
from typing import IO, Any

import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

FOOTER_CRC_BYTES = 4  # they stand just before Parquet's footer, where no other reader looks
_BLOCK_BYTES = 1 << 20


class ChecksumSink:
    """Takes the CRC of what passes through, which spares reading the file again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.crc = 0
        self.size = 0
        self.marks: dict[int, int] = {}  # for a position, the CRC of all before it

    def write(self, data: Any) -> None:
        self.crc = crc32(data, self.crc)
        self._file.write(data)
        self.size += len(data)

    def mark(self) -> None:
        self.marks[self.size] = self.crc


def seal_footer(footer: bytes) -> bytes:
    """Put a footer's own CRC before it."""
    return crc32(footer).to_bytes(FOOTER_CRC_BYTES, "little") + footer


def is_footer_intact(sealed: bytes) -> bool:
    return seal_footer(sealed[FOOTER_CRC_BYTES:]) == sealed


def compute_crc(file: IO[bytes], stretch: range, crc: int = 0) -> int:
    """Continue a CRC over a byte range of a file."""
    file.seek(stretch.start)
    for start in stretch[::_BLOCK_BYTES]:
        crc = crc32(file.read(min(_BLOCK_BYTES, stretch.stop - start)), crc)
    return crc


def format_crc(crc: int) -> str:
    return f"crc32:{crc:08x}"


def find_stretch(chunk: pq.ColumnChunkMetaData) -> range:
    """Find the positions of a column chunk's bytes."""
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return range(start, start + chunk.total_compressed_size)


def join_stretches(stretches: Iterable[range]) -> list[range]:
    """Join the stretches that follow each other, so that they take one read."""
    joined: list[range] = []
    for stretch in sorted(stretches, key=lambda one: one.start):
        if joined and joined[-1].stop == stretch.start:
            joined[-1] = range(joined[-1].start, stretch.stop)
        else:
            joined.append(stretch)
    return joined
