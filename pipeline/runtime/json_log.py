"""`log.format=json`: standard error as an object on each line, whoever writes to it."""

import io
import json
import sys
from datetime import UTC, datetime
from typing import TextIO


def format_line(level: str, message: str) -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": time, "level": level, "message": message})


class JsonLines(io.TextIOBase):
    """Stands in for standard error, and wraps each line that a library writes. It is no terminal, so no bar shows."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self._unfinished = ""

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in filter(str.strip, lines):
            self.write_object("warning", line)
        return len(text)

    def write_object(self, level: str, message: str) -> None:
        self.stream.write(format_line(level, message) + "\n")
        self.stream.flush()

    def fileno(self) -> int:
        return self.stream.fileno()


def use_json_lines() -> None:
    if not isinstance(sys.stderr, JsonLines):
        sys.stderr = JsonLines(sys.stderr)


def find_json_lines() -> JsonLines | None:
    """Return standard error if it takes JSON."""
    stream: object = sys.stderr
    return stream if isinstance(stream, JsonLines) else None
