"""What to call a table's rows, and how to put any value into one cell of a line."""

import re
from collections.abc import Iterator
from typing import Any

from .reader import Table, record_of

_UNSAFE = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]|^[\s\ufeff]|\s$")
_NAMED = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}


def escape_line(word: str) -> str:
    """Escape all that could end a line or a cell, or be trimmed. No two words come out the same."""
    return _UNSAFE.sub(lambda match: _NAMED.get(match[0]) or rf"\u{ord(match[0]):04x}", word) or r"\e"


def format_cell(value: Any) -> str:
    """Format any value for a tab-separated line. Null is an empty cell."""
    return (
        ""
        if value is None
        else escape_line(f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else str(value))
    )


def list_key_columns(table: Table) -> list[str]:
    """Name the columns that say what a row is of: those of types.by, or else `word`."""
    names = table.schema.names
    return names[: names.index("count")] if record_of(table).merged else ["word"]


def list_kept_columns(table: Table) -> list[str]:
    """Name the columns that came from corpus.keep_columns."""
    record = record_of(table)
    return (
        [] if record.merged else [name.rpartition(" as ")[2] for name in record.settings.get("corpus.keep_columns", ())]
    )


def read_labels(table: Table) -> Iterator[str]:
    """Yield each row's word. A key of several columns is joined by |, as in bank|NOUN."""
    for rows in table.row_groups(list_key_columns(table)):
        for values in zip(*(column.to_pylist() for column in rows.columns), strict=True):
            yield "|".join("" if value is None else str(value) for value in values)
