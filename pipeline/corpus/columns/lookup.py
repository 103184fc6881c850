"""Finding a column by its name, which may be dotted, in a header or a record."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

ABSENT = object()  # returned for a column that a record lacks


class Items(list[Any]):
    """The values that a name such as `messages.content` selects from a list of records, one for each record."""

    def __init__(self, values: Iterable[Any], records: list[Any]) -> None:
        super().__init__(values)
        self.origin = id(records)  # identifies the list, so that columns from the same list can be paired


def match_names(wanted: str, names: Collection[str]) -> list[str]:
    """Find the exact name, or else those that differ from it only in case or surrounding spaces."""
    exact = [name for name in names if name == wanted]
    return exact or [name for name in names if name.strip().casefold() == wanted.strip().casefold()]


def look_up(value: Any, name: str) -> Any:
    """Follow a dotted name into nested records. In a list, a number selects one item and a name applies to all."""
    if isinstance(value, list):
        number, _, rest = name.partition(".")
        if number.isdecimal() and not any(isinstance(item, Mapping) and number in item for item in value):
            item = value[int(number)] if int(number) < len(value) else None
            return look_up(item, rest) if rest else item
        found = [look_up(item, name) for item in value]
        is_absent = found and all(item is ABSENT for item in found)
        return ABSENT if is_absent else Items((None if item is ABSENT else item for item in found), value)
    if not isinstance(value, Mapping):
        return None if value is None else ABSENT
    if name in value:
        return value[name]
    names = match_names(name, value)
    if len(names) == 1:
        return value[names[0]]
    for outer, inner in split_dotted(name):
        names = match_names(outer, value)
        nested = look_up(value[names[0]], inner) if len(names) == 1 else ABSENT
        if nested is not ABSENT:
            return nested
    return ABSENT


def split_dotted(name: str) -> list[tuple[str, str]]:
    """List the ways to split a name in two at a dot, starting from the last dot."""
    return [(name[:at], name[at + 1 :]) for at in reversed(range(len(name))) if name[at] == "."]


def list_names(record: Mapping[str, Any]) -> list[str]:
    """List a record's column names, and dotted names such as `user.id` for the fields one level below."""
    firsts = {name: value[0] if isinstance(value, list) and value else value for name, value in record.items()}
    inner = [f"{name}.{part}" for name, value in firsts.items() if isinstance(value, dict) for part in value]
    return [*record, *inner]


def find_longest_text(record: Mapping[str, Any]) -> str | None:
    """Return the name of the record's column with the most words. Ties go to the one with the most characters."""
    texts = {name: value[0] if isinstance(value, Items) and value else value for name, value in record.items()}
    sizes = {name: (len(text.split()), len(text)) for name, text in texts.items() if isinstance(text, str)}
    return max(sizes, key=sizes.__getitem__, default=None)
