"""Tests which differences are significant: permutation tests, with the Benjamini-Hochberg correction."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..arrays import Flags

FALSE_DISCOVERY_RATE = 0.05
_BLOCK = 1000  # the number of random permutations that are drawn at a time
_ENOUGH_HITS = 10  # with ten hits, a p-value has a relative error of about a third


class PermutationTest:
    """Reassigns documents to two groups at random, and measures the distance of the groups' mean unit vectors.

    The unit that is permuted is all of one document's usages in one group. A document that occurs in both groups has
    two such units, called its halves. The halves always stay in different groups, but may be swapped.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray, dim: int | None = None) -> None:
        """Take the two groups' bundles, as `Samples.read` gives them. The first `dim` features are compared."""
        bundles = np.concatenate([first, second])
        is_shared = np.isin(bundles["doc_index"], np.intersect1d(first["doc_index"], second["doc_index"]))
        # The units are sorted by kind: in the first group alone, in the second alone, first halves, second halves.
        kind = 2 * is_shared + (np.arange(len(bundles)) >= len(first))
        order = np.lexsort((bundles["doc_index"], kind))
        bundles = bundles[order]
        kind = kind[order]
        sums = bundles["mean"][:, :dim].astype(np.float32) * bundles["count"][:, None].astype(np.float32)
        counts = bundles["count"].astype(np.float32)
        starts = np.flatnonzero(np.diff(kind, prepend=-1) | np.diff(bundles["doc_index"], prepend=-1))
        if len(starts) < len(bundles):  # a long document came in several bundles
            sums = np.add.reduceat(sums, starts)
            counts = np.add.reduceat(counts, starts)
        sums -= counts[:, None] * (sums.sum(axis=0) / counts.sum())
        self._counts = counts
        self._products = sums @ sums.T  # [units, units]
        self._sizes = tuple(np.bincount(kind[starts], minlength=4)[:3].tolist())
        self._observed = self._measure((kind[None, starts] % 2 == 0).astype(np.float32))[0]

    def count_hits(self, blocks: range) -> int:
        """Count the "hits": permutations in these blocks whose distance is at least the observed one."""
        least = self._observed * (1 - 1e-4) - 1e-7
        return sum(int((self._measure(_draw_permutations(*self._sizes, block)) >= least).sum()) for block in blocks)

    def _measure(self, permutations: np.ndarray) -> np.ndarray:
        """Compute the squared distance of the two means, weighted by the groups' sizes, for [permutations, units]."""
        total = self._counts.sum()
        in_first = permutations @ self._counts
        return (
            np.einsum("ij,ij->i", permutations @ self._products, permutations) * total / (in_first * (total - in_first))
        )


@lru_cache(maxsize=16)
def _draw_permutations(first: int, second: int, shared: int, block: int) -> np.ndarray:
    """Draw a seeded block of permutations. Each is a row with 1 for the units that go to the first group."""
    random = np.random.default_rng([first, second, shared, block])
    alone = random.permuted(np.tile(np.arange(first + second), (_BLOCK, 1)), axis=1) < first
    stays = random.integers(2, size=(_BLOCK, shared), dtype=bool)
    return np.hstack([alone, stays, ~stays], dtype=np.float32)


def find_p_values(count: int, make_test: Callable[[int], PermutationTest]) -> tuple[np.ndarray, Flags]:
    """Run `count` tests. Return each p-value, and whether it is significant after the correction.

    With n permutations a p-value is at least 1/(n+1), and among many tests the correction may demand a smaller one. So
    a test's permutations are doubled until it is significant, or has enough hits to show that it is not.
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
