"""JSON Lines, and a JSON array of records."""

import json
from collections.abc import Iterator
from typing import Any

from ..columns import Columns
from ..documents import BadFile, BadRecord, Document, Record, Unreadable, check_unicode
from ..first_bytes import has_a_record_a_line
from .input_file import InputFile

MAX_NESTING = 100
MAX_ARRAY_CHARS = 200_000_000

_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep, which is the limit"


def read_jsonl(file: InputFile, columns: Columns) -> Iterator[Record]:
    lines = file.open_lines()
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
            yield BadRecord(lines.number, "it is not valid JSON", f" ({_reason(error)}){advice}")
        else:
            yield _document(record, line, lines.number, columns)


def read_json(file: InputFile, columns: Columns) -> Iterator[Record]:
    """Read a .json file, which may hold an array or a record on each line."""
    if has_a_record_a_line(file.source, columns.settings):
        return read_jsonl(file, columns)
    return _read_array(file, columns)


def _read_array(file: InputFile, columns: Columns) -> Iterator[Record]:
    """Read an array whole. Its records are numbered by their place in it, as the rows of a table are."""
    lines = file.open_lines()
    text = lines.rest(MAX_ARRAY_CHARS)
    if text is None:
        raise BadFile(
            f"{lines.name}: a JSON array is read whole, and this one is over the limit of {MAX_ARRAY_CHARS:,} "
            "characters",
            "Save it as JSON Lines, which streams. If it already has a record a line, set corpus.format=jsonl.",
        )
    try:
        records = json.loads(text) if text.strip() else []
    except RecursionError:
        raise BadFile(f"{lines.name}:1: {_TOO_DEEP}") from None
    except ValueError as error:
        raise BadFile(
            f"{lines.name}:{getattr(error, 'lineno', 1)}: it is not valid JSON",
            "Mend the file. If it has a record on each line, set corpus.format=jsonl.",
            f" ({_reason(error)})",
        ) from None
    for row, record in enumerate(records if isinstance(records, list) else [records], 1):
        lines.number = row
        if row > file.start.line:
            yield _document(record, None, row, columns)


def _document(record: Any, source: str | None, line: int, columns: Columns) -> Document | BadRecord:
    """Make a document of a record. Its text as JSON, where that is at hand, spares most records two checks."""
    try:
        if (source is None or source.count("[") + source.count("{") > MAX_NESTING) and _too_deep(record):
            raise Unreadable(_TOO_DEEP)
        if not isinstance(record, dict):
            advice = ". For a JSON array of records, set corpus.format=json" if isinstance(record, list) else ""
            raise Unreadable(f"it is not a JSON object{advice}")
        values = columns.pick(record)
        if columns.kept and (source is None or "\\ud" in source or "\\uD" in source):
            check_unicode(json.dumps(values, ensure_ascii=False))
    except Unreadable as problem:
        return problem.at(line)
    return columns.document(values, line)


def _too_deep(record: Any) -> bool:
    level = [record] if isinstance(record, dict | list) else []
    for _ in range(MAX_NESTING):
        if not level:
            break
        items = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        level = [item for item in items if isinstance(item, dict | list)]
    return bool(level)


def _reason(error: ValueError) -> str:
    return f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else str(error)[:80]
