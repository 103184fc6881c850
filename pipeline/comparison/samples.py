"""A sample of the usages of each key in each group. It is stored in a temporary file, to save memory."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np

from ..arrays import offsets, ranges
from ..errors import WordtableError, cause
from .batches import Cell, CellBatch

MOST_BUNDLES = 200  # of one cell
_SCATTER = 2654435761  # Knuth's multiplicative hash


class Samples:
    """Stores a stratified sample of each cell's bundles. A bundle is a cell's usages from one document in one batch.

    If a cell has more than `most` bundles, they are divided into `most` strata of consecutive bundles, and one bundle
    is drawn from each. Each drawn bundle has a fixed slot in the file.
    """

    def __init__(self, file: IO[bytes], bundle_counts: Mapping[Cell, int], dim: int, most: int) -> None:
        self._file = file
        self._dtype = np.dtype([("doc_index", np.int64), ("count", np.int32), ("mean", np.float16, (dim,))])
        self._numbers = {cell: number for number, cell in enumerate(bundle_counts)}
        self._bundle_counts = np.array([*bundle_counts.values(), 1])  # the last entry is for all unsampled cells
        self._slots = np.append(np.minimum(self._bundle_counts[:-1], most), 0)
        self._first_slots = offsets(self._slots)
        self._seen = np.zeros_like(self._bundle_counts)

    def add(self, batch: CellBatch, features: np.ndarray) -> None:
        """For each of the batch's bundles that is drawn, store the mean of `features`, which has a row per usage."""
        numbers = np.array([self._numbers.get(cell, -1) for cell in batch.cells], np.int64)
        counts = np.diff(batch.first_bundles)
        owner = np.repeat(numbers, counts)
        place = ranges(self._seen[numbers], counts)
        self._seen[numbers] += counts
        slot = place * self._slots[owner] // self._bundle_counts[owner]
        low, high = (-(-edge * self._bundle_counts[owner] // self._slots[owner].clip(1)) for edge in (slot, slot + 1))
        is_drawn = place == low + (slot * _SCATTER >> 16) % (high - low)  # a fixed stride could alias periodic data
        chosen = np.flatnonzero(is_drawn & (owner >= 0))
        starts = batch.bundle_edges[chosen]
        sizes = batch.bundle_edges[chosen + 1] - starts

        means = features[starts]
        for at in np.flatnonzero(sizes > 1).tolist():
            means[at] = features[starts[at] : starts[at] + sizes[at]].mean(axis=0)
        bundles = np.empty(len(chosen), self._dtype)
        bundles["doc_index"] = batch.doc_index[starts]
        bundles["count"] = sizes
        bundles["mean"] = means

        positions = (self._first_slots[owner] + slot)[chosen] * self._dtype.itemsize
        _, firsts, lengths = np.unique(owner[chosen], return_index=True, return_counts=True)
        for first, length in zip(firsts.tolist(), lengths.tolist(), strict=True):
            self._file.seek(positions[first])
            self._file.write(bundles[first : first + length].tobytes())

    def read(self, cell: Cell) -> np.ndarray:
        """Return a cell's sampled bundles as a structured array: `doc_index`, `count` of usages, and `mean` vector."""
        number = self._numbers[cell]
        self._file.seek(self._first_slots[number] * self._dtype.itemsize)
        return np.frombuffer(self._file.read(self._slots[number] * self._dtype.itemsize), self._dtype)


@contextlib.contextmanager
def open_samples(bundle_counts: Mapping[Cell, int], dim: int, most: int = MOST_BUNDLES) -> Iterator[Samples]:
    """Yield an empty `Samples` in a temporary file, for at most `most` vectors of size `dim` from each cell.

    `bundle_counts` has the cells to sample, each with its number of bundles in the whole table.
    """
    try:
        with tempfile.TemporaryFile() as file:
            yield Samples(file, bundle_counts, dim, most)
    except OSError as error:
        raise WordtableError(
            f"The sample of usages cannot be kept in {tempfile.gettempdir()}: {cause(error)}.\n"
            "Set TMPDIR to a folder with more room."
        ) from None
