"""Aligning pieces with words: a piece belongs to each word with which it shares a non-whitespace character."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Flags, Ints, offsets
from ..words.text import Text
from .splitter import Pieces


@dataclass(frozen=True)
class Alignment:
    """Row r has the pieces `solid[first[r] : first[r] + count[r]]`."""

    solid: Ints  # the pieces that hold something other than whitespace, in the order of the text
    first: Ints  # [rows]
    count: Ints  # [rows]
    unknown: Flags  # [rows]
    shared: Flags  # [rows], a piece reaches outside the word

    def extents(self) -> tuple[Ints, Ints, Ints]:
        """Return the rows that have pieces, with the first piece of each and the one past its last."""
        rows = np.flatnonzero(self.count)
        first = self.first[rows]
        lowest = highest = self.solid
        if (self.solid[1:] < self.solid[:-1]).any():  # pieces that were swapped stay together
            lowest, highest = np.minimum.accumulate(self.solid[::-1])[::-1], np.maximum.accumulate(self.solid)
        return rows, lowest[first], highest[first + self.count[rows] - 1] + 1


class Aligner:
    """Finds the pieces of words. It counts offsets in non-whitespace characters, so sharing one is a plain overlap."""

    def __init__(self, text: Text, pieces: Pieces, unknown_id: int, reorders: bool = False) -> None:
        self._rank = offsets(~text.is_space, np.int32)
        start, end = self._rank[pieces.start], self._rank[pieces.end]
        self._solid: Ints = np.flatnonzero(end > start).astype(np.int32)
        if reorders:
            self._solid = self._solid[np.argsort(start[self._solid], kind="stable")]
        self._start, self._end = start[self._solid], end[self._solid]
        del start, end  # a long document has many millions
        # A normaliser that reorders marks can leave offsets out of order, and the search needs them sorted.
        np.minimum.accumulate(self._start[::-1], out=self._start[::-1])
        np.maximum.accumulate(self._end, out=self._end)
        self._unknown = offsets((pieces.ids == unknown_id)[self._solid], np.int32)

    def rank(self, places: Ints) -> Ints:
        """Count the non-whitespace characters before each offset."""
        return self._rank[places].astype(np.int64)

    def align(self, starts: Ints, ends: Ints) -> Alignment:
        start, end = self._rank[starts], self._rank[ends]
        first = np.searchsorted(self._end, start, "right")
        count = np.where(end > start, np.maximum(np.searchsorted(self._start, end, "left") - first, 0), 0)
        shared = count > 0
        if len(self._solid):
            shared &= (self._start.take(first, mode="clip") < start) | (self._end[first + count - 1] > end)
        return Alignment(self._solid, first, count, self._unknown[first + count] > self._unknown[first], shared)
