"""A zip or tar archive as a file system, so that it is read as a folder is.

fsspec's own ones cannot be sent to a worker without being listed again there, and unpack a compressed tar from its
start for each file.
"""

import io
import posixpath
import shutil
import tarfile
import tempfile
import threading
import zipfile
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Any, NamedTuple
from weakref import WeakKeyDictionary, finalize

from fsspec import AbstractFileSystem

from ...runtime.logs import one_line
from ..documents import BadFile
from ..sources import Source, strip_compression, strip_query


class Member(NamedTuple):
    place: int  # in a zip its number, and in a tar the offset of its bytes
    size: int
    stamp: str


def is_archive(path: str) -> bool:
    return _is_zip(path) or strip_compression(path).lower().endswith(".tar") or path.lower().endswith(".tgz")


def open_archive(source: Source) -> tuple["Archive", list[str]]:
    """List an archive's files. Also return the paths of its links, which are not read."""
    files, links = _list_zip(source) if _is_zip(source.path) else _list_tar(source)
    root = strip_query(source.path)

    def place_below_root(name: str) -> str:
        return root + posixpath.normpath("/" + name.replace("\\", "/").lstrip("/"))

    members = {place_below_root(name): member for name, member in files}
    if len(members) < len(files):
        [(repeated, _)] = Counter(place_below_root(name) for name, _ in files).most_common(1)
        raise BadFile(
            f"{one_line(source.name)} holds several files named {one_line(repeated[len(root) + 1 :])}",
            "Unpack it, and keep the right one or give each its own name.",
        )
    return Archive(source, members), list(map(place_below_root, links))


class Archive(AbstractFileSystem):
    """The paths of its files start with its own, as in /data/news.zip/a.txt."""

    protocol = "archive"
    cachable = False

    def __init__(self, source: Source, members: Mapping[str, Member]) -> None:
        super().__init__()
        self.source = source
        self.members = members

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        return [self.info(one) if detail else one for one in self._folders[path]]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if member := self.members.get(path):
            return {"name": path, "type": "file", "size": member.size, "etag": member.stamp}
        if path not in self._folders:
            raise FileNotFoundError(path)
        return {"name": path, "type": "directory", "size": 0}

    def _open(self, path: str, *_: Any, **__: Any) -> IO[bytes]:
        contents = _OPENED.get(self)
        if contents is None:
            _OPENED.clear()
            contents = _OPENED[self] = _Zip(self) if _is_zip(self.source.path) else _Tar(self)
        return contents.open(self.members[path])

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        root = strip_query(self.source.path)
        folders: dict[str, set[str]] = {root: set()}
        for path in self.members:
            while path != root:
                folders.setdefault(posixpath.dirname(path), set()).add(path)
                path = posixpath.dirname(path)
        return folders


class _Zip:
    def __init__(self, archive: Archive) -> None:
        self._zip = zipfile.ZipFile(archive.source.open_raw())

    def open(self, member: Member) -> IO[bytes]:
        return self._zip.open(self._zip.infolist()[member.place])


class _Tar:
    """Reads the files of a tar in any order, in linear time.

    To go back in a compressed tar is to decompress it from its start. Once that has cost as much as one whole pass,
    the tar is unpacked into a temporary file.
    """

    def __init__(self, archive: Archive) -> None:
        self._source = archive.source
        self._opened = ExitStack()
        finalize(self, self._opened.close)
        self._lock = threading.Lock()
        self._stream = self._opened.enter_context(self._source.open())
        self._seeks = not self._source.compression
        self._bytes_to_spare = max((member.place + member.size for member in archive.members.values()), default=0)

    def open(self, member: Member) -> IO[bytes]:
        return io.BufferedReader(_TarFile(self, member))

    def read(self, place: int, size: int) -> bytes:
        with self._lock:
            if place < self._stream.tell() and not self._seeks:
                self._start_again(place)
            self._stream.seek(place)
            content = self._stream.read(size)
        if len(content) < size:
            raise EOFError("the archive is cut off")
        return content

    def _start_again(self, place: int) -> None:
        self._opened.close()
        self._stream = self._opened.enter_context(self._source.open())
        self._bytes_to_spare -= place
        if self._bytes_to_spare < 0:
            unpacked = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self._stream, unpacked)
            self._stream = unpacked
            self._seeks = True


class _TarFile(io.RawIOBase):
    def __init__(self, tar: _Tar, member: Member) -> None:
        self._tar = tar
        self._member = member
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._at, io.SEEK_END: self._member.size}[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._member.size - self._at)
        content = self._tar.read(self._member.place + self._at, size) if size > 0 else b""
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)


# Only the archive that was read last stays open, since a corpus may have thousands.
_OPENED: WeakKeyDictionary[Archive, _Zip | _Tar] = WeakKeyDictionary()


class _StrictHeader(tarfile.TarInfo):
    """Refuses a header that is cut off or damaged, which tarfile takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        follows_end, archive.is_at_end = getattr(archive, "is_at_end", False), False
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            archive.is_at_end = isinstance(error, tarfile.EOFHeaderError)  # type: ignore[attr-defined]
            if archive.is_at_end or (follows_end and isinstance(error, tarfile.EmptyHeaderError)):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from None


def _is_zip(path: str) -> bool:
    return strip_query(path).lower().endswith(".zip")


def _list_zip(source: Source) -> tuple[list[tuple[str, Member]], list[str]]:
    with source.open_raw() as stream, zipfile.ZipFile(stream) as archive:
        entries = archive.infolist()
        stream.seek(0)
        if stream.read(4) == b"PK\3\4" and all(entry.header_offset for entry in entries):  # zipfile sees only the last
            raise BadFile(f"{one_line(source.name)} is several zip archives, joined", "Give each as a file of its own.")
    links = [entry.filename for entry in entries if entry.external_attr >> 28 == 0o12]
    files = [
        (entry.filename, Member(number, entry.file_size, f"{entry.CRC} {entry.file_size} {entry.date_time}"))
        for number, entry in enumerate(entries)
        if not entry.filename.endswith(("/", "\\")) and entry.filename not in links
    ]
    return files, links


def _list_tar(source: Source) -> tuple[list[tuple[str, Member]], list[str]]:
    """Read past each mark of an end, to reach archives that were joined to this one, and a compression's checksum."""
    with source.open() as stream, tarfile.open(None, "r:", stream, tarinfo=_StrictHeader, ignore_zeros=True) as archive:
        entries = archive.getmembers()
    if any(entry.issparse() for entry in entries):
        raise tarfile.ReadError("it holds a sparse file")
    files = [(entry.name, Member(entry.offset_data, entry.size, source.stamp)) for entry in entries if entry.isfile()]
    return files, [entry.name for entry in entries if not (entry.isfile() or entry.isdir())]
