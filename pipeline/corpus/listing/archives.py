"""A zip or tar archive as a file system, so that it is read as a folder is.

fsspec's own ones cannot be sent to a worker without being listed again there, and unpack a compressed tar from its
start for each file.
"""

import io
import posixpath
import re
import shutil
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Any, NamedTuple
from weakref import WeakKeyDictionary, finalize

from fsspec import AbstractFileSystem

from ..sources import Source, strip_compression, strip_query

_HEAD_BYTES = 1 << 20


class Member(NamedTuple):
    place: int  # in a zip its number, and in a tar the offset of its bytes
    size: int
    stamp: str


def is_archive(path: str) -> bool:
    return _is_zip(path) or strip_compression(path).lower().endswith(".tar") or path.lower().endswith(".tgz")


def name_unpacked(path: str) -> str:
    """Name the folder that an archive is usually unpacked into."""
    return re.sub(r"(?i)\.(zip|tar)$", "", strip_compression(path))


def open_archive(source: Source) -> tuple["Archive", list[str]]:
    """List an archive's files. Also return the paths of its links, which are not read."""
    files, links = _list_zip(source) if _is_zip(source.path) else _list_tar(source)
    root = strip_query(source.path)

    def place_below_root(name: str) -> str:
        return root + posixpath.normpath("/" + name.replace("\\", "/").lstrip("/"))

    members = {place_below_root(name): member for name, member in files.items()}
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
    """Reads a tar forwards. A compressed one whose files are not in the order of their names is unpacked first."""

    def __init__(self, archive: Archive) -> None:
        self._source = archive.source
        self._opened = ExitStack()
        finalize(self, self._opened.close)
        self._lock = threading.Lock()
        self._stream = self._opened.enter_context(self._source.open())
        self._head = (-1, b"")  # the first bytes of the latest file, which the checks of its format read again
        places = [archive.members[path].place for path in sorted(archive.members)]
        self._seeks = not self._source.compression
        if not self._seeks and places != sorted(places):
            unpacked = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self._stream, unpacked)
            self._stream = unpacked
            self._seeks = True

    def open(self, member: Member) -> IO[bytes]:
        return io.BufferedReader(_TarFile(self, member))

    def read(self, member: Member, start: int, size: int) -> bytes:
        with self._lock:
            if start >= _HEAD_BYTES:
                return self._read_at(member.place + start, size)
            if self._head[0] != member.place:
                self._head = (member.place, self._read_at(member.place, min(member.size, _HEAD_BYTES)))
            return self._head[1][start : start + size]

    def _read_at(self, place: int, size: int) -> bytes:
        if place < self._stream.tell() and not self._seeks:
            self._opened.close()
            self._stream = self._opened.enter_context(self._source.open())
        self._stream.seek(place)
        content = self._stream.read(size)
        if len(content) < size:
            raise EOFError("the archive is cut off")
        return content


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
        content = self._tar.read(self._member, self._at, size) if size > 0 else b""
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)


# Only the archive that was read last stays open, since a corpus may have thousands.
_OPENED: WeakKeyDictionary[Archive, _Zip | _Tar] = WeakKeyDictionary()


class _StrictHeader(tarfile.TarInfo):
    """Refuses a header that is cut off or damaged, which tarfile takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None


def _is_zip(path: str) -> bool:
    return strip_query(path).lower().endswith(".zip")


def _list_zip(source: Source) -> tuple[dict[str, Member], list[str]]:
    with source.open_raw() as stream, zipfile.ZipFile(stream) as archive:
        entries = archive.infolist()
    links = [entry.filename for entry in entries if entry.external_attr >> 28 == 0o12]
    files = {
        entry.filename: Member(number, entry.file_size, f"{entry.CRC} {entry.file_size} {entry.date_time}")
        for number, entry in enumerate(entries)
        if not entry.filename.endswith(("/", "\\")) and entry.filename not in links
    }
    return files, links


def _list_tar(source: Source) -> tuple[dict[str, Member], list[str]]:
    with source.open() as stream:
        with tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictHeader) as archive:
            entries = archive.getmembers()
        while source.compression and stream.read(_HEAD_BYTES):  # its checksum comes last
            pass
    if any(entry.issparse() for entry in entries):
        raise tarfile.ReadError("it holds a sparse file")
    files = {entry.name: Member(entry.offset_data, entry.size, source.stamp) for entry in entries if entry.isfile()}
    return files, [entry.name for entry in entries if not (entry.isfile() or entry.isdir())]
