"""Distances between the groups of each key, from one pass over a table."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import group_rows, offsets
from ..errors import WordtableError
from ..table.reader import Table


@dataclass
class _Group:
    sum: np.ndarray
    unit_sum: np.ndarray  # the mean cosine over all pairs of two groups is the product of their mean unit vectors
    count: int = 0


@dataclass(frozen=True)
class Comparison:
    ranking: pa.Table
    values: list[Any]  # of the column that is compared by, in order
    rows_skipped: int  # without pieces, a key or a group
    keys_skipped: list[Any] = field(default_factory=list)  # that are in one group only


def compare_groups(table: Table, key: str, by: str) -> Comparison:
    """Rank each key's pairs of consecutive groups by their average pairwise cosine distance."""
    groups, skipped = _sum_groups(table, key, by)
    values = sorted({value for of_key in groups.values() for value in of_key}, key=_order(groups))
    if len(values) < 2:
        found = f"only the value {values[0]!r}" if values else "no value"
        raise WordtableError(f"compare.by={by} has {found} in the table, and a comparison needs two groups.")
    place, rows, alone = {value: number for number, value in enumerate(values)}, [], []
    for name, of_key in groups.items():
        pairs = list(pairwise(sorted(of_key, key=place.__getitem__)))
        alone += [] if pairs else [name]
        for first, second in pairs:
            one, other = of_key[first], of_key[second]
            apd = 1 - one.unit_sum @ other.unit_sum / (one.count * other.count)
            prototype = 1 - one.sum @ other.sum / max(np.linalg.norm(one.sum) * np.linalg.norm(other.sum), 1e-300)
            rows.append((name, first, second, one.count, other.count, max(float(apd), 0.0), max(float(prototype), 0.0)))
    if not rows:
        raise WordtableError(
            f"Each {key} (compare.key) occurs in only one group of {by}, so there is nothing to compare."
        )
    kinds = {"key": table.schema.field(key).type} | dict.fromkeys(("first", "second"), table.schema.field(by).type)
    kinds |= dict.fromkeys(("count_first", "count_second"), pa.int64()) | dict.fromkeys(
        ("apd", "prototype"), pa.float64()
    )
    ranking = pa.table(list(map(list, zip(*rows, strict=True))), schema=pa.schema(kinds))
    return Comparison(ranking.sort_by([("apd", "descending"), ("key", "ascending")]), values, skipped, alone)


def _order(groups: dict[Any, dict[Any, _Group]]) -> Any:
    """Return the key to sort the values by. Text that is all numbers, as from a CSV file, sorts as numbers."""
    try:
        numbers = {value: float(value) for of_key in groups.values() for value in of_key if isinstance(value, str)}
    except ValueError:
        numbers = {}
    return lambda value: (numbers.get(value, 0), value)


def _sum_groups(table: Table, key: str, by: str) -> tuple[dict[Any, dict[Any, _Group]], int]:
    groups: dict[Any, dict[Any, _Group]] = defaultdict(dict)
    skipped = 0
    for rows, vectors in table.batches(8192, [key, by]):
        vectors = vectors.astype(np.float32, copy=False)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        usable = np.flatnonzero((lengths > 0) & ~is_blank(rows[key]) & ~is_blank(rows[by]))
        skipped += len(rows) - len(usable)
        if not len(usable):
            continue
        group, first = group_rows(rows.take(usable).columns)
        order, edges = usable[np.argsort(group, kind="stable")], offsets(np.bincount(group)).tolist()
        weights, vectors = np.stack([np.ones(len(order), np.float32), 1 / lengths[order]]), vectors[order]
        names = rows.take(usable[first]).to_pydict()
        for name, value, (start, end) in zip(names[key], names[by], pairwise(edges), strict=True):
            found = groups[name].get(value) or groups[name].setdefault(
                value, _Group(np.zeros(table.dim), np.zeros(table.dim))
            )
            total, unit_total = weights[:, start:end] @ vectors[start:end]
            found.sum += total
            found.unit_sum += unit_total
            found.count += end - start
    return groups, skipped


def is_blank(column: pa.ChunkedArray) -> np.ndarray:
    """Tell where a value is missing. A CSV file gives empty text for that."""
    blank = column.is_null(nan_is_null=True).to_numpy()
    return blank | pc.equal(column, "").fill_null(True).to_numpy() if pa.types.is_string(column.type) else blank
