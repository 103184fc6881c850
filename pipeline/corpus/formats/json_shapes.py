"""A .json file, in the shapes that people dump: where its records lie, and how they are laid out there."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from ..columns.wanted import ABSENT, Columns, look_up, match_names
from ..decision.appearance import is_json_lines
from ..documents import BadFile, Record
from .input_file import InputFile
from .json_records import TOO_DEEP, make_document, read_jsonl
from .json_stream import JsonStream

Path = tuple[str, ...]
Found = Iterator[tuple[Any, str | None]]  # records, each with its JSON text where that is at hand

_DEPTH = 5  # to which records are looked for
_ENTRIES = 200  # of an object or of an array of plain values, that a sketch has


def read_json(file: InputFile, columns: Columns) -> Iterator[Record]:
    """Read a .json file. Its records are numbered by their place in it, as the rows of a table are."""
    try:
        found = _find_records(file, columns)
        if found is None:
            yield from read_jsonl(file, columns)
            return
        for row, (record, text) in enumerate(found, 1):
            if row > file.start.line:
                yield make_document(record, text, row, columns)
    except RecursionError:
        raise BadFile(f"{file.name}:1: {TOO_DEEP}") from None


def _find_records(file: InputFile, columns: Columns) -> Found | None:
    """Return the file's records, or None if it has one on each line."""
    key = columns.settings.json_key
    stream = JsonStream(file.open_text())
    if stream.peek() != "{" and not key:
        return _read_items(stream, (), columns)
    has_lines = not key and is_json_lines(file.source, columns.settings)
    try:
        sketch = _sketch(stream, _DEPTH)
        is_alone = not stream.peek()
    except (BadFile, RecursionError):
        if has_lines:  # then only its first record may be broken
            return None
        raise
    if has_lines and not is_alone:
        return None
    path = _choose_path(sketch, file, columns) if is_alone or key else None
    stream = JsonStream(file.open_text())
    if path is None:
        return _read_values(stream)
    inner = _descend(sketch, path)
    if _is_split(inner, columns):
        return _read_items(stream, (*path, "data"), columns, inner["columns"])
    if _is_by_column(inner, columns):
        return _read_by_column(file, path, [name for name in inner if columns.wants(name)])
    return _read_items(stream, path, columns)


def _sketch(stream: JsonStream, depth: int) -> Any:
    """Read a value, and keep only as much of it as shows its shape."""
    if not (depth and stream.is_container()):
        value, _ = stream.read_value()
        return value[:100] if isinstance(value, str) else value
    is_array = stream.peek() == "["
    kept: dict[Any, Any] = {}
    for number, key in enumerate(stream.enter()):
        if number < (3 if is_array and stream.is_container() else _ENTRIES):
            kept[number if is_array else key] = _sketch(stream, depth - 1)
        else:
            stream.read_value()
    return list(kept.values()) if is_array else kept


def _choose_path(sketch: Any, file: InputFile, columns: Columns) -> Path | None:
    """Find the keys that lead to the records. Return None if the file is itself a record."""
    if key := columns.settings.json_key:
        for path in ((key,), tuple(key.split("."))):
            if isinstance(_descend(sketch, path), list | dict):
                return path
        raise BadFile(f"{file.name} has no array or object under corpus.json_key={key}", "Check that key.")
    paths = [] if _is_record(sketch, columns) else list(_list_paths(sketch, (), columns))
    keys = [".".join(path) for path in paths]
    if len(paths) > 1:
        raise BadFile(
            f"{file.name} has records under {len(paths)} keys",
            f"Set corpus.json_key to one of them, as in corpus.json_key={keys[0]}.",
            f": {', '.join(keys[:40])}",
        )
    return paths[0] if paths else None


