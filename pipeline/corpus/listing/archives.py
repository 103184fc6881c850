"""A zip or tar archive as an fsspec file system, so that it is read like a folder.

fsspec's own archive file systems list the archive again in every worker that unpickles them, and decompress a
compressed tar from its start for each file.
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

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from ...runtime.logs import one_line
from ..documents import BadFile
from ..sources import Source, strip_compression, strip_query


class Member(NamedTuple):
    place: int  # the member's index in a zip, or the offset of its content in a tar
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
    """The files in an archive. Their paths start with the archive's own path, as in /data/news.zip/a.txt."""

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
            is_zip = _is_zip(self.source.path)
            contents = _OPENED[self] = zipfile.ZipFile(self.source.open_raw()) if is_zip else _Tar(self)
        if isinstance(contents, zipfile.ZipFile):
            return contents.open(contents.infolist()[self.members[path].place])
        return io.BufferedReader(_TarMember(self, path, contents))

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        root = strip_query(self.source.path)
        folders: dict[str, set[str]] = {root: set()}
        for path in self.members:
            while path != root:
                folders.setdefault(posixpath.dirname(path), set()).add(path)
                path = posixpath.dirname(path)
        return folders


class _Tar:
    """Reads byte ranges of a tar in any order, in linear total time.

    Seeking backwards in a compressed tar means decompressing it from the start again. Once such rewinds have cost as
    much as one full pass, the tar is decompressed into a temporary file.
    """

    def __init__(self, archive: Archive) -> None:
        self._source = archive.source
        self._opened = ExitStack()
        finalize(self, self._opened.close)
        self._lock = threading.Lock()
        self._stream = self._opened.enter_context(self._source.open())
        self._is_seekable = not self._source.compression
        self._rewind_budget = max((member.place + member.size for member in archive.members.values()), default=0)

    def read(self, place: int, size: int) -> bytes:
        with self._lock:
            if place < self._stream.tell() and not self._is_seekable:
                self._rewind(place)
            self._stream.seek(place)
            content = self._stream.read(size)
        if len(content) < size:
            raise EOFError("the archive is cut off")
        return content

    def _rewind(self, place: int) -> None:
        self._opened.close()
        self._stream = self._opened.enter_context(self._source.open())
        self._rewind_budget -= place
        if self._rewind_budget < 0:
            unpacked = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self._stream, unpacked)
            self._stream = unpacked
            self._is_seekable = True


class _TarMember(AbstractBufferedFile):
    def __init__(self, archive: Archive, path: str, tar: _Tar) -> None:
        super().__init__(archive, path, cache_type="none")
        self._tar = tar
        self._offset = archive.members[path].place

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._tar.read(self._offset + start, min(end, self.size) - start)


# Only the archive that was read last stays open, since a corpus may have thousands.
_OPENED: WeakKeyDictionary[Archive, zipfile.ZipFile | _Tar] = WeakKeyDictionary()


class _StrictHeader(tarfile.TarInfo):
    """Raises an error for a truncated or damaged header, which tarfile would treat as the end of the archive."""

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
        # Zipfile would read only the last of several concatenated archives.
        if stream.read(4) == b"PK\3\4" and all(entry.header_offset for entry in entries):
            raise BadFile(
                f"{one_line(source.name)} is several zip archives, joined", "Save the parts as separate files."
            )
    links = [entry.filename for entry in entries if entry.external_attr >> 28 == 0o12]
    files = [
        (entry.filename, Member(number, entry.file_size, f"{entry.CRC} {entry.file_size} {entry.date_time}"))
        for number, entry in enumerate(entries)
        if not entry.filename.endswith(("/", "\\")) and entry.filename not in links
    ]
    return files, links


def _list_tar(source: Source) -> tuple[list[tuple[str, Member]], list[str]]:
    """List a tar's files and links. Read past end markers, to reach concatenated archives and the gzip checksum."""
    with source.open() as stream, tarfile.open(None, "r:", stream, tarinfo=_StrictHeader, ignore_zeros=True) as archive:
        entries = archive.getmembers()
    if any(entry.issparse() for entry in entries):
        raise tarfile.ReadError("it holds a sparse file")
    files = [(entry.name, Member(entry.offset_data, entry.size, source.stamp)) for entry in entries if entry.isfile()]
    return files, [entry.name for entry in entries if not (entry.isfile() or entry.isdir())]
