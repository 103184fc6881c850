"""A sample of each cell's documents or rows. It is stored in a temporary file, so that it takes no memory."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np

from ..arrays import offsets, ranges
from ..errors import WordtableError, cause
from .batches import Cell, CellBatch

MOST_DOCUMENTS = 200  # of one cell
_SCATTER = 2654435761  # Knuth's multiplicative hash


class Samples:
    """Stores a stratified sample of each cell's parts.

    A cell has at most `most` slots. If it has more parts than that, they are divided into one stratum of consecutive
    parts for each slot, and one part is drawn from each stratum.
    """

    def __init__(self, file: IO[bytes], parts: Mapping[Cell, int], dim: int, most: int) -> None:
        self._file = file
        self._record = np.dtype([("doc_index", np.int64), ("count", np.int32), ("mean", np.float16, (dim,))])
        self._numbers = {cell: number for number, cell in enumerate(parts)}
        self._parts = np.array([*parts.values(), 1])  # the last entry stands for all cells that are not sampled
        self._slots = np.append(np.minimum(self._parts[:-1], most), 0)
        self._first_slots = offsets(self._slots)
        self._seen = np.zeros_like(self._parts)

    def add(self, batch: CellBatch, features: np.ndarray) -> None:
        """Store the mean of the rows' features for each part of this batch that is in the sample."""
        numbers = np.array([self._numbers.get(cell, -1) for cell in batch.cells], np.int64)
        counts = np.diff(batch.first_parts)
        owner = np.repeat(numbers, counts)
        place = ranges(self._seen[numbers], counts)
        self._seen[numbers] += counts
        slot = place * self._slots[owner] // self._parts[owner]
        low, high = (-(-edge * self._parts[owner] // self._slots[owner].clip(1)) for edge in (slot, slot + 1))
        is_drawn = place == low + (slot * _SCATTER >> 16) % (high - low)  # a fixed stride could alias periodic data
        chosen = np.flatnonzero(is_drawn & (owner >= 0))
        starts = batch.part_edges[chosen]
        sizes = batch.part_edges[chosen + 1] - starts

        means = features[starts]
        for at in np.flatnonzero(sizes > 1).tolist():
            means[at] = features[starts[at] : starts[at] + sizes[at]].mean(axis=0)
        records = np.empty(len(chosen), self._record)
        records["doc_index"] = batch.doc_index[starts]
        records["count"] = sizes
        records["mean"] = means

        positions = (self._first_slots[owner] + slot)[chosen] * self._record.itemsize
        _, firsts, lengths = np.unique(owner[chosen], return_index=True, return_counts=True)
        for first, length in zip(firsts.tolist(), lengths.tolist(), strict=True):
            self._file.seek(positions[first])
            self._file.write(records[first : first + length].tobytes())

    def read(self, cell: Cell) -> np.ndarray:
        """Read a cell's records: the `doc_index`, `count` and `mean` of each part."""
        number = self._numbers[cell]
        self._file.seek(self._first_slots[number] * self._record.itemsize)
        return np.frombuffer(self._file.read(self._slots[number] * self._record.itemsize), self._record)


@contextlib.contextmanager
def open_samples(parts: Mapping[Cell, int], dim: int, most: int = MOST_DOCUMENTS) -> Iterator[Samples]:
    """Open an empty sample of these cells, given the number of parts in each."""
    try:
        with tempfile.TemporaryFile() as file:
            yield Samples(file, parts, dim, most)
    except OSError as error:
        raise WordtableError(
            f"The sample of usages cannot be kept in {tempfile.gettempdir()}: {cause(error)}.\n"
            "Set TMPDIR to a folder with more room."
        ) from None
