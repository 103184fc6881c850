"""Finding where the records of a .json file are, and how they are laid out."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from ...runtime.logs import one_line
from ..columns.lookup import Items, find_longest_text, look_up
from ..columns.wanted import Columns
from ..documents import BadFile, suggest
from ..formats.input_file import InputFile
from ..formats.json_stream import JsonStream
from ..sources import Source
from .format_detection import suggest_columns

Path = tuple[str, ...]

_DEPTH = 7  # below this depth, an outline keeps values whole
_ENTRIES = 200  # the number of entries that an outline keeps of an object, or of an array of scalars
_CHARS = 2000  # the number of characters that an outline keeps of a string


def find_json_layout(source: Source, head: str, columns: Columns, is_legacy: bool) -> dict[str, Any]:
    """Return the fields of the file's `Reading`. An object is read to its end, since any member may hold records."""
    key = columns.settings.json_key
    head = head.lstrip()
    may_have_lines = not key and head.startswith("{") and not head[1:].lstrip(" ").startswith(("\r", "\n"))
    with closing(InputFile(source)) as file:
        stream = JsonStream(file.open_text())
        if stream.peek() != "{" and not key:
            first = next((stream.read_value()[0] for _ in stream.enter()), None) if stream.peek() else None
            return _describe_items(source, (), [first], columns)
        try:
            outline = _read_outline(stream, _DEPTH)
            is_alone = not stream.peek()
        except (BadFile, RecursionError):
            if not may_have_lines:  # in JSON Lines, a broken first line is only a bad record
                raise
            is_alone = False
    if may_have_lines and not is_alone:  # as `Dataset.to_json` and the large web corpora write it
        return {"format": "jsonl"}
    path = _choose_path(source, outline, columns, is_legacy) if is_alone or key else None
    if path is None:
        return {"json_layout": "values"}
    inner = _descend(outline, path)
    if _is_split(inner, columns):
        return {"json_layout": "records", "json_path": (*path, "data"), "json_names": tuple(map(str, inner["columns"]))}
    if _is_by_column(inner, columns):
        return {"json_layout": "columns", "json_path": path, "json_names": tuple(filter(columns.wants, inner))}
    return _describe_items(source, path, list(inner.values() if isinstance(inner, dict) else inner), columns)


def _describe_items(source: Source, path: Path, items: list[Any], columns: Columns) -> dict[str, Any]:
    """Decide from the first item whether the items are records or bare texts. corpus.columns names a row's cells."""
    names = columns.settings.columns or ()
    first = items[0] if items else None
    is_bare = not names and first is not None and _is_content(first, columns)
    if isinstance(first, list) and first and not (names or is_bare):
        suggestions = suggest_columns([list(map(str, first))], "", "")
        problem = f"{one_line(source.name)} has rows without names"
        raise BadFile(problem, "Name their cells in corpus.columns.", suggestions=suggestions)
    return {"json_layout": "texts" if is_bare else "records", "json_path": path, "json_names": names}


def _read_outline(stream: JsonStream, depth: int) -> Any:
    """Read a value and return its outline: a copy with long objects, arrays and strings truncated."""
    if not (depth and stream.is_container()):
        value, _ = stream.read_value()
        return value[:_CHARS] if isinstance(value, str) else value
    is_array = stream.peek() == "["
    kept: dict[Any, Any] = {}
    for number, key in enumerate(stream.enter()):
        if number < (3 if is_array and stream.is_container() else _ENTRIES):
            kept[number if is_array else key] = _read_outline(stream, depth - 1)
        else:
            stream.read_value()
    return list(kept.values()) if is_array else kept


