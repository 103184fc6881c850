"""Finds each key's senses by clustering a sample of its usages, and assigns every usage to the nearest sense."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import Ints
from ..errors import WordtableError
from ..table.reader import Table
from .batches import Cell, CellBatch, read_batches
from .clustering import LEAST_USAGES, find_centres, make_directions
from .samples import open_samples

MOST_USAGES = 500  # the size of the sample that is clustered for one key


@dataclass(frozen=True)
class Senses:
    centres: dict[Any, np.ndarray]  # [senses, dim], for each key that has several or is to be shown

    def count(self, key: Any) -> int:
        return len(self.centres[key]) if key in self.centres else 1

    def assign(self, batch: CellBatch) -> tuple[Ints, np.ndarray]:
        """Return the nearest sense of each usage, and the usage's cosine with that sense's centroid."""
        senses = np.zeros(len(batch.vectors), np.int64)
        cosines = np.zeros(len(batch.vectors), np.float32)
        directions = make_directions(batch.vectors)
        for cell, (start, end) in zip(batch.cells, pairwise(batch.cell_edges.tolist()), strict=True):
            if cell.key in self.centres:
                found = directions[start:end] @ self.centres[cell.key].T
                senses[start:end], cosines[start:end] = found.argmax(axis=1), found.max(axis=1)
        return senses, cosines


def require_scipy(asker: str) -> None:
    if not find_spec("scipy"):
        raise WordtableError(f'{asker} needs SciPy: pip install ".[senses]".')


def find_senses(table: Table, key: str, distance: float, keys: Collection[Any] | None = None, shown: int = 0) -> Senses:
    """Find the senses of `keys`, or of all keys, in two passes over the table.

    A key with only one sense keeps its centroid only if it is among the `shown` most frequent keys.
    """
    counts: Counter[Cell] = Counter()
    for batch in read_batches(table, key):
        counts.update(dict(zip(batch.cells, np.diff(batch.cell_edges).tolist(), strict=True)))
    frequent = {cell for cell, _ in counts.most_common(shown)}
    sampled = {
        cell: count
        for cell, count in counts.items()
        if (count >= 2 * LEAST_USAGES or cell in frequent) and (keys is None or cell.key in keys)
    }
    centres = {}
    with open_samples(sampled, table.dim, MOST_USAGES) as samples:
        for batch in read_batches(table, key):
            samples.add(replace(batch, bundle_edges=np.arange(len(batch.vectors) + 1)), make_directions(batch.vectors))
        for cell in sampled:
            found = find_centres(samples.read(cell)["mean"].astype(np.float32), distance)
            if len(found) > 1 or cell in frequent:
                centres[cell.key] = found
    return Senses(centres)
