"""Distances between a key's groups, computed from sums that are gathered in one pass over the table."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from .batches import Cell, CellBatch
from .senses import Senses

_NONE = np.zeros(0)
MAX_SCORES = {"apd": 2.0, "prototype": 2.0, "jsd": 1.0}


@dataclass
class CellSums:
    sum: np.ndarray  # empty for a cell that is only counted
    unit_sum: np.ndarray
    senses: np.ndarray  # the number of usages of each sense
    count: int = 0
    bundle_count: int = 0


@dataclass
class TableSums:
    cells: dict[Cell, CellSums] = field(default_factory=dict)
    unknown_rows: int = 0
    blank_rows: int = 0


def sum_cells(batches: Iterable[CellBatch], dim: int, wanted: Container[Cell], senses: Senses | None) -> TableSums:
    """Count the usages of every cell. For the `wanted` cells, also sum the raw vectors and the unit vectors."""
    sums = TableSums()
    for batch in batches:
        sums.unknown_rows += batch.unknown_rows
        sums.blank_rows += batch.blank_rows
        weights = np.stack([np.ones_like(batch.lengths), 1 / batch.lengths])
        sense = senses.assign(batch)[0] if senses else None
        spans = pairwise(batch.cell_edges.tolist())
        for cell, (start, end), bundles in zip(batch.cells, spans, np.diff(batch.first_bundles).tolist(), strict=True):
            if cell not in sums.cells:
                sizes = (dim, dim, senses.count(cell.key) if senses else 0)
                sums.cells[cell] = CellSums(*(np.zeros(size) if cell in wanted else _NONE for size in sizes))  # type: ignore[arg-type]
            found = sums.cells[cell]
            found.count += end - start
            found.bundle_count += bundles
            if cell in wanted:
                total, unit_total = weights[:, start:end] @ batch.vectors[start:end]
                found.sum += total
                found.unit_sum += unit_total
                if sense is not None:
                    found.senses += np.bincount(sense[start:end], minlength=len(found.senses))
    return sums


def measure(name: str, one: CellSums, other: CellSums) -> float:
    """Compute one of the scores in `MAX_SCORES` between two cells."""
    if name == "jsd":
        return float(measure_jsd(one.senses, other.senses))
    if name == "apd":  # the mean cosine over all pairs of usages equals the dot product of the mean unit vectors
        cosine = one.unit_sum @ other.unit_sum / (one.count * other.count)
    else:  # the prototype score compares the two mean vectors
        cosine = one.sum @ other.sum / max(np.linalg.norm(one.sum) * np.linalg.norm(other.sum), 1e-300)
    return max(float(1 - cosine), 0.0)


def measure_jsd(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Compute the Jensen-Shannon distance, from 0 to 1, between counts along the last axis."""
    from scipy.spatial.distance import jensenshannon

    with np.errstate(invalid="ignore"):  # between equal shares, rounding may give the root of a negative number
        return np.nan_to_num(jensenshannon(one, other, base=2, axis=-1))
