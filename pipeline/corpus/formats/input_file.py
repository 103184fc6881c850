"""The open file that a reader receives, and the lookup of a format's reader."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from typing import IO, Any, NamedTuple

from ...runtime.logs import one_line
from ...settings.formats import FORMATS
from ..columns.wanted import Columns
from ..documents import Records
from ..library_errors import library_call
from ..sources import Source
from .lines import Lines


class Place(NamedTuple):
    """A position between two records of a file, from which reading can resume."""

    record: int = 0  # records before it
    line: int = 0  # lines or rows before it
    offset: int | None = None  # the offset for `seek`, if the file is seekable
    notes: dict[str, Any] | None = None  # the reader's state at this position; see `InputFile.notes`


class InputFile:
    """One pass over a file. A reader opens it as lines or as bytes, and the caller of the reader closes it."""

    def __init__(self, source: Source, start: Place | None = None) -> None:
        self.source = source
        self.reading = source.reading
        self.name = one_line(source.name)  # for messages
        self.start = start or Place()
        self.notes = dict(self.start.notes or {})  # reader state that spans records, such as the current `newdoc id`
        self.lines: Lines | None = None  # the stream that tracks the position, if the format is read by line
        self._opened = ExitStack()

    def open_bytes(self) -> IO[bytes]:
        """Open the file, decompressed.

        The reader must skip the first `start.line` rows itself, and wrap each read of the stream in `library_call`.
        """
        with library_call():
            return self._opened.enter_context(self.source.open())

    def open_lines(self) -> Lines:
        """Open the file as text, at the line where this pass starts."""
        self.lines = self.open_text()
        self.lines.skip_to(self.start.line, self.start.offset)
        return self.lines

    def open_text(self, *, keep_line_ends: bool = False) -> Lines:
        """Open the file as text at its first line, for a reader that finds the start of the pass by itself."""
        return Lines(self.open_bytes(), self.name, self.reading.encoding, keep_line_ends=keep_line_ends)

    def close(self) -> None:
        with library_call():
            self._opened.close()


Reader = Callable[[InputFile, Columns], Iterator[Records]]


def load_reader(format_name: str) -> Reader:
    """Import the function that reads a format."""
    module, _, function = FORMATS[format_name].reader.rpartition(".")
    reader: Reader = getattr(import_module(f".{module}", __package__), function)
    return reader
