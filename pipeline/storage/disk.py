"""What a mounted file system needs beyond fsspec, be it a local disk or NFS."""

import contextlib
import errno
import io
import os
import posixpath
from typing import Any

_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)
_WRITEBACK_BYTES = 8 << 20


class EagerFile(io.FileIO):
    """A new file whose bytes start for the disk as they are written, which leaves little for fsync to wait for."""

    _started = 0

    def write(self, data: Any) -> int:
        written = super().write(data)
        waiting = self.tell() - self._started
        if waiting >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            # Linux starts writing the dirty pages of this range, and keeps them in the cache.
            os.posix_fadvise(self.fileno(), self._started, waiting, os.POSIX_FADV_DONTNEED)
            self._started += waiting
        return written


def create_file(path: str) -> io.BufferedWriter:
    return io.BufferedWriter(EagerFile(path, "wb"))


def refresh_lookup(path: str) -> None:
    """Make the next lookup of a path give the server's answer.

    An NFS client repeats its last answer, "not found" included, for as long as it has cached the attributes of the
    folder: up to a minute. Opening the folder fetches them anew. Its entries need not be read.
    """
    folder = posixpath.dirname(path)
    with contextlib.suppress(OSError):  # the lookup itself tells what is wrong
        try:
            os.scandir(folder).close()
        except FileNotFoundError:  # which may be an old answer too
            if folder != path:
                refresh_lookup(folder)
                os.scandir(folder).close()


def scan_sizes(folder: str) -> dict[str, int]:
    sizes = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if entry.is_file():
                    sizes[entry.name] = entry.stat().st_size
    return sizes


def try_hard_link(source: str, target: str) -> bool:
    """Make a hard link, which never replaces a file and is atomic on NFS too. Return False where there are none."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno in _NO_LINKS:
            return False
        if error.errno != errno.EEXIST:
            raise
        refresh_lookup(target)
        if not os.path.samefile(source, target):  # if it is, NFS has lost its first reply
            raise
    return True


def sync_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