def _list_paths(value: Any, path: Path, columns: Columns) -> Iterator[Path]:
    if isinstance(value, list) and value:
        if any(_is_record(item, columns) for item in value):
            yield path
        elif isinstance(value[0], dict):
            yield from _list_paths(value[0], path, columns)
    elif isinstance(value, dict) and value:
        if _is_split(value, columns) or _is_by_column(value, columns) or _is_keyed(value, columns):
            yield path
        elif not _is_record(value, columns):
            for key, inner in value.items():
                yield from _list_paths(inner, (*path, key), columns)


def _descend(value: Any, path: Path) -> Any:
    for key in path:
        while isinstance(value, list) and value:
            value = value[0]
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_content(value: Any, columns: Columns) -> bool:
    """Tell whether a value could be one document's text or words."""
    if columns.settings.words_column and isinstance(value, list):
        return all(isinstance(word, str) for word in value)
    return value is None or isinstance(value, str)


def _is_record(value: Any, columns: Columns) -> bool:
    content = look_up(value, columns.main) if isinstance(value, dict) else ABSENT
    return _is_content(content, columns)


def _is_keyed(value: dict[str, Any], columns: Columns) -> bool:
    """Recognise records by their ids. Bare texts must have numbers for keys, or they could be one record's fields."""
    if all(_is_record(item, columns) for item in value.values()):
        return True
    has_ids = columns.settings.columns or all(key.isdigit() for key in value)
    return bool(has_ids) and all(_is_content(item, columns) for item in value.values())


def _is_split(value: Any, columns: Columns) -> bool:
    """Recognise pandas' orient="split"."""
    if not (isinstance(value, dict) and isinstance(value.get("columns"), list) and "data" in value):
        return False
    return bool(match_names(columns.main, list(map(str, value["columns"]))))


def _is_by_column(value: Any, columns: Columns) -> bool:
    """Recognise an array or an object for each column, as `datasets` and by default pandas write them."""
    if not isinstance(value, dict) or {type(column) for column in value.values()} not in ({list}, {dict}):
        return False
    mains = [value[name] for name in match_names(columns.main, value)]
    cells = [cell for main in mains for cell in (main.values() if isinstance(main, dict) else main)]
    return any(cell is not None and _is_content(cell, columns) for cell in cells)


def _read_values(stream: JsonStream) -> Found:
    while stream.peek():
        yield stream.read_value()


def _read_entries(stream: JsonStream, path: Path) -> Iterator[tuple[str | None, Any, str]]:
    """Yield the key, the value and the text of each entry of the arrays or objects that a path leads to."""
    while stream.peek():
        for _ in stream.follow(path):
            if stream.peek() == "n":  # null
                stream.read_value()
                continue
            for key in stream.enter():
                yield key, *stream.read_value()


def _read_items(stream: JsonStream, path: Path, columns: Columns, names: Sequence[Any] | None = None) -> Found:
    """Yield each entry as a record. A key is its `id`, and corpus.columns names the cells of a row."""
    names = list(map(str, names or columns.settings.columns or ()))
    is_bare = None  # whether the entries are texts, as the first shows
    for key, value, text in _read_entries(stream, path):
        if names and key is not None and not isinstance(value, dict):
            value = [key, value]
        if is_bare is None:
            is_bare = not names and value is not None and _is_content(value, columns)
        if isinstance(value, list) and len(value) == len(names) > 0:
            value = dict(zip(names, value, strict=True))
        elif is_bare and not isinstance(value, dict):
            value = {columns.main: value}
        if key is None or not isinstance(value, dict):
            yield value, text
        else:
            yield {"id": key} | value, None


def _read_by_column(file: InputFile, path: Path, names: Sequence[str]) -> Found:
    """Read the columns side by side, each from a stream of its own."""
    streams = [_read_entries(JsonStream(file.open_text()), (*path, name)) for name in names]
    for row, entries in enumerate(zip_longest(*streams), 1):
        if None in entries or len({key for key, _, _ in entries}) > 1:
            raise BadFile(f"{file.name}:{row}: its columns do not have the same rows", "Save it with orient=records.")
        key = entries[0][0]
        record = {name: value for name, (_, value, _) in zip(names, entries, strict=True)}
        yield ({} if key is None else {"id": key}) | record, None
