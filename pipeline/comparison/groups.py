"""The group of each row: a column's value, or the bin of its date or number."""

from decimal import Decimal, InvalidOperation
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import WordtableError
from ..table.reader import Table, require_columns
from .dates import parse_date

_PERIODS = ("year", "decade", "month")


class Groups:
    """Gives each row its group, according to compare.by and compare.bins, or senses.by and senses.bins."""

    def __init__(self, table: Table, section: str, column: str, bins: str | None) -> None:
        require_columns(table, f"{section}.by", [column])
        self.column = column
        self.type = table.schema.field(column).type
        self._asked = f"{section}.bins={bins}"
        self._bins = bins
        self._width = None if bins is None or bins in _PERIODS else _parse_number(bins)
        if bins is not None and bins not in _PERIODS and not (self._width and self._width > 0):
            raise WordtableError(f"{self._asked} is not year, decade, month, or a width above 0.")
        if bins:
            self.type = pa.string() if bins == "month" else pa.float64() if (self._width or 0) % 1 else pa.int64()

    def read(self, rows: pa.Table) -> pa.ChunkedArray:
        values = rows[self.column]
        if not self._bins:
            return values
        distinct = pc.unique(values)
        bins = pa.array(map(self._find_bin, distinct.to_pylist()), self.type)
        return bins.take(pc.index_in(values, distinct))

    def _find_bin(self, value: Any) -> Any:
        """Return the start of the value's bin, or None for a missing value."""
        if value is None or value != value or not str(value).strip():
            return None
        if self._width:
            number = _parse_number(str(value))
            if number is None or abs(number) > 1 << 62:
                raise WordtableError(f"{self._asked} is for numbers, and {self.column} has {str(value)[:60]!r}.")
            start = (number / self._width).to_integral_value("ROUND_FLOOR") * self._width
            return float(start) if self._width % 1 else int(start)
        year, month = parse_date(value)
        if year is None or (self._bins == "month" and month is None):
            raise WordtableError(
                f"{self._asked}: the {self._bins} of {str(value)[:60]!r} in {self.column} is missing or ambiguous.\n"
                "Write dates as in 2024-01-31. For numbers, give the width of a bin."
            )
        return {"year": year, "decade": year // 10 * 10, "month": f"{year:04}-{month or 0:02}"}[self._bins or ""]


def _parse_number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None
