"""Reads a table's usages in batches, sorted by key and group."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Flags, Ints, group_rows, offsets
from ..table.labels import is_unknown, list_status_column
from ..table.reader import Table
from .groups import Groups


class Cell(NamedTuple):
    """The usages of one key in one group, such as those of `bank` in 1990."""

    key: Any
    group: Any


@dataclass(frozen=True)
class CellBatch:
    """A batch of usages, sorted by cell. A bundle is the consecutive usages that share a cell and a document."""

    cells: list[Cell]
    cell_edges: Ints  # where each cell's rows start, and where the last one's end
    bundle_edges: Ints  # the same for the bundles
    rows: pa.Table  # all rows that were read, including those that are not usages
    places: Ints  # the index in `rows` of each usage
    doc_index: Ints
    vectors: np.ndarray  # [rows, dim]
    lengths: np.ndarray
    unknown_rows: int
    blank_rows: int  # without a vector, a key or a group

    @property
    def unit_vectors(self) -> np.ndarray:
        return self.vectors / self.lengths[:, None]

    @property
    def first_bundles(self) -> Ints:
        """Return the index of each cell's first bundle, followed by the total number of bundles."""
        return np.searchsorted(self.bundle_edges, self.cell_edges)


def read_batches(
    table: Table, key: str, groups: Groups | None = None, more: Sequence[str] = (), only: Collection[Any] | None = None
) -> Iterator[CellBatch]:
    """Yield the rows that have a vector, a key and a group, and whose status is not unknown.

    `key` names the key column, and `more` names further columns to read. With `only`, the rows of other keys
    are skipped. Every pass gives the same batches.
    """
    columns = [key, "doc_index", *([groups.column] if groups else []), *more, *list_status_column(table)]
    for rows, vectors in table.batches(8192, list(dict.fromkeys(columns))):
        if only is not None:
            is_wanted = pc.is_in(rows[key], pa.array(list(only), rows[key].type)).to_numpy()
            if not is_wanted.any():
                continue
            rows, vectors = rows.filter(is_wanted), vectors[is_wanted]
        vectors = vectors.astype(np.float32, copy=False)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        unknown = is_unknown(rows)
        names = pa.table({"key": rows[key], "group": groups.read(rows) if groups else np.zeros(len(rows), bool)})
        usable = np.flatnonzero((lengths > 0) & ~unknown & ~is_blank(names["key"]) & ~is_blank(names["group"]))
        cell, first = group_rows(names.take(usable).columns)
        names = names.take(usable[first])
        order = usable[np.argsort(cell, kind="stable")]
        doc_index = rows["doc_index"].to_numpy()[order]
        cell_edges = offsets(np.bincount(cell))
        yield CellBatch(
            cells=list(map(Cell, names["key"].to_pylist(), names["group"].to_pylist())),
            cell_edges=cell_edges,
            bundle_edges=np.union1d(cell_edges, np.flatnonzero(np.diff(doc_index)) + 1),
            rows=rows,
            places=order,
            doc_index=doc_index,
            vectors=vectors[order],
            lengths=lengths[order],
            unknown_rows=int(unknown.sum()),
            blank_rows=len(rows) - len(usable) - int(unknown.sum()),
        )


def count_cells(table: Table, key: str, groups: Groups) -> Counter[Cell]:
    """Count the rows of each key in each group, without reading a vector."""
    counts: Counter[Cell] = Counter()
    for rows in table.row_groups([key, groups.column]):
        found = groups.read(rows)
        is_given = ~is_blank(found)
        counts.update(map(Cell, rows[key].filter(is_given).to_pylist(), found.filter(is_given).to_pylist()))
    return counts


def is_blank(column: pa.ChunkedArray) -> Flags:
    """Tell which values are missing. The empty string counts too, since a CSV file has no nulls."""
    blank = column.is_null(nan_is_null=True).to_numpy()
    if pa.types.is_string(column.type):
        return blank | pc.equal(column, "").fill_null(True).to_numpy()
    return blank
