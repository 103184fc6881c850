"""Detecting from word boundaries that span offsets count UTF-16 units or bytes instead of characters."""

from collections import Counter
from typing import Any, NamedTuple

from ..documents import Unreadable
from .given import is_inside_word
from .spans import UNIT_NAMES, locate_spans


class OtherUnit(NamedTuple):
    """A record whose span offsets match word boundaries only if they count UTF-16 units or bytes, not characters."""

    unit: str
    record: int  # the number of the first record with such evidence
    problem: str
    detail: str  # quotes the record


class SpanUnitDetector:
    """Looks for spans that fall on word boundaries only if they count UTF-16 units or bytes.

    Spans that deliberately cut words, such as morphemes, sometimes fit another unit by chance. So for each unit, we
    compare the number of records that it aligns with words to the number that it shifts without aligning them.
    """

    def __init__(self) -> None:
        self._aligned: Counter[str] = Counter()
        self._misaligned: Counter[str] = Counter()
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
                self._aligned[unit] += 1
                words = ", ".join(repr(text[start:end][:60]) for start, end in found[:3])
                problem = f"the spans are whole words only if they count {UNIT_NAMES[unit]}, not characters"
                self._first.setdefault(unit, OtherUnit(unit, record, problem, f": {words}"))
            elif found != as_characters:
                self._misaligned[unit] += 1

    def find_other_unit(self) -> OtherUnit | None:
        """Return an example record for the most likely unit, or None if the offsets seem to count characters."""
        likely = (unit for unit, count in self._aligned.most_common() if count >= self._misaligned[unit])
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
