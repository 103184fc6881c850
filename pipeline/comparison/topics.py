"""Tells which keys have clusters that only follow the topics of their documents.

A real sense also tends to keep to a document, so that alone proves nothing. The test is whether the other words of
those documents are set apart in the same way as the key's own usages.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import offsets
from .batches import CellBatch
from .clustering import LEAST_USAGES, make_directions

MOST_TOPIC_SHARE = 0.5  # a key with a larger share follows its documents


def measure_topic_shares(batches: Iterable[CellBatch], centres: Mapping[Any, np.ndarray]) -> dict[Any, float]:
    """Return the share of the separation of each key's clusters that the other words of its documents show too.

    It is near 1 if the clusters differ only as their documents do, and near 0 if the documents are alike. A key has
    no share unless two of its clusters have enough usages with other words in their documents.
    """
    counts = {key: np.zeros(len(own)) for key, own in centres.items() if len(own) > 1}
    # The summed cosines with each centre, as [the usages or the other words, the usage's cluster, centre].
    cosines = {key: np.zeros((2, len(own), len(own))) for key, own in counts.items()}
    for batch in batches:
        directions = make_directions(batch.vectors)
        others = _average_other_words(batch, directions)
        has_others = others.any(axis=1)
        for cell, (start, end) in zip(batch.cells, pairwise(batch.cell_edges.tolist()), strict=True):
            if cell.key in counts:
                own = centres[cell.key]
                found = np.stack([directions[start:end], others[start:end]]) @ own.T
                members = (found[0].argmax(axis=1) == np.arange(len(own))[:, None]) & has_others[start:end]
                counts[cell.key] += members.sum(axis=1)
                cosines[cell.key] += members @ found
    shares = {}
    for key, sizes in counts.items():
        if (sizes >= LEAST_USAGES).sum() > 1:
            # The separation is how much nearer the vectors are to their own cluster's centre than all are on average.
            of_key, of_others = cosines[key].trace(axis1=1, axis2=2) - cosines[key].sum(axis=1) @ sizes / sizes.sum()
            shares[key] = float(of_others / of_key)
    return shares


def _average_other_words(batch: CellBatch, directions: np.ndarray) -> np.ndarray:
    """Return, for each usage, the mean direction of the other keys in its document, or zeros if the batch has none."""
    _, document, document_sizes = np.unique(batch.doc_index, return_inverse=True, return_counts=True)
    bundle_sizes = np.diff(batch.bundle_edges)
    bundle = np.repeat(np.arange(len(bundle_sizes)), bundle_sizes)
    sums = _sum_groups(directions, document, document_sizes)[document]
    sums -= _sum_groups(directions, bundle, bundle_sizes)[bundle]
    counts = document_sizes[document] - bundle_sizes[bundle]
    sums *= ((counts > 0) / counts.clip(1)).astype(np.float32)[:, None]
    return sums


def _sum_groups(vectors: np.ndarray, group: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    from scipy.sparse import csr_array

    members = (np.ones(len(group), np.float32), np.argsort(group, kind="stable"), offsets(sizes))
    return csr_array(members, shape=(len(sizes), len(group))) @ vectors
