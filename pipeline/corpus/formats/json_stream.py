"""Streaming through a JSON text of any size, with Python's decoder for each record.

ijson cannot replace this module. It rejects the NaN and Infinity that `json.dump` writes, and its C backend silently
turns a lone surrogate into other text.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..documents import MAX_DOCUMENT_CHARS, BadFile, explain_too_long
from .lines import Lines

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_MIN_READ = 1 << 16
_MAX_TOKEN_CHARS = 16  # a token within this distance of the buffer's end may be incomplete, as -Infinity may
_SKIPPED_DEPTH = 4  # values that lie deeper are read whole when they are skipped
_MAX_CHARS = 2 * MAX_DOCUMENT_CHARS


class JsonStream:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._text = ""
        self._at = 0
        self._line = 1  # on which `_text` starts

    def peek(self) -> str:
        """Return the next character that is not whitespace, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def read_value(self) -> tuple[Any, str]:
        """Read the next value, and return it with its JSON text."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not (self._may_be_cut(error.pos) and self._read_more()):
                    raise self._explain(error.msg, error.pos) from None
            except ValueError as error:  # a number of over 4,300 digits
                raise self._explain(str(error)[:80], self._at) from None
            else:
                if end < len(self._text) - _MAX_TOKEN_CHARS or not self._read_more():
                    start, self._at = self._at, end
                    return value, self._text[start:end]

    def enter(self) -> Iterator[str | None]:
        """Iterate over an object's keys, or yield None for each array item. The caller must read or skip each value."""
        closing = "]" if self._take("[{") == "[" else "}"
        if self.peek() == closing:
            self._take(closing)
            return
        while True:
            yield self._read_key() if closing == "}" else None
            if self._take("," + closing) == closing:
                return

    def is_container(self) -> bool:
        return self.peek() in ("[", "{")

    def skip(self, depth: int = _SKIPPED_DEPTH) -> None:
        if depth and self.is_container():
            for _ in self.enter():
                self.skip(depth - 1)
        else:
            self.read_value()

    def follow(self, path: Sequence[str]) -> Iterator[None]:
        """Yield once before each value at this key path, entering any arrays on the way. The caller reads the value."""
        if not path:
            yield
        elif not self.is_container():
            self.read_value()
        else:
            for key in self.enter():
                if key in (None, path[0]):
                    yield from self.follow(path[key is not None :])
                else:
                    self.skip()

    def _read_key(self) -> str:
        if self.peek() != '"':
            raise self._explain("Expecting a key in double quotes", self._at)
        key, _ = self.read_value()
        self._take(":")
        return str(key)

    def _take(self, allowed: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            raise self._explain(f"Expecting {' or '.join(allowed)}", self._at)
        self._at += 1
        return found

    def _may_be_cut(self, place: int) -> bool:
        is_open_string = self._text.startswith('"', place) and not _STRING.match(self._text, place)
        return is_open_string or place >= len(self._text) - _MAX_TOKEN_CHARS

    def _read_more(self) -> bool:
        """Drop the consumed text, and read enough to double the buffer. Return False at the end of the file."""
        held = len(self._text) - self._at
        if held >= _MAX_CHARS:
            raise explain_too_long(f"{self._lines.name}:{self._find_line(self._at)}")
        more = self._lines.read(max(min(held, _MAX_CHARS - held), _MIN_READ))
        if more:
            self._line = self._find_line(self._at)
            self._text = self._text[self._at :] + more
            self._at = 0
        return bool(more)

    def _find_line(self, place: int) -> int:
        return self._line + self._text.count("\n", 0, place)

    def _explain(self, fault: str, place: int) -> BadFile:
        return BadFile(
            f"{self._lines.name}:{self._find_line(place)}: it is not valid JSON",
            "Fix the file, or fetch it again if it is cut off.",
            f" ({fault})",
        )
