"""Parses dates, and labels such as `Q1 2024` or `week 9`, into numbers by which groups are binned and sorted."""

import datetime
import re
from typing import Any, NamedTuple

NUMBER, MONTH, WEEKDAY = "<number>", "<month>", "<weekday>"

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_NAMES = {
    name[:length]: (kind, number)
    for kind, names in ((MONTH, _MONTHS), (WEEKDAY, _WEEKDAYS))
    for number, name in enumerate(names.split(), 1)
    for length in range(3, len(name) + 1)
}
_TOKEN = re.compile(r"(?P<digits>\d{1,30})(?:(?:st|nd|rd|th)\b)?|(?P<letters>[^\W\d_]+)|\S")
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)|(\d\d)\d\d)(?!\d)")  # 2024-01 or 20240131
_TIME_ZONE = re.compile(r"\+\d{4}(?!\d)|\s-\d{4}$")


class Label(NamedTuple):
    """`3 May` has the pattern (NUMBER, MONTH) and the fields ("3", "5")."""

    pattern: tuple[str, ...]  # the tokens, with NUMBER, MONTH or WEEKDAY in place of each field
    fields: tuple[str, ...]  # the digits of each field

    def find_fields(self, kind: str) -> list[int]:
        """List the indices of the fields of one kind."""
        kinds = [token for token in self.pattern if token in (NUMBER, MONTH, WEEKDAY)]
        return [index for index, found in enumerate(kinds) if found == kind]


def parse_label(text: str) -> Label:
    pattern = []
    fields = []
    for token in _TOKEN.finditer(text.casefold()):
        if token["digits"]:
            pattern.append(NUMBER)
            fields.append(token["digits"])
        elif token["letters"] in _NAMES:
            kind, number = _NAMES[token["letters"]]
            pattern.append(kind)
            fields.append(str(number))
        elif not (token[0] == "." and pattern[-1:] in ([MONTH], [WEEKDAY])):  # so that Jan. and May have one pattern
            pattern.append(token[0])
    return Label(tuple(pattern), tuple(fields))


def parse_date(value: Any) -> tuple[int | None, int | None]:
    """Return the year and the month, or None for one that is ambiguous. In 3/1/2024 only the year is certain."""
    if isinstance(value, datetime.date):
        return value.year, value.month
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if match := _YEAR_FIRST.match(text):
        month = int(match[2] or match[3])
        return int(match[1]), month if 1 <= month <= 12 else None
    label = parse_label(_TIME_ZONE.sub("", text))
    years = [int(label.fields[index]) for index in label.find_fields(NUMBER) if len(label.fields[index]) == 4]
    months = [int(label.fields[index]) for index in label.find_fields(MONTH)]
    return years[0] if len(years) == 1 else None, months[0] if len(months) == 1 else None
