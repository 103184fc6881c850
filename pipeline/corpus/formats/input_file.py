"""What a format's reader is given, and how the reader of a format is found."""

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
    """A point between two records of a file."""

    record: int = 0  # records before it
    line: int = 0  # lines or rows before it
    offset: int | None = None  # what `seek` takes, where the file has one
    notes: dict[str, Any] | None = None  # what the records before it pass on


class InputFile:
    """One reading of a file. A reader opens it as lines or as bytes, and need not close it."""

    def __init__(self, source: Source, start: Place | None = None) -> None:
        self.source = source
        self.reading = source.reading
        self.name = one_line(source.name)  # for messages
        self.start = start or Place()
        self.notes = dict(self.start.notes or {})  # what one record passes on to the next, such as a document's id
        self.lines: Lines | None = None  # once it is open as lines
        self._opened = ExitStack()

    def open_bytes(self) -> IO[bytes]:
        """Open the file, decompressed.

        The reader leaves out the first `start.line` rows, and wraps whatever reads the stream in `library_call`.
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
