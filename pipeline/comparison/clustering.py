"""Finds the senses among one word's usages, and their number."""

import numpy as np

LEAST_USAGES = 5  # of a sense
_LEAST_SHARE = 0.05  # of the usages. A smaller cluster is mostly a set phrase
_SEEDS = 20  # the small clusters that are joined into senses
_ROUNDS = 3
_MOST_SPIKE = 12  # times a vector's mean magnitude


def make_directions(vectors: np.ndarray) -> np.ndarray:
    """Scale to unit length, after clipping the few huge dimensions that make all of some models' vectors alike."""
    limit = _MOST_SPIKE * np.abs(vectors).mean(axis=1, keepdims=True)
    return _scale_to_unit(np.minimum(np.maximum(vectors, -limit), limit))


def find_centres(directions: np.ndarray, distance: float) -> np.ndarray:
    """Return the unit centre of each sense.

    Ward's method and k-means give small clusters. The nearest two are joined while their centres are within the
    cosine distance. That distance is estimated without the noise of a small cluster's mean, which would overstate it.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(directions) < 2 * LEAST_USAGES:
        return _scale_to_unit(directions.sum(axis=0, keepdims=True))
    apart = np.sqrt(np.maximum(1 - directions @ directions.T, 0))[np.triu_indices(len(directions), 1)]
    labels = fcluster(linkage(apart, "ward"), min(_SEEDS, len(directions) // LEAST_USAGES), "maxclust")
    for _ in range(_ROUNDS):
        sums, _ = _sum_clusters(directions, labels)
        labels = (directions @ _scale_to_unit(sums).T).argmax(axis=1)
    sums, counts = _sum_clusters(directions, labels)
    while len(sums) > 1:
        products = sums @ sums.T
        # The mean cosine over the pairs of two different usages, within a cluster and between two.
        within = np.maximum((products.diagonal() - counts) / (counts * (counts - 1)), 1e-3)
        distances = 1 - products / np.outer(counts, counts) / np.sqrt(np.outer(within, within))
        np.fill_diagonal(distances, np.inf)
        one, other = np.unravel_index(distances.argmin(), distances.shape)
        if distances[one, other] > distance:
            break
        sums[one] += sums[other]
        counts[one] += counts[other]
        sums, counts = np.delete(sums, other, axis=0), np.delete(counts, other)
    return _scale_to_unit(sums[counts >= min(_LEAST_SHARE * len(directions), counts.max())])


def _sum_clusters(directions: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sum and count the clusters that are large enough. If none is, all usages are one."""
    members = labels == np.flatnonzero(np.bincount(labels) >= LEAST_USAGES)[:, None]
    if not len(members):
        members = np.ones((1, len(labels)), bool)
    return members.astype(np.float32) @ directions, members.sum(axis=1)


def _scale_to_unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-30)[:, None]
