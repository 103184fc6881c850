"""Words, tags and spans in the shapes that tools store them in."""

import ast
import json
import warnings
from typing import Any

from .documents import Unreadable


def list_in_cell(cell: str) -> list[Any] | None:
    """The list in a CSV cell, written as JSON or as pandas writes it."""
    if not cell.lstrip().startswith("["):
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(cell)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    # NumPy prints ['a' 'b'], which Python would read as the one word ab.
    return value if isinstance(value, list) and repr(value) == cell else None


def as_list(value: Any, column: str) -> list[Any]:
    if value is None or value == "":
        return []
    found = list_in_cell(value) if isinstance(value, str) else value
    if not isinstance(found, list):
        raise Unreadable(f"{column!r} holds {repr(value)[:60]}, which is not a list, as JSON or Python writes one")
    return found


def as_spans(value: Any, column: str, length: int) -> list[tuple[int, int]]:
    """A list of spans or one alone, each a pair or an object with `start` and `end`."""
    if isinstance(value, dict):
        starts, ends = value.get("start"), value.get("end")
        several = isinstance(starts, list) and isinstance(ends, list) and len(starts) == len(ends)
        value = list(zip(value["start"], value["end"], strict=True)) if several else [value]
    spans = as_list(value, column)
    return [_span(span, length) for span in ([spans] if spans and type(spans[0]) is int else spans)]


def _span(span: Any, length: int) -> tuple[int, int]:
    pair = [span.get("start"), span.get("end")] if isinstance(span, dict) else span
    if not isinstance(pair, list | tuple) or len(pair) != 2 or any(type(edge) is not int for edge in pair):
        raise Unreadable(f"the span {repr(span)[:60]} is not [start, end] in whole numbers")
    start, end = pair
    if not 0 <= start <= end <= length:
        raise Unreadable(
            f"the span [{start}, {end}] lies outside its text of {length} characters, or ends before it starts"
        )
    return start, end
