"""Reading a text file as numbered lines, from its start or from a saved offset."""

import json
import re
from collections.abc import Callable, Iterator
from io import BufferedReader, TextIOWrapper
from typing import IO, Any

from ..documents import MAX_DOCUMENT_CHARS, BadFile, BadRecord, explain_too_long, suggest
from ..library_errors import LibraryError, library_call

_HEAD_BYTES = 1 << 16


def choose_encoding(head: bytes, stated: str = "utf-8") -> str:
    """Return the encoding of a byte-order mark, or else the stated one. With UTF-8 stated, detect UTF-16 and UTF-32."""
    found = json.detect_encoding(head)
    has_bom = found in ("utf-8-sig", "utf-16", "utf-32")
    return found.removesuffix("-sig") if has_bom or stated == "utf-8" else stated


class Lines:
    """Decodes a stream line by line and counts the lines. A lone CR ends a line only if the file has no LF."""

    def __init__(self, stream: IO[bytes], name: str, encoding: str, *, keep_line_ends: bool = False) -> None:
        self.name = name
        self.number = 0  # lines read so far
        self.last_line = ""
        self.last_undecodable = 0  # the last line that had bytes outside the encoding
        self.last_bom_line = 0  # the last line that began with a byte-order mark, as in concatenated files
        raw: Any = stream
        with library_call():
            buffered = BufferedReader(raw, _HEAD_BYTES)
            head = buffered.peek()
        self._encoding = encoding
        self._is_encoding_confirmed = False  # true once a line with non-ASCII characters has been decoded
        ends = re.findall(r"\r*\n|\r(?!\Z)", head.decode(self._encoding, "ignore"))
        # A quoted CSV cell may contain an LF in any file, so for CSV only the end of the first line counts.
        self.ends_in_cr = set(ends[:1] if keep_line_ends else ends) == {"\r"}
        newline = "\n" if not self.ends_in_cr else "" if keep_line_ends else None
        self._text = TextIOWrapper(buffered, self._encoding, "surrogateescape", newline)
        self._keeps_line_ends = keep_line_ends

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
        if not line.isascii():
            if line.startswith("\ufeff"):
                self.last_bom_line = self.number
                line = line.lstrip("\ufeff")
            try:
                line.encode()
                self._is_encoding_confirmed = True
            except UnicodeEncodeError:
                self.last_undecodable = self.number
        if line.endswith(("\r\n", "\r")) and not self._keeps_line_ends:
            line = line.rstrip("\r\n") + "\n"
        if len(line) > MAX_DOCUMENT_CHARS + 2:
            raise explain_too_long(f"{self.name}:{self.number}")
        self.last_line = line
        return line

    def skip_to(self, number: int, offset: int | None) -> None:
        """Skip the first `number` lines of the file. If `offset`, where they end, is known, seek there."""
        with library_call():
            if offset is not None and number > self.number:
                self._text.seek(offset)
                self.number = number
            while self.number < number and self._text.readline():
                self.number += 1

    def tell(self) -> int:
        return self._text.tell()

    def read(self, most: int) -> str:
        """Read up to `most` characters, regardless of line ends."""
        with library_call():
            try:
                text = self._text.read(most)
                text.encode()
            except UnicodeError:
                raise self.explain_encoding(self.number + 1) from None
        self._is_encoding_confirmed |= not text.isascii()
        return text

    def report_encoding(self, line: int) -> BadRecord:
        """Report a line that cannot be decoded. Suggest another encoding only if no non-ASCII text was valid so far."""
        problem = f"it is not {self._encoding.upper()} text"
        detail = ". Convert this file to UTF-8, with iconv for example, since corpus.encoding applies to every file"
        other = suggest("If the whole corpus is in the Western encoding of Windows", encoding="cp1252")
        could_be_other = self._encoding == "utf-8" and not self._is_encoding_confirmed
        return BadRecord(line, problem, detail, [other] if could_be_other else [])

    def explain_encoding(self, line: int) -> BadFile:
        record = self.report_encoding(line)
        return BadFile(f"{self.name}:{line}: {record.problem}", "", record.detail, record.suggestions)


def read_blocks(
    lines: Lines, *, blank: str | None = None, is_last: Callable[[list[str]], bool] | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield each block of consecutive non-blank lines, with the number of its first line.

    A blank line has only the characters in `blank`, by default any whitespace. A block also ends as soon as
    `is_last(block)` is true.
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
            if is_last and is_last(block):
                yield first, block
                block = []
        elif block:
            yield first, block
            block = []
    if block:
        yield first, block
