"""One file of a corpus: its location, how it is opened, and the options with which it is read."""

import bz2
import gzip
import lzma
import os
import posixpath
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import IO, Any

from fsspec import AbstractFileSystem
from xxhash import xxh3_128_hexdigest

from ..settings.formats import FORMATS
from ..settings.splits import TRAIN
from ..storage.hub import find_cached_copy
from ..storage.locations import is_local
from .documents import BadFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

UNFINISHED_COPY = "they are unfinished copies"  # the reason for excluding a file such as a.txt.part

_ANY_WINDOW = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` needs
# Each of these raises an error on a truncated stream. The zstandard package, which fsspec would use, does not.
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys((".gz", ".tgz"), gzip.open),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys((".zst", ".zstd"), partial(zstd.open, options=_ANY_WINDOW)),
}


@dataclass(frozen=True)
class Reading:
    """The options for reading one file. `decision/` chooses them, the table stores them, and a reader follows them."""

    format: str  # a key of FORMATS, or empty if the extension names none
    split: str = TRAIN
    encoding: str = ""  # only for text formats
    text_column: str = ""  # as the file's header spells it
    unit: str = ""  # what a document is in plain text: a line, a paragraph or the file
    joins_lines: bool = False  # the model reads a paragraph's line breaks as spaces
    opening: str = ""  # length and hash of the text's start, to recognise the file once it has grown
    sheet: str = ""
    skip_rows: int = 0  # the lines or rows above a table's header
    has_header: bool = True
    delimiter: str = ""
    is_spaced: bool = False  # a space follows each delimiter
    json_layout: str = ""  # a key of LAYOUTS in formats/json_records.py
    json_path: tuple[str, ...] = ()  # the keys that lead to the records
    json_names: tuple[str, ...] = ()  # the column names, if the records do not have any
    is_rolling: bool = False  # each caption repeats the end of the one before it

    def to_json(self) -> dict[str, Any]:
        values = {field.name: (getattr(self, field.name), field.default) for field in fields(self)}
        return {name: value for name, (value, default) in values.items() if value != default}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Reading":
        tuples: dict[str, Any] = {name: tuple(value) for name, value in stored.items() if isinstance(value, list)}
        return Reading(**stored | tuples)


@dataclass(frozen=True)
class Source:
    """A file of the corpus, or a whole data set that is streamed."""

    path: str
    reading: Reading
    stamp: str = ""  # changes whenever the content may have changed
    fs: AbstractFileSystem = None  # None for a streamed data set
    name: str = ""  # the path below the corpus's root
    compressed_copies: tuple["Source", ...] = ()  # such as a.txt.gz beside a.txt; they are not read
    declared_split: str = ""  # the split to which a saved or hub data set assigns the file
    features: str | None = None  # the column types that the data set's card declares, as JSON
    revision: str | None = None  # the hub revision of a streamed data set
    partner: "Source | None" = None  # the file with the translation of each line
    problem: BadFile | None = None  # why it cannot be read

    @property
    def format(self) -> str:
        return self.reading.format

    @property
    def split(self) -> str:
        return self.reading.split

    def read_as(self, **changes: Any) -> "Source":
        """Return the source with some fields of its reading changed."""
        return replace(self, reading=replace(self.reading, **changes))

    def hash_stamp(self) -> str:
        """Hash the file's location, size and times. The table stores only this hash, so that it reveals no path."""
        return xxh3_128_hexdigest(ascii(self.stamp).encode())[:24]

    @property
    def compression(self) -> str | None:
        return _find_compression(self.path)

    @property
    def seeks(self) -> bool:
        """Tell whether a reader can go to a record without reading all that lies before it."""
        if not FORMATS[self.format].seeks or self.compression or self.fs.protocol == "archive":
            return False
        return "http" not in self.fs.protocol  # not every web server supports range requests

    @contextmanager
    def open(self, block_size: int | None = None) -> Iterator[IO[bytes]]:
        """Open the file, decompressed. `block_size` is how far a remote file is read ahead."""
        with self.open_raw(block_size) as file:
            if self.compression and self._count_bytes() == 0:
                raise EOFError("it has no bytes at all")
            yield _DECOMPRESSORS[self.compression](file) if self.compression else file

    def open_raw(self, block_size: int | None = None) -> IO[bytes]:
        """Open the file without decompressing it."""
        if local := self._find_local_path():
            return open(local, "rb")
        needs_ranges = self.format in FORMATS and FORMATS[self.format].needs_random_access
        needs_ranges = needs_ranges or strip_query(self.path).lower().endswith((".zip", ".tar"))
        if "http" in self.fs.protocol and not needs_ranges:
            block_size = 0  # fsspec then streams the file in one request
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


def detect_format(path: str, stated: str | None = None) -> str:
    """Return the stated format, or else the one that the extension names, or else an empty string."""
    _, extension = posixpath.splitext(strip_compression(path).lower())
    named = (name for name, declared in FORMATS.items() if extension in declared.extensions)
    return stated or next(named, "")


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
