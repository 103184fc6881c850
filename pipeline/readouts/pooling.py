"""Pieces to words, on the device that holds the hidden states."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..pieces.batches import PoolingIndex
from ..transfer import to_device


def combine(layers: list[Tensor], how: str) -> Tensor:
    """Combine [tokens, hidden] of each layer into [tokens, dim]."""
    if len(layers) == 1:
        return layers[0]
    if how == "concat":
        return torch.cat(layers, dim=1)
    total = sum(layers[1:], layers[0])
    return total / len(layers) if how == "mean" else total


def pool(states: Tensor, index: PoolingIndex, pooling: str) -> Tensor:
    """Pool [tokens, dim] into [len(index.rows), dim]. A row without pieces is zeros."""
    tokens, starts = to_device(index.tokens, states.device), to_device(index.edges[:-1], states.device)
    if pooling == "max":
        return embedding_bag(tokens, states, starts, mode="max")
    # The other four are weighted sums, so the shares of a word that lies in several batches just add up.
    if pooling == "mean":
        weights = 1 / index.count
    elif pooling == "sum":
        weights = np.ones(len(index.tokens))
    else:
        weights = index.place == (0 if pooling == "first" else index.count - 1)
    shares = to_device(weights.astype(np.float32), states.device)
    return embedding_bag(tokens, states, starts, mode="sum", per_sample_weights=shares)


class PooledVectors:
    """The vectors of one chunk, filled batch by batch."""

    def __init__(self, rows: int, dim: int, pooling: str, device: torch.device) -> None:
        self.values = torch.zeros(rows, dim, device=device)
        self._pooling = pooling
        self._begun = np.zeros(rows, bool)

    def add(self, states: Tensor, index: PoolingIndex) -> None:
        pooled, rows = pool(states, index, self._pooling), to_device(index.rows, states.device)
        again = np.flatnonzero(self._begun[index.rows])  # words longer than a window
        if len(again):
            at = to_device(again, states.device)
            merge = torch.maximum if self._pooling == "max" else torch.add
            pooled[at] = merge(pooled[at], self.values[rows[at]])
        self.values.index_copy_(0, rows, pooled)
        self._begun[index.rows] = True
