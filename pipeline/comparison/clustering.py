"""Clusters one word's usages into senses, and chooses the number of clusters."""

import numpy as np

LEAST_USAGES = 5  # the smallest size of a sense
SPREAD_FACTOR = 0.4  # by default, two senses are this multiple of the key's spread apart
_LEAST_DISTANCE = 0.12  # and at least so far, or a word that hardly varies is split by the topics around it
_LEAST_SHARE = 0.04  # a cluster with a smaller share of the usages is mostly a fixed phrase
_LEAST_SHARE_IF_GIVEN = 0.05  # the same with a given distance, whose senses stay the same from release to release
_SEEDS = 20  # the number of initial clusters, which are then merged into senses
_ROUNDS = 3  # of k-means on the initial clusters
_ROUNDS_FOR_K = 20  # of k-means where its clusters are the senses
_MOST_SPIKE = 12  # components are clipped at this multiple of the vector's mean magnitude


def make_directions(vectors: np.ndarray) -> np.ndarray:
    """Clip outlier dimensions, which in some models make all vectors look alike, and normalise to unit length."""
    limit = _MOST_SPIKE * np.abs(vectors).mean(axis=1, keepdims=True)
    return _scale_to_unit(np.minimum(np.maximum(vectors, -limit), limit))


def measure_spread(directions: np.ndarray) -> float:
    """Return the mean cosine distance over all pairs of two different usages."""
    total = directions.sum(axis=0, dtype=np.float64)
    count = len(directions)
    return float(1 - (total @ total - np.square(directions).sum(dtype=np.float64)) / (count * (count - 1)))


def find_centres(directions: np.ndarray, distance: float | None = None) -> np.ndarray:
    """Return the normalised centroid of each sense.

    Ward's method and a few rounds of k-means give small clusters. The nearest two are merged for as long as their
    cosine distance is at most `distance`, which by default is relative to the usages' spread. The distance between two
    clusters is corrected for the sampling noise in a small cluster's mean, which would overstate it.
    """
    if len(directions) < 2 * LEAST_USAGES:
        return _scale_to_unit(directions.sum(axis=0, keepdims=True))
    least_share = _LEAST_SHARE if distance is None else _LEAST_SHARE_IF_GIVEN
    if distance is None:
        distance = max(SPREAD_FACTOR * measure_spread(directions), _LEAST_DISTANCE)
    labels = _cluster_by_ward(directions, min(_SEEDS, len(directions) // LEAST_USAGES))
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
    return _scale_to_unit(sums[counts >= min(least_share * len(directions), counts.max())])


def find_k_centres(directions: np.ndarray, k: int) -> np.ndarray:
    """Return the normalised centroids of `k` senses, by k-means from Ward's clusters.

    Too few usages give one sense, and usages with fewer than `k` different vectors give one for each vector.
    """
    if len(directions) < k * LEAST_USAGES:
        return _scale_to_unit(directions.sum(axis=0, keepdims=True))
    distinct, place = np.unique(directions, axis=0, return_inverse=True)
    labels = place if len(distinct) <= k else _cluster_by_ward(directions, k)
    centres = _average_clusters(directions, labels)
    labels = (directions @ centres.T).argmax(axis=1)
    for _ in range(_ROUNDS_FOR_K):
        moved = _average_clusters(directions, labels)
        labels = (directions @ moved.T).argmax(axis=1)
        if np.array_equal(moved, centres) or len(np.unique(labels)) < len(centres):  # no sense may become empty
            break
        centres = moved
    return centres


def _average_clusters(directions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return _scale_to_unit((labels == np.unique(labels)[:, None]).astype(np.float32) @ directions)


def _cluster_by_ward(directions: np.ndarray, count: int) -> np.ndarray:
    """Return each usage's label among at most `count` clusters."""
    from scipy.cluster.hierarchy import fcluster, linkage

    apart = np.sqrt(np.maximum(1 - directions @ directions.T, 0))[np.triu_indices(len(directions), 1)]
    return fcluster(linkage(apart, "ward"), count, "maxclust")


def _sum_clusters(directions: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the size of each cluster that is large enough. If none is, all usages form one cluster."""
    members = labels == np.flatnonzero(np.bincount(labels) >= LEAST_USAGES)[:, None]
    if not len(members):
        members = np.ones((1, len(labels)), bool)
    return members.astype(np.float32) @ directions, members.sum(axis=1)


def _scale_to_unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-30)[:, None]
