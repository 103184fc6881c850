"""Choosing a table's rows by the values of their columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Flags
from ..errors import WordtableError
from ..runtime.logs import list_some
from .reader import Table, require_columns


class RowFilter:
    """Matches the rows that have, in each of some columns, a given value or one of a list."""

    def __init__(self, table: Table, key: str, wanted: Mapping[str, Any]) -> None:
        """`key` is the setting that asks for them. A value that no row has is refused."""
        self.columns = list(map(str, wanted))
        require_columns(table, key, self.columns)
        self._values = [_read_values(table, key, str(name), values) for name, values in wanted.items()]

    def match(self, rows: pa.Table) -> Flags:
        matches = np.ones(len(rows), bool)
        for name, values in zip(self.columns, self._values, strict=True):
            matches &= pc.is_in(rows[name], values).to_numpy()
        return matches


def _read_values(table: Table, key: str, name: str, wanted: Any) -> pa.Array:
    """Give values the column's type."""
    classes = table.classes.get(name, [])
    listed = wanted if isinstance(wanted, list | tuple) else [wanted]
    texts = [None if one is None else str(one) for one in listed]
    if classes and not any(map(str.isdecimal, classes)):  # then a class's number cannot be taken for another's name
        by_number = {str(number): one for number, one in enumerate(classes)}
        texts = [text and by_number.get(text, text) for text in texts]
    if unknown := [one for one, text in zip(listed, texts, strict=True) if classes and text not in (None, *classes)]:
        raise WordtableError(f"{key}: no row has {unknown[0]!r} in {name}. It has {list_some(classes)}.")
    try:
        values = pa.array(texts, pa.string()).cast(table.schema.field(name).type)
    except pa.ArrowException:
        values = pa.array([], table.schema.field(name).type)
    examples: list[Any] = []
    for rows in table.row_groups([name]):
        if pc.any(pc.is_in(rows[name], values)).as_py():
            return values
        examples = examples or classes or pc.unique(rows[name]).to_pylist()
    raise WordtableError(f"{key}: no row has {wanted!r} in {name}. It has {list_some(list(map(str, examples)))}.")
