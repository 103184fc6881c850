"""Bootstrap confidence intervals for the distances between two groups. Each group's documents are resampled."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .distances import MAX_SCORES, measure_jsd

_DRAWS = 1000
_TAILS = (0.025, 0.975)


class _Draws(NamedTuple):
    weights: np.ndarray  # [1 + draws, documents]. Row 0 is the original sample
    counts: np.ndarray  # [1 + draws], the number of usages in each resample
    sums: np.ndarray  # [documents, features]


def find_intervals(
    samples: list[np.ndarray], bundle_counts: list[int], dim: int, scores: dict[str, float], seed: int
) -> dict[str, tuple[float, float] | None]:
    """Return a 95% interval around each score of two groups, or None if a group has only one document.

    `samples` has each group's sampled bundles, and `bundle_counts` the number that they were drawn from. A bundle's
    `mean` concatenates three means: of the unit vectors, of the raw vectors, and of the one-hot senses.
    """
    first, second = (_draw(bundles, bundle_counts[side], side, seed) for side, bundles in enumerate(samples))
    if min(len(first.sums), len(second.sums)) < 2:
        return dict.fromkeys(scores)

    def multiply(one: _Draws, other: _Draws, features: slice) -> np.ndarray:
        products = one.sums[:, features] @ other.sums[:, features].T
        return np.einsum("ij,ij->i", one.weights @ products, other.weights)

    def measure(name: str) -> np.ndarray:
        if name == "apd":
            return 1 - multiply(first, second, slice(dim)) / (first.counts * second.counts)
        if name == "jsd":
            return measure_jsd(*(side.weights @ side.sums[:, 2 * dim :] for side in (first, second)))
        raw = slice(dim, 2 * dim)
        lengths = np.sqrt(multiply(first, first, raw) * multiply(second, second, raw))
        return 1 - multiply(first, second, raw) / np.maximum(lengths, 1e-300)

    return {name: _bound(score, measure(name), MAX_SCORES[name]) for name, score in scores.items()}


def _bound(score: float, values: np.ndarray, most: float) -> tuple[float, float]:
    """Return an interval that covers the score with and without the bootstrap's estimate of its bias.

    A distance is biased upwards, because sampling noise alone makes two groups differ.
    """
    middle = np.median(values[1:])
    bias = middle - values[0]
    below, above = np.quantile(values[1:], _TAILS) - middle
    low, high = score + below - max(bias, 0), score + above - min(bias, 0)
    return max(float(low), 0.0), min(float(high), max(most, score))


def _draw(bundles: np.ndarray, bundle_count: int, side: int, seed: int) -> _Draws:
    starts = np.flatnonzero(np.diff(bundles["doc_index"], prepend=-1))  # a long document came in several bundles
    sums = np.add.reduceat(bundles["mean"].astype(float) * bundles["count"][:, None], starts)
    # A subsample varies more than the whole group would. The rescaled weights of Rao and Wu (1988) correct for that.
    weights = 1 + np.sqrt(len(bundles) / bundle_count) * (_count_draws(len(starts), side, seed) - 1.0)
    return _Draws(weights, weights @ np.add.reduceat(bundles["count"], starts), sums)


@lru_cache(maxsize=64)
def _count_draws(documents: int, side: int, seed: int) -> np.ndarray:
    random = np.random.default_rng([seed, side, documents])
    drawn = random.multinomial(documents, np.full(documents, 1 / documents), _DRAWS)
    return np.vstack([np.ones(documents), drawn]).astype(np.uint8)
