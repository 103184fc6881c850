"""What to call a table's rows, which of them stand for no word, and how to put any value into a cell of a line."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Flags
from ..runtime.logs import get_output
from .reader import Table, record_of

_UNSAFE = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]|^[\s\ufeff]|\s$")
_NAMED = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)[-=+@]")  # what a spreadsheet would compute; a negative number is safe


def escape_line(word: str) -> str:
    """Escape all that could end a line or a cell, or be trimmed. No two words come out the same.

    Programs read these escapes back, so unlike those of log lines they are part of the exported formats.
    """
    return _UNSAFE.sub(lambda match: _NAMED.get(match[0]) or rf"\u{ord(match[0]):04x}", word) or r"\e"


def format_cell(value: Any) -> str:
    """Format any value for a tab-separated line. Null is an empty cell, and a backslash disarms a formula."""
    if value is None:
        return ""
    if isinstance(value, float):
        is_float32 = abs(value) < 1e38 and float(np.float32(value)) == value and not value.is_integer()
        return str(np.float32(value)) if is_float32 else str(value)
    text = escape_line(str(value))
    return f"\\{text}" if _FORMULA.match(text) else text


def print_rows(rows: Iterable[Iterable[Any]]) -> None:
    """Print a tab-separated line for each row, with the quoting that csv.reader, pandas and spreadsheets expect."""
    csv.writer(get_output(), delimiter="\t", lineterminator="\n").writerows(map(format_cell, row) for row in rows)


def list_status_column(table: Table) -> list[str]:
    """Name the column that `is_unknown` reads, if the table has it. A table of types may not."""
    return ["status"] if "status" in table.schema.names else []


def is_unknown(rows: pa.Table) -> Flags:
    """Tell which rows have the status `unknown`. Their vectors say more about the unknown token than the word."""
    if "status" not in rows.column_names:
        return np.zeros(len(rows), bool)
    return pc.equal(rows["status"], "unknown").fill_null(False).to_numpy()


def read_known_vectors(table: Table) -> Iterator[np.ndarray]:
    """Yield the vectors of the rows whose status is not unknown, in batches, as little-endian float32."""
    for rows, vectors in table.batches(4096, list_status_column(table)):
        yield vectors[~is_unknown(rows)].astype("<f4", copy=False)


def count_unknown(table: Table) -> int:
    if not list_status_column(table):
        return 0
    return sum(int(is_unknown(rows).sum()) for rows in table.row_groups(["status"]))


def list_kept_columns(table: Table) -> list[str]:
    """Name the columns that came from corpus.keep_columns."""
    record = record_of(table)
    if not record.has_occurrences:
        return []
    return [name.rpartition(" as ")[2] for name in record.settings.get("corpus.keep_columns", ())]


def read_labels(table: Table, known_only: bool = False) -> Iterator[str]:
    """Yield each row's word. A key of several columns is joined by |, as in bank|NOUN."""
    keys = record_of(table).key_columns
    for rows in table.row_groups(list(dict.fromkeys([*keys, *list_status_column(table)]))):
        wanted = rows.filter(~is_unknown(rows)) if known_only else rows
        for values in zip(*(wanted[name].to_pylist() for name in keys), strict=True):
            yield "|".join("" if value is None else str(value) for value in values)
