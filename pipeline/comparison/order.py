"""The natural order of groups: numbers, dates, months, weekdays, and numbered labels such as Q1 or week 9."""

import math
import re
from collections.abc import Collection, Sequence
from itertools import permutations
from typing import Any

from .dates import MONTH, NUMBER, WEEKDAY, Label, parse_label

_MOST_FIELDS = 4  # for labels without a year, every order of the fields is tried, so their number is limited

SortKeys = list[tuple[float, ...]]  # a sort key for each label


def sort_naturally(values: Collection[Any]) -> list[Any] | None:
    """Sort distinct values in their natural order. Return None if there is no such order, or it is ambiguous."""
    if not all(isinstance(value, str) for value in values):
        return None if any(isinstance(value, bytes) for value in values) else sorted(values)
    texts = sorted(values)
    orders = set()
    for sort_keys in _read_as_numbers(texts) or _read_as_labels(texts):
        if len(set(sort_keys)) < len(texts):  # two labels have the same sort key, such as 1 and 01
            return None
        orders.add(tuple(text for _, text in sorted(zip(sort_keys, texts, strict=True))))
    return list(orders.pop()) if len(orders) == 1 else None


def _read_as_numbers(texts: Sequence[str]) -> list[SortKeys]:
    try:
        numbers = [int(text) if text.isdecimal() else float(text) for text in texts]
    except ValueError:
        return []
    if not all(-math.inf < number < math.inf for number in numbers):
        return []
    candidates: list[SortKeys] = [[(number,) for number in numbers]]
    if all(re.fullmatch(r"\d{4}\.(0?[1-9]|1[0-2])", text) for text in texts):  # 2024.9 may be a month
        candidates.append([tuple(map(int, text.split("."))) for text in texts])
    return candidates


def _read_as_labels(texts: Sequence[str]) -> list[SortKeys]:
    """Return the sort keys of every plausible interpretation, if the labels differ only in their fields."""
    labels = [parse_label(text) for text in texts]
    if len({label.pattern for label in labels}) != 1:
        return []
    pattern = labels[0].pattern
    columns = list(zip(*(label.fields for label in labels), strict=True))
    candidates: list[SortKeys] = [
        [tuple(int(label.fields[field]) for field in order) for label in labels]
        for order in _rank_fields(labels[0], columns)
    ]
    if len(columns) == 2 and f"{NUMBER}.{NUMBER}" in "".join(pattern) and not any(map(_is_year, columns[1:])):
        candidates.append([(float(".".join(label.fields)),) for label in labels])  # dose 0.25, or version 0.25
    return candidates


def _rank_fields(label: Label, columns: Sequence[Sequence[str]]) -> list[Sequence[int]]:
    """List the plausible orders of the fields, each from the most significant field to the least."""
    pattern = label.pattern
    numbers, months, weekdays = map(label.find_fields, (NUMBER, MONTH, WEEKDAY))
    year = next((field for field in numbers if _is_year(columns[field])), None)
    if year is not None:
        rest = [field for field in numbers if field != year]
        if months or numbers.index(year) != 2:
            return [[year, *months, *rest, *weekdays]]
        # In 3/1/2024 the month is either of the first two, unless it goes past 12.
        return [
            [year, month, day, *rest[2:], *weekdays]
            for month, day in permutations(rest[:2])
            if max(map(int, columns[month])) <= 12
        ]
    is_time = f"{NUMBER}:{NUMBER}" in "".join(pattern) and len(columns) == pattern.count(":") + 1
    is_day = len(months) == len(numbers) == 1 and any(len(digits) == 1 for digits in columns[numbers[0]])
    if is_time or is_day:
        return [[*months, *numbers, *weekdays]]
    varying = [field for field, column in enumerate(columns) if len(set(column)) > 1]
    return list(permutations(varying)) if len(varying) <= _MOST_FIELDS else []


def _is_year(column: Sequence[str]) -> bool:
    return all(len(digits) == 4 for digits in column)
