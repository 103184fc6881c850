"""Spans in the shapes and units that annotation tools store them in."""

import re
from collections import Counter
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ..arrays import offsets
from .documents import Unreadable
from .given import is_inside_word
from .lists import as_list

_RANGE = r"\(?\s*(\d+)\s*[:,-]\s*(\d+)\s*\)?"
_RANGES = re.compile(rf"\s*{_RANGE}(?:[,;|\s]+{_RANGE})*\s*")
_NUMBER = re.compile(r"\s*(-?\d{1,18})(?:\.0)?\s*")
_UNITS = {"character": "characters", "utf16": "UTF-16 units", "byte": "bytes"}
_OTHER_UNIT = "If the offsets count UTF-16 units or bytes, set corpus.span_unit"


def list_spans(value: Any, column: str) -> list[Any]:
    """Turn a cell into a list with an item for each span, whether it holds several or one alone."""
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
    return [spans] if spans and _as_number(spans[0]) is not None else spans


def pair_columns(starts: Any, ends: Any, column: str) -> list[Any]:
    """Make spans of a column of starts and a column of ends. Two empty cells are no span."""
    if _as_number(starts) is not None:
        return [(starts, ends)]
    return list_spans({"start": as_list(starts, column), "end": as_list(ends, column)}, column)


def locate_spans(spans: list[Any], text: str, unit: str = "character", advise: bool = True) -> list[tuple[int, int]]:
    """Check each span against its text, and return it in Python indices."""
    length, to_index = _measure(text, unit)
    advice = "" if text.isascii() or not advise else f". {_OTHER_UNIT}"
    found = []
    for span in spans:
        start, end = _read_edges(span)
        if not 0 <= start <= end <= length:
            raise Unreadable(
                "a span lies outside its text, or ends before it starts",
                f": [{start}, {end}] in {length} {_UNITS[unit]}{advice}",
            )
        found.append((to_index(start), to_index(end)))
        stated, actual = span.get("text") if isinstance(span, dict) else None, text[slice(*found[-1])]
        if isinstance(stated, str) and stated.split() != actual.split():
            raise Unreadable(
                "a span is not the text that it says it is",
                f": [{start}, {end}] says it is {stated[:60]!r}, and is {actual[:60]!r}{advice}",
            )
    return found


class OtherUnit(NamedTuple):
    """The sign that spans do not count characters."""

    unit: str
    record: int  # the first that shows it
    problem: str


class UnitSurvey:
    """Looks for spans that lie on word boundaries only if they count UTF-16 units or bytes.

    Spans that are meant to cut words, as morphemes do, fit another unit now and then by chance. So the records that
    a unit mends are weighed against those that it moves and does not mend.
    """

    def __init__(self) -> None:
        self._mended: Counter[str] = Counter()
        self._not_mended: Counter[str] = Counter()
        self._first: dict[str, OtherUnit] = {}

    def see(self, spans: list[Any], text: str, record: int) -> None:
        if text.isascii():
            return
        as_characters = _try_unit(spans, text, "character")
        if _are_whole_words(as_characters, text):
            return
        for unit in ("utf16", "byte"):
            found = _try_unit(spans, text, unit)
            if found and _are_whole_words(found, text):
                self._mended[unit] += 1
                words = ", ".join(repr(text[start:end][:60]) for start, end in found[:3])
                problem = f"the spans are whole words ({words}) only if they count {_UNITS[unit]}, not characters"
                self._first.setdefault(unit, OtherUnit(unit, record, problem))
            elif found != as_characters:
                self._not_mended[unit] += 1

    def result(self) -> OtherUnit | None:
        likely = (unit for unit, count in self._mended.most_common() if count >= self._not_mended[unit])
        return next((self._first[unit] for unit in likely), None)


def _try_unit(spans: list[Any], text: str, unit: str) -> list[tuple[int, int]] | None:
    try:
        return locate_spans(spans, text, unit)
    except Unreadable:
        return None


def _are_whole_words(spans: list[tuple[int, int]] | None, text: str) -> bool:
    return spans is not None and not any(
        is_inside_word(text, start)
        or is_inside_word(text, end)
        or (start < end and (text[start].isspace() or text[end - 1].isspace()))
        for start, end in spans
    )


def _read_edges(span: Any) -> tuple[int, int]:
    edges = re.findall(_RANGE, span)[0] if isinstance(span, str) and re.fullmatch(_RANGE, span) else span
    edges = [span.get("start"), span.get("end")] if isinstance(span, dict) else edges
    start, end = (
        map(_as_number, edges[:2]) if isinstance(edges, list | tuple) and len(edges) in (2, 3) else (None, None)
    )
    if start is None or end is None:
        raise Unreadable("a span is not [start, end] in whole numbers", f": {repr(span)[:60]}")
    return start, end


def _as_number(value: Any) -> int | None:
    if isinstance(value, str):
        match = _NUMBER.fullmatch(value)
        return int(match[1]) if match else None
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole and not isinstance(value, bool) else None


def _measure(text: str, unit: str) -> tuple[int, Callable[[int], int]]:
    """Return the text's length in a unit, and a function from an offset in that unit to a Python index."""
    if unit == "character" or text.isascii():
        return len(text), int
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    edges = offsets(1 + np.searchsorted([0x10000] if unit == "utf16" else [0x80, 0x800, 0x10000], codes, "right"))

    def to_index(offset: int) -> int:
        index = int(np.searchsorted(edges, offset))
        if edges[index] != offset:
            raise Unreadable("an offset lies inside a character", f": {offset}. Check corpus.span_unit={unit}")
        return index

    return int(edges[-1]), to_index
