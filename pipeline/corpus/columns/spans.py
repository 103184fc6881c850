"""Parsing spans in the shapes and offset units that annotation tools use."""

import re
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ...arrays import offsets
from ..documents import Unreadable, suggest
from .lists import as_list

_RANGE = r"\(?\s*(\d+)\s*[:,-]\s*(\d+)\s*\)?"
_RANGES = re.compile(rf"\s*{_RANGE}(?:[,;|\s]+{_RANGE})*\s*")
_NUMBER = re.compile(r"\s*(-?\d{1,18})(?:\.0)?\s*")
UNIT_NAMES = {"character": "characters", "utf16": "UTF-16 units", "byte": "bytes"}


def list_spans(value: Any, column: str) -> list[Any]:
    """Convert a cell that holds one span or several into a list of spans."""
    if isinstance(value, str) and _RANGES.fullmatch(value):
        return re.findall(_RANGE, value)
    if isinstance(value, dict):
        if not isinstance(value.get("start"), list):
            return [value]
        columns = {name: items for name, items in value.items() if isinstance(items, list)}
        if len(set(map(len, columns.values()))) > 1:
            raise Unreadable(f"the lists in {column!r} differ in length")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    spans = as_list(value, column)
    if spans and isinstance(spans[0], list) and any(isinstance(span, dict) for span in spans[0]):
        first, _, rest = column.partition(".")
        choice = suggest("To take the first list", spans_column=f"{first}.0.{rest}".rstrip("."))
        raise Unreadable(f"{column!r} holds several lists of spans", "", [choice])
    return [spans] if spans and _parse_integer(spans[0]) is not None else spans


def pair_columns(starts: Any, ends: Any, column: str) -> list[Any]:
    """Make spans of a column of starts and a column of ends. Two empty cells are no span."""
    if _parse_integer(starts) is not None:
        return [(starts, ends)]
    return list_spans({"start": as_list(starts, column), "end": as_list(ends, column)}, column)


def locate_spans(spans: list[Any], text: str, unit: str = "character") -> list[tuple[int, int]]:
    """Check each span against its text, and return it in Python indices."""
    length, to_index = _map_offsets(text, unit)
    found = []
    for span in spans:
        start, end = _parse_edges(span)
        if not 0 <= start <= end <= length:
            raise Unreadable(
                "a span lies outside its text, or ends before it starts",
                f": [{start}, {end}] in {length} {UNIT_NAMES[unit]}",
            )
        first, last = to_index(start), to_index(end)
        found.append((first, last))
        stated = span.get("text") if isinstance(span, dict) else None
        actual = text[first:last]
        if isinstance(stated, str) and stated.split() != actual.split():
            raise Unreadable(
                "a span's text does not match its offsets",
                f": [{start}, {end}] says it is {stated[:60]!r}, and is {actual[:60]!r}",
            )
    return found


def _parse_edges(span: Any) -> tuple[int, int]:
    """Return the start and end offsets of a span, in whichever supported notation it is written."""
    edges: Sequence[Any] = (None, None)
    if isinstance(span, str) and (match := re.fullmatch(_RANGE, span)):
        edges = match.groups()
    elif isinstance(span, dict):
        edges = (span.get("start"), span.get("end"))
    elif isinstance(span, list | tuple) and len(span) in (2, 3):  # the third is a label
        edges = span[:2]
    start, end = map(_parse_integer, edges)
    if start is None or end is None:
        raise Unreadable("a span is not [start, end] in whole numbers", f": {repr(span)[:60]}")
    return start, end


def _parse_integer(value: Any) -> int | None:
    if isinstance(value, str):
        match = _NUMBER.fullmatch(value)
        return int(match[1]) if match else None
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole and not isinstance(value, bool) else None


def _map_offsets(text: str, unit: str) -> tuple[int, Callable[[int], int]]:
    """Return the text's length in a unit, and a function from an offset in that unit to a Python index."""
    if unit == "character" or text.isascii():
        return len(text), int
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    # From each of these code points on, a character takes one more unit.
    steps = [0x10000] if unit == "utf16" else [0x80, 0x800, 0x10000]
    edges = offsets(1 + np.searchsorted(steps, codes, "right"))

    def to_index(offset: int) -> int:
        index = int(np.searchsorted(edges, offset))
        if edges[index] != offset:
            raise Unreadable("an offset lies inside a character", f": {offset}. Check corpus.span_unit={unit}")
        return index

    return int(edges[-1]), to_index
