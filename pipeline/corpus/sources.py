"""One file of a corpus: its format, its compression and how it is opened."""

import bz2
import gzip
import lzma
import os
import posixpath
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from fsspec import AbstractFileSystem

from ..settings.formats import FORMATS
from ..settings.schema import CorpusSettings
from ..settings.splits import TRAIN
from ..storage.hub import find_cached_copy
from ..storage.locations import is_local

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ANY_WINDOW = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` needs
# Each of these raises on a cut-off stream. The zstandard package, which fsspec would use, ends it quietly.
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys((".gz", ".tgz"), gzip.open),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys((".zst", ".zstd"), partial(zstd.open, options=_ANY_WINDOW)),
}


@dataclass(frozen=True)
class Source:
    """A file of the corpus, or a whole data set that is streamed."""

    path: str
    format: str  # a key of FORMATS, or empty if the extension names none
    stamp: str  # changes whenever the content may have changed
    fs: AbstractFileSystem = None  # None for a streamed data set
    name: str = ""  # the path below the corpus's root
    twins: tuple["Source", ...] = ()  # files that are left out, since their names differ only in the compression
    declared_split: str = ""  # under which a saved or hub data set has it
    split: str = TRAIN  # of the table
    features: str | None = None  # that a data set's card declares
    revision: str | None = None  # of a streamed data set
    partner: "Source | None" = None  # the file with the translation of each line

    @property
    def compression(self) -> str | None:
        return _find_compression(self.path)

    @property
    def seeks(self) -> bool:
        """Tell whether a reader can go to a record without reading all that lies before it."""
        if not FORMATS[self.format].seeks or self.compression or self.fs.protocol == "archive":
            return False
        return "http" not in self.fs.protocol  # not every web server takes a range

    @contextmanager
    def open(self, block_size: int | None = None) -> Iterator[IO[bytes]]:
        """Open the file, decompressed. `block_size` is how far a remote file is read ahead."""
        with self.open_raw(block_size) as file:
            if self.compression and self._count_bytes() == 0:
                raise EOFError("it has no bytes at all")
            yield _DECOMPRESSORS[self.compression](file) if self.compression else file

    def open_raw(self, block_size: int | None = None) -> IO[bytes]:
        """Open the file as it is stored."""
        if local := self._find_local_path():
            return open(local, "rb")
        needs_ranges = self.format in FORMATS and FORMATS[self.format].needs_random_access
        needs_ranges = needs_ranges or strip_query(self.path).lower().endswith((".zip", ".tar"))
        if "http" in self.fs.protocol and not needs_ranges:
            block_size = 0  # as one stream
        if self.format == "parquet" and "hf" in self.fs.protocol:  # reading ahead would fetch unwanted columns
            return self.fs.open(self.path, "rb", cache_type="none")
        return self.fs.open(self.path, "rb", **({} if block_size is None else {"block_size": block_size}))

    def _find_local_path(self) -> str | None:
        if "hf" in self.fs.protocol:
            return find_cached_copy(self.path)
        return self.path if is_local(self.fs) else None

    def _count_bytes(self) -> int:
        local = self._find_local_path()
        return os.path.getsize(local) if local else int(self.fs.size(self.path))


def detect_format(path: str, settings: CorpusSettings) -> str | None:
    """Return corpus.format if it is set, and else the format that the extension names."""
    _, extension = posixpath.splitext(strip_compression(path).lower())
    named = (name for name, declared in FORMATS.items() if extension in declared.extensions)
    return settings.format or next(named, None)


def strip_compression(path: str) -> str:
    """Remove the extension that names a compression, and a web address's query."""
    path = strip_query(path)
    stem, _ = posixpath.splitext(path)
    return stem if _find_compression(path) else path


def _find_compression(path: str) -> str | None:
    _, extension = posixpath.splitext(strip_query(path).lower())
    return extension if extension in _DECOMPRESSORS else None


def strip_query(path: str) -> str:
    """Remove the query of a web address. In any other path, a ? is part of the name."""
    address, _, _ = path.partition("?")
    return address if path.startswith(("http://", "https://")) else path
