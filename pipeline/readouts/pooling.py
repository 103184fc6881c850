"""A word's vector, pooled from the states of its pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Ints, offsets, ranges
from ..errors import WordtableError
from ..pieces.batches import Answers, Requests, request_pieces
from ..pieces.windows import CUT
from ..settings.schema import Settings
from ..transfer import to_device
from ..vector_columns import VECTORS
from .interface import Chunk, Layers, Needs, Reading, Readout, States

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Pooling(Readout):
    method: str  # a value of the key `pooling`
    column: str = VECTORS
    layer: int | None = None  # by default those of model.layers
    width: int | None = None  # of that layer

    @classmethod
    def from_settings(cls, settings: Settings, layers: Layers | None) -> Sequence["Pooling"]:
        if settings.unit != "word" or not settings.output.vectors:
            return []
        pooling = settings.pooling or "mean"
        extra = {}
        for item in settings.output.extra_vectors if layers else ():
            assert layers
            chosen, _, method = item.partition(":")
            for layer in _count_from_start(chosen, layers.depth):
                column = f"{VECTORS}_{layer}_{method}".rstrip("_")
                extra[column] = cls(method or pooling, column, layer, layers.width)
        return [cls(pooling), *extra.values()]

    @property
    def vector_names(self) -> Sequence[str]:
        return [self.column]

    @property
    def own_width(self) -> int | None:
        return self.width

    @property
    def needs(self) -> Needs:
        return Needs(layers=() if self.layer is None else (self.layer,))

    def check_model(self, settings: Settings, config: Any, name: str) -> None:
        if settings.static and self.layer is not None:
            raise WordtableError("output.extra_vectors needs the model to run. Set model.static=false.")

    def start(self, chunk: Chunk) -> Reading:
        pieces = _list_pieces(chunk)
        vectors = PooledVectors(chunk, pieces, self)
        return Reading(request_row_pieces(chunk, pieces), vectors.add, lambda: {self.column: vectors.values})

    def look_up(self, chunk: Chunk, matrix: "Tensor") -> dict[str, "Tensor"]:
        pieces = _list_pieces(chunk)
        starts = offsets(chunk.layout.alignment.count[chunk.rows.start : chunk.rows.stop])[:-1]
        weights = _weigh_pieces(pieces, self.method)
        return {self.column: pool_runs(matrix, chunk.layout.ids[pieces.piece], starts, weights)}


@dataclass(frozen=True)
class _RowPieces:
    """Each piece of each row of a chunk, in the order of the rows."""

    row: Ints  # within the chunk
    piece: Ints
    place: Ints  # which of its row's pieces it is
    count: Ints  # how many pieces its row has


class PooledVectors:
    """The vectors of one chunk, filled batch by batch."""

    def __init__(self, chunk: Chunk, pieces: _RowPieces, pooling: Pooling) -> None:
        import torch

        self.values = torch.zeros(len(chunk.rows), pooling.width or chunk.dim, device=chunk.device)
        self._layer = pooling.layer
        self._row = pieces.row
        self._weights = _weigh_pieces(pieces, pooling.method)
        self._begun = np.zeros(len(chunk.rows), bool)

    def add(self, states: States, answers: Answers) -> None:
        row = self._row[answers.requests]
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        rows = row[starts]
        weights = None if self._weights is None else self._weights[answers.requests]
        pooled = pool_runs(
            states.combined if self._layer is None else states.layers[self._layer], answers.tokens, starts, weights
        )
        targets = to_device(rows, pooled.device)
        again = np.flatnonzero(self._begun[rows])  # words longer than a window
        if len(again):
            at = to_device(again, pooled.device)
            earlier = self.values[targets[at]]
            pooled[at] = pooled[at].maximum(earlier) if weights is None else pooled[at] + earlier
        self.values.index_copy_(0, targets, pooled)
        self._begun[rows] = True


def request_row_pieces(chunk: Chunk, pieces: _RowPieces | None = None) -> Requests:
    """Ask for each piece of each row, in the row's window."""
    windows = chunk.layout.windows
    assert windows
    pieces = pieces or _list_pieces(chunk)
    window = windows.of_row[chunk.rows.start : chunk.rows.stop][pieces.row]
    cut = np.flatnonzero(window == CUT)  # no window holds the whole word, so each piece takes its own best
    window[cut] = windows.choose_for_pieces(pieces.piece[cut])
    return request_pieces(chunk.layout, pieces.row, window, pieces.piece)


def _count_from_start(chosen: str, depth: int) -> Sequence[int]:
    if chosen == "all":
        return range(depth + 1)
    if not -depth - 1 <= int(chosen) <= depth:
        raise WordtableError(
            f"output.extra_vectors asks for layer {chosen}, and the model has those from 0 to {depth}."
        )
    return [int(chosen) % (depth + 1)]


def _list_pieces(chunk: Chunk) -> _RowPieces:
    alignment = chunk.layout.alignment
    first = alignment.first[chunk.rows.start : chunk.rows.stop]
    count = alignment.count[chunk.rows.start : chunk.rows.stop]
    row = np.repeat(np.arange(len(chunk.rows)), count)
    solid = ranges(first, count)
    return _RowPieces(row=row, piece=alignment.solid[solid], place=solid - first[row], count=count[row])


def _weigh_pieces(pieces: _RowPieces, method: str) -> np.ndarray | None:
    """Return each piece's weight, or None for `max`.

    The other methods are weighted sums, so the shares of a word that lies in several batches just add up.
    """
    if method == "max":
        return None
    if method == "mean":
        return 1 / pieces.count
    if method == "sum":
        return np.ones(len(pieces.count))
    return pieces.place == (0 if method == "first" else pieces.count - 1)


def pool_runs(states: "Tensor", tokens: Ints, starts: Ints, weights: np.ndarray | None) -> "Tensor":
    """Pool each run of `states[tokens]` into a vector: its weighted sum, or its maximum. An empty run gives zeros."""
    from torch.nn.functional import embedding_bag

    indices = to_device(tokens, states.device)
    runs = to_device(starts, states.device)
    if weights is None:
        return embedding_bag(indices, states, runs, mode="max")
    on_device = to_device(weights.astype(np.float32, copy=False), states.device)
    return embedding_bag(indices, states, runs, mode="sum", per_sample_weights=on_device)
