"""Tells whether a key's clusters only follow the topics of their documents.

A real sense also tends to keep to a document, so that alone proves nothing. But the usages of two real senses still
resemble each other more than they resemble the words around them, while the vectors of a word such as `and` take on
the topic of their document.
"""

from collections import defaultdict

import numpy as np

from ..arrays import Ints, offsets
from .batches import Cell, CellBatch
from .clustering import LEAST_USAGES


class DocumentSimilarity:
    """Gathers, for each cell, the mean cosine of a usage with the other keys' usages in its document and batch."""

    def __init__(self) -> None:
        self._sums: dict[Cell, float] = defaultdict(float)
        self._counts: dict[Cell, int] = defaultdict(int)  # of the usages whose document has other keys

    def add(self, batch: CellBatch, directions: np.ndarray) -> None:
        sizes = np.diff(batch.bundle_edges)
        bundles = _sum_groups(directions, np.repeat(np.arange(len(sizes)), sizes))
        _, document = np.unique(batch.doc_index[batch.bundle_edges[:-1]], return_inverse=True)
        other_sums = _sum_groups(bundles, document)[document] - bundles
        other_counts = np.bincount(document, sizes)[document] - sizes
        cosines = np.einsum("ij,ij->i", bundles, other_sums) / other_counts.clip(1)
        owner = np.repeat(np.arange(len(batch.cells)), np.diff(batch.first_bundles))
        sums = np.bincount(owner, cosines).tolist()
        counts = np.bincount(owner, sizes * (other_counts > 0)).astype(int).tolist()
        for cell, total, count in zip(batch.cells, sums, counts, strict=True):
            self._sums[cell] += total
            self._counts[cell] += count

    def follows_documents(self, cell: Cell, directions: np.ndarray, centres: np.ndarray) -> bool:
        """Tell whether usages are nearer to the other words of their documents than to the key's other clusters.

        `directions` is a sample of the cell's usages. Without enough other words to compare with, the answer is no.
        """
        labels = (directions @ centres.T).argmax(axis=1)
        in_two_clusters = labels[:, None] != labels
        if self._counts[cell] < LEAST_USAGES or not in_two_clusters.any():
            return False
        return bool(self._sums[cell] / self._counts[cell] > (directions @ directions.T)[in_two_clusters].mean())


def _sum_groups(vectors: np.ndarray, group: Ints) -> np.ndarray:
    from scipy.sparse import csr_array

    sizes = np.bincount(group)
    members = (np.ones(len(group), np.float32), np.argsort(group, kind="stable"), offsets(sizes))
    return csr_array(members, shape=(len(sizes), len(group))) @ vectors
