"""Telling from word boundaries that spans count UTF-16 units or bytes, not characters."""

from collections import Counter
from typing import Any, NamedTuple

from ..documents import Unreadable
from .given import is_inside_word
from .spans import UNIT_NAMES, locate_spans


class OtherUnit(NamedTuple):
    """The sign that spans do not count characters."""

    unit: str
    record: int  # the first that shows it
    problem: str
    detail: str  # quotes the record


class UnitSurvey:
    """Looks for spans that lie on word boundaries only if they count UTF-16 units or bytes.

    Spans that are meant to cut words, as morphemes do, fit another unit now and then by chance. So the records that
    a unit mends are weighed against those that it moves and does not mend.
    """

    def __init__(self) -> None:
        self._mended: Counter[str] = Counter()
        self._not_mended: Counter[str] = Counter()
        self._first: dict[str, OtherUnit] = {}

    def add(self, spans: list[Any], text: str, record: int) -> None:
        """Count which units put one record's spans on word boundaries."""
        if text.isascii():
            return
        as_characters = try_unit(spans, text, "character")
        if _are_whole_words(as_characters, text):
            return
        for unit in ("utf16", "byte"):
            found = try_unit(spans, text, unit)
            if found and _are_whole_words(found, text):
                self._mended[unit] += 1
                words = ", ".join(repr(text[start:end][:60]) for start, end in found[:3])
                problem = f"the spans are whole words only if they count {UNIT_NAMES[unit]}, not characters"
                self._first.setdefault(unit, OtherUnit(unit, record, problem, f": {words}"))
            elif found != as_characters:
                self._not_mended[unit] += 1

    def find_other_unit(self) -> OtherUnit | None:
        """Return the sign of the unit that the records speak for, or None if that is characters."""
        likely = (unit for unit, count in self._mended.most_common() if count >= self._not_mended[unit])
        return next((self._first[unit] for unit in likely), None)


def try_unit(spans: list[Any], text: str, unit: str) -> list[tuple[int, int]] | None:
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
