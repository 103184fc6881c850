"""Reading a text file as numbered lines, from its start or from a noted offset."""

from collections.abc import Iterator
from io import TextIOWrapper
from typing import IO

from ..documents import MAX_DOCUMENT_CHARS, BadFile, explain_too_long
from ..library_errors import LibraryError, library_call


class Lines:
    """Decodes a stream line by line, and counts the lines."""

    def __init__(self, stream: IO[bytes], name: str, encoding: str, *, keep_line_ends: bool = False) -> None:
        self.name = name
        self.number = 0  # lines read so far
        self.last_undecodable = 0  # the last line that had bytes outside the encoding
        self._encoding = encoding
        self._text = TextIOWrapper(stream, encoding, "surrogateescape", "" if keep_line_ends else None)
        self._start_line = 0
        self._start_offset: int | None = None

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        try:
            line = self._text.readline(MAX_DOCUMENT_CHARS + 3)
        except UnicodeError:
            raise self.explain_encoding(self.number + 1) from None
        except MemoryError:
            raise
        except Exception as error:  # as `library_call` does, which would be too slow for every line
            raise LibraryError(error) from None
        if not line:
            raise StopIteration
        self.number += 1
        if self.number == 1:
            line = self._strip_bom(line)
        # UTF-16 without a byte-order mark is valid UTF-8, with a NUL beside each ASCII character.
        if self.number <= 3 and line.count("\0") * 3 > len(line) > 3:
            raise self.explain_encoding(self.number)
        if not line.isascii():
            try:
                line.encode()
            except UnicodeEncodeError:
                self.last_undecodable = self.number
                if line.startswith(("\udcff\udcfe", "\udcfe\udcff")):  # UTF-16's byte-order mark
                    raise self.explain_encoding(self.number) from None
        if len(line) > MAX_DOCUMENT_CHARS + 2:
            raise explain_too_long(f"{self.name}:{self.number}")
        return line

    def start_at(self, number: int, offset: int | None) -> None:
        """Say where `resume` goes: past `number` lines, which end at `offset` if the stream can seek."""
        self._start_line = number
        self._start_offset = offset

    def resume(self) -> None:
        """Go to the place given to `start_at`. A format calls this once it has read its header."""
        with library_call():
            if self._start_offset is not None and self._start_line > self.number:
                self._text.seek(self._start_offset)
                self.number = self._start_line
            while self.number < self._start_line and self._text.readline():
                self.number += 1

    def tell(self) -> int:
        return self._text.tell()

    def read_rest(self, most: int) -> str | None:
        """Read all the text that is left, or return None if that is over `most` characters."""
        with library_call():
            try:
                text = self._text.read(most + 1)
                text.encode()
            except UnicodeError:
                raise BadFile(f"{self.name}: {self.encoding_problem}") from None
        return None if len(text) > most else self._strip_bom(text)

    def _strip_bom(self, text: str) -> str:
        if text.startswith("\xef\xbb\xbf"):  # UTF-8's byte-order mark, as cp1252 and Latin-1 read it
            raise BadFile(f"{self.name} says that it is UTF-8, and corpus.encoding={self._encoding}", "Leave that out.")
        return text.removeprefix("\ufeff")

    @property
    def encoding_problem(self) -> str:
        return (
            f"it is not {self._encoding.upper()} text. Name the file's encoding, "
            "as in corpus.encoding=cp1252 or corpus.encoding=utf-16"
        )

    def explain_encoding(self, line: int) -> BadFile:
        return BadFile(f"{self.name}:{line}: {self.encoding_problem}")


def read_blocks(lines: Lines, *, blank: str | None = None) -> Iterator[tuple[int, list[str]]]:
    """Yield each run of lines between blank ones, with the number of its first line.

    A blank line has only the characters of `blank`, by default any whitespace.
    """
    block: list[str] = []
    first = size = 0
    for line in lines:
        if line.strip(blank):
            if not block:
                first = lines.number
                size = 0
            block.append(line)
            size += len(line)
            if size > MAX_DOCUMENT_CHARS + 1:
                raise explain_too_long(f"{lines.name}:{first}")
        elif block:
            yield first, block
            block = []
    if block:
        yield first, block
