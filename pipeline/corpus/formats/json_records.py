"""JSON Lines, and .json files in their common layouts."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from ..columns.wanted import Columns
from ..documents import BadFile, BadRecord, Records, Unreadable, check_unicode, suggest
from .input_file import InputFile
from .json_stream import JsonStream

Found = Iterator[tuple[Any, str | None]]  # records, each with its JSON text if that is available

# How deep json.loads goes depends on Python's version and on the stack of its caller. Without a limit of our own, a
# record could be good when it is planned and bad when it is read.
MAX_NESTING = 100

_AS_JSON = suggest("If the file is one JSON value", format="json")
TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep, which is the limit"


def read_jsonl(file: InputFile, columns: Columns) -> Iterator[Records]:
    lines = file.open_lines()
    for line in lines:
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except RecursionError:
            yield BadRecord(lines.number, TOO_DEEP)
        except ValueError as error:
            starts_value = lines.number == 1 and (line.strip() == "{" or line.lstrip().startswith("["))
            detail = f" ({_describe_error(error)})"
            yield BadRecord(lines.number, "it is not valid JSON", detail, [_AS_JSON] if starts_value else [])
        else:
            yield _make_document(record, line, lines.number, columns)


def read_json(file: InputFile, columns: Columns) -> Iterator[Records]:
    """Read a .json file. Its records are numbered from 1 in order, like the rows of a table."""
    for row, (record, text) in enumerate(LAYOUTS[file.reading.json_layout](file, columns), 1):
        if row > file.start.line:
            yield _make_document(record, text, row, columns)


def _read_values(file: InputFile, columns: Columns) -> Found:
    """Yield each value at the top of the file as a record."""
    stream = JsonStream(file.open_text())
    while stream.peek():
        yield stream.read_value()


def _read_items(file: InputFile, columns: Columns) -> Found:
    """Yield each entry of an array or object as a record. An object's key becomes the column `id`."""
    names = file.reading.json_names
    for key, value, text in _read_entries(file, file.reading.json_path):
        if names and key is not None and not isinstance(value, dict):
            value = [key, value]
        if isinstance(value, list) and len(value) == len(names) > 0:
            value = dict(zip(names, value, strict=True))
        elif file.reading.json_layout == "texts" and not isinstance(value, dict):
            value = {columns.main[0]: value}
        if key is None or not isinstance(value, dict):
            yield value, text
        else:
            yield {"id": key} | value, None


def _read_by_column(file: InputFile, columns: Columns) -> Found:
    """Read a column-oriented file, with a separate stream for each column."""
    names = file.reading.json_names
    streams = [_read_entries(file, (*file.reading.json_path, name)) for name in names]
    for row, entries in enumerate(zip_longest(*streams), 1):
        if None in entries or len({key for key, _, _ in entries}) > 1:
            raise BadFile(f"{file.name}:{row}: its columns do not have the same rows", "Save it with orient=records.")
        key = entries[0][0]
        record = {name: value for name, (_, value, _) in zip(names, entries, strict=True)}
        yield ({} if key is None else {"id": key}) | record, None


LAYOUTS = {"values": _read_values, "records": _read_items, "texts": _read_items, "columns": _read_by_column}


def _read_entries(file: InputFile, path: tuple[str, ...]) -> Iterator[tuple[str | None, Any, str]]:
    """Yield the key, the value and the text of each entry of the arrays or objects that a path leads to."""
    stream = JsonStream(file.open_text())
    while stream.peek():
        for _ in stream.follow(path):
            if stream.peek() == "n":  # null
                stream.read_value()
                continue
            for key in stream.enter():
                yield key, *stream.read_value()


def _make_document(record: Any, json_text: str | None, line: int, columns: Columns) -> Records:
    """Make a document of a record. A quick search of `json_text` usually rules out deep nesting and surrogates."""
    may_be_deep = json_text is None or json_text.count("[") + json_text.count("{") > MAX_NESTING
    try:
        if may_be_deep and _is_too_deep(record):
            raise Unreadable(TOO_DEEP)
        if isinstance(record, list) and record:
            is_whole_file = line == 1 and isinstance(record[0], dict)
            raise Unreadable("it is an array, not a JSON object", "", [], [_AS_JSON] if is_whole_file else [])
        if not isinstance(record, dict):
            raise Unreadable("it is not a JSON object")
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
