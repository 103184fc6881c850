"""JSON Lines, and the checks of any JSON record."""

import json
from collections.abc import Iterator
from typing import Any

from ..columns.wanted import Columns
from ..documents import BadRecord, Record, Unreadable, check_unicode
from .input_file import InputFile

# How deep json.loads goes depends on Python's version and on the stack of its caller. Without a limit of our own, a
# record could be good when it is planned and bad when it is read.
MAX_NESTING = 100

_FOR_ARRAYS = ". For a JSON array of records, set corpus.format=json. In that, corpus.columns names the cells of rows"
TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep, which is the limit"


def read_jsonl(file: InputFile, columns: Columns) -> Iterator[Record]:
    lines = file.open_lines()
    lines.resume()
    for line in lines:
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except RecursionError:
            yield BadRecord(lines.number, TOO_DEEP)
        except ValueError as error:
            advice = ". For a JSON array, set corpus.format=json" if line.lstrip().startswith("[") else ""
            yield BadRecord(lines.number, "it is not valid JSON", f" ({_describe_error(error)}){advice}")
        else:
            yield make_document(record, line, lines.number, columns)


def make_document(record: Any, json_text: str | None, line: int, columns: Columns) -> Record:
    """Make a document of a record. Its `json_text`, where that is at hand, spares most records two checks."""
    may_be_deep = json_text is None or json_text.count("[") + json_text.count("{") > MAX_NESTING
    try:
        if may_be_deep and _is_too_deep(record):
            raise Unreadable(TOO_DEEP)
        if not isinstance(record, dict):
            advice = _FOR_ARRAYS if isinstance(record, list) else ""
            raise Unreadable(f"it is not a JSON object{advice}")
        values = columns.pick(record)
        if columns.kept and _may_have_surrogate(json_text):
            check_unicode(json.dumps(values, ensure_ascii=False))
    except Unreadable as problem:
        return problem.at(line)
    return columns.make_document(values, line)


def _may_have_surrogate(json_text: str | None) -> bool:
    return json_text is None or "\\ud" in json_text or "\\uD" in json_text


def _is_too_deep(record: Any) -> bool:
    level = [record] if isinstance(record, dict | list) else []
    for _ in range(MAX_NESTING):
        if not level:
            break
        items = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        level = [item for item in items if isinstance(item, dict | list)]
    return bool(level)


def _describe_error(error: ValueError) -> str:
    return f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else str(error)[:80]
