"""Distances between the groups of a key, from sums that one pass over a table gathers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from .batches import Batch, Cell


@dataclass
class CellSums:
    sum: np.ndarray
    unit_sum: np.ndarray
    count: int = 0
    parts: int = 0


@dataclass
class TableSums:
    cells: dict[Cell, CellSums] = field(default_factory=dict)
    unknown_rows: int = 0
    blank_rows: int = 0


def sum_cells(batches: Iterable[Batch], dim: int) -> TableSums:
    """Add up the vectors of each cell, as they are and at unit length."""
    sums = TableSums()
    for batch in batches:
        sums.unknown_rows += batch.unknown_rows
        sums.blank_rows += batch.blank_rows
        weights = np.stack([np.ones_like(batch.lengths), 1 / batch.lengths])
        spans = pairwise(batch.cell_edges.tolist())
        for cell, (start, end), parts in zip(batch.cells, spans, np.diff(batch.first_parts).tolist(), strict=True):
            if cell not in sums.cells:
                sums.cells[cell] = CellSums(np.zeros(dim), np.zeros(dim))
            found = sums.cells[cell]
            total, unit_total = weights[:, start:end] @ batch.vectors[start:end]
            found.sum += total
            found.unit_sum += unit_total
            found.count += end - start
            found.parts += parts
    return sums


def measure_apd(one: CellSums, other: CellSums) -> float:
    """Compute the mean cosine distance over all pairs. Their mean cosine is the product of the mean unit vectors."""
    return max(float(1 - one.unit_sum @ other.unit_sum / (one.count * other.count)), 0.0)


def measure_prototype(one: CellSums, other: CellSums) -> float:
    """Compute the cosine distance of the two means."""
    lengths = max(np.linalg.norm(one.sum) * np.linalg.norm(other.sum), 1e-300)
    return max(float(1 - one.sum @ other.sum / lengths), 0.0)