def _choose_path(source: Source, outline: Any, columns: Columns, is_legacy: bool) -> Path | None:
    """Return the JSON path to the records, or None if the file is itself one record."""
    name = one_line(source.name)
    if key := columns.settings.json_key:
        for path in ((key,), tuple(key.split("."))):
            if isinstance(_descend(outline, path), list | dict):
                return path
        raise BadFile(f"{name} has no array or object under corpus.json_key={key}", "Check that key.")
    is_record = _is_record(outline, columns)
    if is_record and (is_legacy or any(look_up(outline, main) for main in columns.main)):
        return None
    paths = [path for key, inner in outline.items() for path in _list_paths(inner, (key,), columns)]
    paths = paths if is_record else list(_list_paths(outline, (), columns))
    if not is_legacy:
        _check_outer_records(source, outline, paths, columns)
    if len(paths) > 1 or (paths and is_record):
        keys = [".".join(path) for path in paths]
        problem = (
            "a record without text that contains other records" if is_record else f"records under {len(paths)} keys"
        )
        suggestions = [suggest("To read only the records under one key", json_key=key) for key in keys[:5]]
        raise BadFile(f"{name} has {problem}", "", f": {', '.join(keys[:40])}", suggestions)
    return paths[0] if paths else None


def _check_outer_records(source: Source, outline: Any, paths: list[Path], columns: Columns) -> None:
    """Raise BadFile if reading the records at `paths` would miss text in the objects that enclose them.

    For example, SQuAD's answers have a `text`, but the real text is the `context` of the paragraph around them.
    """
    outer = {path: record for path, record in _list_records(outline, ()) if not _is_record(record, columns)}
    outer = {
        path: one for path, one in outer.items() if not paths or any(path == own[: len(path)] != own for own in paths)
    }
    texts = {path: record[column] for path, record in outer.items() if (column := find_longest_text(record))}
    inner = [look_up(one, columns.main[0]) for path, one in _list_records(outline, ()) if path in paths]
    for path in sorted(texts, key=lambda path: -len(texts[path])):
        # A sentence in the top-level object is only a description, unless the inner records are quotations from it.
        is_quoted = bool(inner) and all(isinstance(text, str) and text in texts[path] for text in inner)
        if " " in texts[path] and (path or is_quoted):
            missing = columns.explain_missing(columns.main[0], outer[path])
            keys = {"json_key": ".".join(path)} if path else {}
            suggestions = [suggest("To read their text", **keys, text_column=find_longest_text(outer[path]))]
            problem = f"{one_line(source.name)}: in its outer records, {missing.problem}"
            advice = "corpus.json_key chooses among the records that lie deeper."
            raise BadFile(problem, advice, missing.detail, suggestions)


def _list_records(value: Any, path: Path, is_record: bool = True) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the top-level object and every object in an array, each with its JSON path."""
    if isinstance(value, list):
        for item in reversed(value):
            yield from _list_records(item, path)
    elif isinstance(value, dict):
        if is_record:
            yield path, value
        for key, inner in value.items():
            yield from _list_records(inner, (*path, key), False)


def _list_paths(value: Any, path: Path, columns: Columns) -> Iterator[Path]:
    if isinstance(value, list) and value:
        if any(_is_record(item, columns) for item in value):
            yield path
        else:
            records = (item for item in value if isinstance(item, dict))
            yield from dict.fromkeys(found for item in records for found in _list_paths(item, path, columns))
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
    found = [look_up(value, name) for name in columns.main] if isinstance(value, dict) else []
    return any(isinstance(content, Items) or _is_content(content, columns) for content in found)


def _is_keyed(value: dict[str, Any], columns: Columns) -> bool:
    """Recognise an object that maps ids to records. Bare texts need numeric keys, unlike a record's fields."""
    if all(_is_record(item, columns) for item in value.values()):
        return True
    has_ids = columns.settings.columns or all(key.isdigit() for key in value)
    return bool(has_ids) and all(_is_content(item, columns) for item in value.values())


def _is_split(value: Any, columns: Columns) -> bool:
    """Recognise pandas' orient="split"."""
    if not (isinstance(value, dict) and isinstance(value.get("columns"), list) and "data" in value):
        return False
    return bool(columns.find_main(list(map(str, value["columns"]))))


def _is_by_column(value: Any, columns: Columns) -> bool:
    """Recognise an array or an object for each column, as `datasets` and by default pandas write them."""
    if not isinstance(value, dict) or {type(column) for column in value.values()} not in ({list}, {dict}):
        return False
    mains = [value[name] for name in columns.find_main(value)]
    cells = [cell for main in mains for cell in (main.values() if isinstance(main, dict) else main)]
    return any(cell is not None and _is_content(cell, columns) for cell in cells)
