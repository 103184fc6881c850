"""Releases the memory-mapped pages of weight files after they are read, so that a model is not in RAM twice."""

import contextlib
import ctypes
import mmap
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

# The top three bits of a page's entry in Linux's /proc/self/pagemap.
_PRESENT, _OF_A_FILE = 0b100, 0b001  # the middle bit means that the page is swapped out


class MappedPages:
    """Releases the mapped pages of some files each time that a fortieth of their size has been read."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = {os.fsencode(path.resolve()): path.stat().st_size for path in paths}
        self._read = 0
        self._step = max(sum(self._paths.values()) // 40, 4 << 20)

    def count(self, size: int) -> None:
        """Add `size` to the bytes that have been read, and release the pages if enough have accumulated."""
        self._read += size
        if self._read >= self._step:
            self.release()

    def release(self) -> None:
        """Drop the pages; the kernel reloads any that are needed again. This needs /proc, so it works only on Linux."""
        self._read = 0
        if not self._paths:
            return
        with contextlib.suppress(OSError):
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                addresses, *_, path = line.split(maxsplit=5)
                if path in self._paths:
                    start, end = (int(address, 16) for address in addresses.split(b"-"))
                    if not _was_written_to(start, end):
                        size = ctypes.c_size_t(end - start)
                        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)


def _was_written_to(start: int, end: int) -> bool:
    """Tell whether a mapping has modified (copy-on-write) pages. /proc/self/smaps also tells, but is slow to read."""
    with open("/proc/self/pagemap", "rb") as entries:
        entries.seek(start // mmap.PAGESIZE * 8)
        flags = np.frombuffer(entries.read((end - start) // mmap.PAGESIZE * 8), np.uint64) >> np.uint64(61)
    is_whole = len(flags) == (end - start) // mmap.PAGESIZE
    return not is_whole or not np.isin(flags, (0, _OF_A_FILE, _PRESENT | _OF_A_FILE)).all()
