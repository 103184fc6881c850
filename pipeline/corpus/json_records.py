"""JSON Lines, and a JSON array of records."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..errors import WordtableError
from .columns import Columns
from .documents import BadRecord, Document, Unreadable, check_unicode
from .lines import Lines

MAX_NESTING = 100
MAX_ARRAY_CHARS = 200_000_000

_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep, which is the limit"
_SPACE = re.compile(r"[ \t\r\n]*")


def read_jsonl(lines: Lines, columns: Columns) -> Iterator[Document | BadRecord]:
    lines.resume()
    for line in lines:
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except RecursionError:
            yield BadRecord(lines.number, _TOO_DEEP)
        except ValueError as error:
            advice = ". For a JSON array, set corpus.format=json" if line.lstrip().startswith("[") else ""
            yield BadRecord(lines.number, f"it is not valid JSON ({_reason(error)}){advice}")
        else:
            yield _document(record, line, lines.number, columns)


def read_json(lines: Lines, columns: Columns) -> Iterator[Document | BadRecord]:
    """An array is read whole. Its records are numbered by their place in it, as the rows of a table are."""
    text = lines.rest(MAX_ARRAY_CHARS)
    if text is None:
        raise WordtableError(
            f"{lines.name}: a JSON array is read whole, and this one is over the limit of {MAX_ARRAY_CHARS:,} "
            "characters.\nSave it as JSON Lines, which streams. If it already has a record a line, set "
            "corpus.format=jsonl."
        )
    try:
        for row, (record, source) in enumerate(_elements(text), 1):
            lines.number = row
            yield _document(record, source, row, columns)
    except RecursionError:
        raise WordtableError(f"{lines.name}:{lines.number + 1}: {_TOO_DEEP}.") from None
    except ValueError as error:
        raise WordtableError(
            f"{lines.name}:{getattr(error, 'lineno', 1)}: it is not valid JSON ({_reason(error)}).\n"
            "Mend the file. If it has a record on each line, set corpus.format=jsonl."
        ) from None


def _elements(text: str) -> Iterator[tuple[Any, str]]:
    """The elements of an array one by one, or a lone object, each with its own stretch of the text."""
    at = _after_space(text, 0)
    if not text.startswith("[", at):
        if at < len(text):
            yield json.loads(text), text
        return
    decode = json.JSONDecoder().raw_decode
    at = _after_space(text, at + 1)
    while not text.startswith("]", at):
        record, end = decode(text, at)
        yield record, text[at:end]
        at = _after_space(text, end)
        if text.startswith(",", at):
            at = _after_space(text, at + 1)
        elif not text.startswith("]", at):
            raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
    if (at := _after_space(text, at + 1)) < len(text):
        raise json.JSONDecodeError("Extra data", text, at)


def _after_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    assert match
    return match.end()


def _document(record: Any, source: str, line: int, columns: Columns) -> Document | BadRecord:
    try:
        if source.count("[") + source.count("{") > MAX_NESTING and _too_deep(record):
            raise Unreadable(_TOO_DEEP)
        if not isinstance(record, dict):
            advice = ". For a JSON array of records, set corpus.format=json" if isinstance(record, list) else ""
            raise Unreadable(f"it is not a JSON object{advice}")
        values = columns.pick(record)
        if columns.kept and ("\\ud" in source or "\\uD" in source):
            check_unicode(json.dumps(values, ensure_ascii=False))
    except Unreadable as problem:
        return BadRecord(line, str(problem))
    return columns.document(values, line)


def _too_deep(record: Any) -> bool:
    level = [record]
    for _ in range(MAX_NESTING):
        items = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        level = [item for item in items if isinstance(item, dict | list)]
    return bool(level)


def _reason(error: ValueError) -> str:
    return f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else str(error)[:80]
