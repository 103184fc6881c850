"""Tells which differences are more than chance: permutation tests, with the Benjamini-Hochberg correction."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..arrays import Flags

FALSE_DISCOVERY_RATE = 0.05
_BLOCK = 1000  # the splits that are drawn at a time
_ENOUGH_HITS = 10  # give a p-value to within about a third


class PermutationTest:
    """Splits the documents of two groups at random, and measures how far the groups' mean unit vectors lie apart.

    A document that is in both groups has two halves, which stay in different groups and may change places.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray, dim: int | None = None) -> None:
        """Take the two groups' records, as `Samples.read` gives them. The first `dim` features are compared."""
        records = np.concatenate([first, second])
        is_shared = np.isin(records["doc_index"], np.intersect1d(first["doc_index"], second["doc_index"]))
        # The units are sorted by kind: in the first group alone, in the second alone, first halves, second halves.
        kind = 2 * is_shared + (np.arange(len(records)) >= len(first))
        order = np.lexsort((records["doc_index"], kind))
        records = records[order]
        kind = kind[order]
        sums = records["mean"][:, :dim].astype(np.float32) * records["count"][:, None].astype(np.float32)
        counts = records["count"].astype(np.float32)
        starts = np.flatnonzero(np.diff(kind, prepend=-1) | np.diff(records["doc_index"], prepend=-1))
        if len(starts) < len(records):  # a long document came in several parts
            sums = np.add.reduceat(sums, starts)
            counts = np.add.reduceat(counts, starts)
        sums -= counts[:, None] * (sums.sum(axis=0) / counts.sum())
        self._counts = counts
        self._products = sums @ sums.T  # [units, units]
        self._sizes = tuple(np.bincount(kind[starts], minlength=4)[:3].tolist())
        self._observed = self._measure((kind[None, starts] % 2 == 0).astype(np.float32))[0]

    def count_hits(self, blocks: range) -> int:
        """Count the splits in these blocks that differ as much as the real one, allowing for rounding."""
        least = self._observed * (1 - 1e-4) - 1e-7
        return sum(int((self._measure(_draw_splits(*self._sizes, block)) >= least).sum()) for block in blocks)

    def _measure(self, splits: np.ndarray) -> np.ndarray:
        """Compute the squared distance of the two means, weighted by the groups' sizes, for [splits, units]."""
        total = self._counts.sum()
        in_first = splits @ self._counts
        return np.einsum("ij,ij->i", splits @ self._products, splits) * total / (in_first * (total - in_first))


@lru_cache(maxsize=16)
def _draw_splits(first: int, second: int, shared: int, block: int) -> np.ndarray:
    """Draw a block of splits, each with 1 for the units that go to the first group. Every run draws the same."""
    random = np.random.default_rng([first, second, shared, block])
    alone = random.permuted(np.tile(np.arange(first + second), (_BLOCK, 1)), axis=1) < first
    stays = random.integers(2, size=(_BLOCK, shared), dtype=bool)
    return np.hstack([alone, stays, ~stays], dtype=np.float32)


def find_p_values(count: int, make_test: Callable[[int], PermutationTest]) -> tuple[np.ndarray, Flags]:
    """Run `count` tests. Return each one's p-value, and whether it is beyond chance.

    n splits cannot show a p-value below 1/(n+1), and among many tests the correction asks for less than that. So a
    test with few hits gets twice the splits, again and again, until it passes or has enough hits to fail.
    """
    hits = np.zeros(count, np.int64)
    blocks = np.zeros(count, np.int64)
    undecided = np.arange(count)
    while True:
        for number in undecided.tolist():
            more = range(blocks[number], max(2 * blocks[number], 1))
            hits[number] += make_test(number).count_hits(more)
            blocks[number] = more.stop
        p_values = (hits + 1) / (blocks * _BLOCK + 1)
        passes = apply_benjamini_hochberg(p_values)
        undecided = np.flatnonzero(~passes & (hits < _ENOUGH_HITS))
        if not len(undecided):
            return p_values, passes


def apply_benjamini_hochberg(p_values: np.ndarray) -> Flags:
    """Tell which p-values pass at the false discovery rate."""
    rising = np.sort(p_values)
    passing = rising[rising <= FALSE_DISCOVERY_RATE * np.arange(1, len(rising) + 1) / len(rising)]
    return p_values <= passing.max(initial=0)
