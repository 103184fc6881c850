"""Links between the words of a sentence and its translation, found from the states of their pieces.

The documents are the sides of the pairs: each sentence, and then its translation.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Ints, offsets
from ..pieces.batches import Answers
from ..pieces.layout import Layout, Tokenized
from ..settings.schema import AlignSettings, Settings
from ..transfer import to_device
from .interface import Chunk, Layers, Reading, Readout, States
from .pooling import request_row_pieces

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_CELLS_AT_ONCE = 1 << 21  # of a batch of similarity matrices, or of its padded states
_ITERATED_WEIGHT = 0.9  # SimAlign's, for a link of the second round to a piece that has one already


@dataclass(frozen=True)
class Sides:
    """The pieces of a chunk's pairs, in order."""

    row: Ints  # [pieces], within the chunk
    edges: Ints  # where each side's pieces start, and where the last one's end


@dataclass(frozen=True)
class PieceStates(Readout):
    """Gives the state of each piece of each row as `pieces`, in chunks of whole pairs."""

    @classmethod
    def from_settings(cls, settings: Settings, layers: Layers | None) -> Sequence[Readout]:
        return []

    def plan(self, text: Tokenized) -> Ints:
        """Find each side's first row."""
        return np.searchsorted(text.rows.document, np.arange(len(text.rows.text.starts)))

    def list_chunk_starts(self, layout: Layout) -> Ints:
        return np.asarray(layout.plans[self][::2])

    def find_sides(self, layout: Layout, rows: range) -> Sides:
        counts = layout.alignment.count[rows.start : rows.stop]
        first, last = 2 * np.searchsorted(self.list_chunk_starts(layout), [rows.start, rows.stop])
        edges = offsets(counts)[layout.plans[self][first : last + 1] - rows.start]
        return Sides(np.repeat(np.arange(len(rows)), counts), edges)

    def start(self, chunk: Chunk) -> Reading:
        import torch

        requests = request_row_pieces(chunk)
        found = torch.empty(len(requests.row), chunk.dim, device=chunk.device)

        def add(states: States, answers: Answers) -> None:
            places, tokens = (to_device(array, chunk.device) for array in (answers.requests, answers.tokens))
            found[places] = states.combined[tokens].float()

        return Reading(requests, add, lambda: {"pieces": found})


@dataclass(frozen=True)
class Links(PieceStates):
    """Gives what `find_links` gives, which is not a value for each row."""

    settings: AlignSettings

    @classmethod
    def from_settings(cls, settings: Settings, layers: Layers | None) -> Sequence[Readout]:
        return [cls(settings.align)] if settings.stage == "align" else []

    def equip(self, source: Any, settings: Settings, device: "torch.device | None") -> AlignSettings:
        """Choose the method. A softmax depends on the vectors' lengths, and its threshold is for one BERT layer."""
        if self.settings.method != "auto":
            return self.settings
        depth = source.layers.depth
        layers = [layer % (depth + 1) for layer in settings.model.list_layers(depth)]
        tuned_for = replace(settings.model, layers="two_thirds").list_layers(depth)
        suits_softmax = source.config.model_type == "bert" and layers == tuned_for
        return replace(self.settings, method="softmax" if suits_softmax else "mutual")

    def start(self, chunk: Chunk) -> Reading:
        reading = super().start(chunk)
        sides = self.find_sides(chunk.layout, chunk.rows)

        def finish() -> dict[str, "Tensor"]:
            pieces = reading.finish()["pieces"]
            # States that are not finite give no link. Their sum for each row lets the engine see them.
            sums = pieces.new_zeros(len(chunk.rows)).index_add_(0, to_device(sides.row, chunk.device), pieces.sum(1))
            return find_links(pieces, sides, chunk.tools[self]) | {"sums": sums}

        return replace(reading, finish=finish)


def find_links(pieces: "Tensor", sides: Sides, settings: AlignSettings) -> dict[str, "Tensor"]:
    """Link pieces, and then each two words that have linked pieces.

    Return each link's `source` and `target` row in order, and its `score`: the greatest cosine of its linked pieces.
    """
    import torch

    row = to_device(sides.row, pieces.device)
    keys = [row[:0]]
    cosines = [pieces.new_zeros(0)]
    for source, target in _batch_pairs(sides.edges, pieces.shape[1]):
        sources, targets = to_device(source, pieces.device), to_device(target, pieces.device)
        is_real = (sources >= 0)[:, :, None] & (targets >= 0)[:, None, :]
        left, right = pieces[sources], pieces[targets]
        products = left @ right.mT
        cosine = products / (left.norm(dim=2)[:, :, None] * right.norm(dim=2)[:, None, :]).clamp(min=1e-20)
        linked = _METHODS[settings.method](products, cosine, is_real, settings.threshold) & is_real
        pair, first, second = linked.nonzero(as_tuple=True)
        keys.append(row[sources[pair, first]] << 32 | row[targets[pair, second]])
        cosines.append(cosine[pair, first, second])
    links, link = torch.cat(keys).unique(return_inverse=True)
    score = pieces.new_full(links.shape, -1).scatter_reduce_(0, link, torch.cat(cosines), "amax")
    return {"source": links >> 32, "target": links & 0xFFFFFFFF, "score": score}


def _batch_pairs(edges: Ints, dim: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the pieces of some pairs' sides as [pairs, pieces], with -1 for padding. A pair needs both its sides."""
    starts, counts = edges[:-1].reshape(-1, 2), np.diff(edges).reshape(-1, 2)
    order = np.argsort(-counts.max(axis=1), kind="stable")
    order = order[counts[order].all(axis=1)]
    while len(order):
        longest = int(counts[order[0]].max())
        chosen, order = np.split(order, [max(_CELLS_AT_ONCE // (longest * max(longest, dim)), 1)])
        places = [np.arange(counts[chosen, side].max()) for side in (0, 1)]
        source, target = (
            np.where(places[side] < counts[chosen, side, None], starts[chosen, side, None] + places[side], -1)
            for side in (0, 1)
        )
        yield source, target


def _link_by_softmax(products: "Tensor", cosine: "Tensor", is_real: "Tensor", threshold: float) -> "Tensor":
    """Link the pieces that each give the other more than the threshold, as in Dou and Neubig (2021)."""
    products = products.masked_fill(~is_real, -1e30)
    return (products.softmax(2) > threshold) & (products.softmax(1) > threshold)


def _link_mutual_best(products: "Tensor", cosine: "Tensor", is_real: "Tensor", threshold: float) -> "Tensor":
    cosine = cosine.masked_fill(~is_real, -2)
    forward, backward = (
        is_real.new_zeros(cosine.shape).scatter_(axis, cosine.argmax(axis, keepdim=True), True) for axis in (2, 1)
    )
    return forward & backward & is_real


def _link_iterated(products: "Tensor", cosine: "Tensor", is_real: "Tensor", threshold: float) -> "Tensor":
    """Add a second round of mutual best matches for the pieces without a link, as in Jalili Sabet et al. (2020)."""
    linked = _link_mutual_best(products, cosine, is_real, threshold)
    real = [is_real.any(axis, keepdim=True) for axis in (2, 1)]
    free = [~linked.any(axis, keepdim=True) & side for axis, side in zip((2, 1), real, strict=True)]
    weights = (_ITERATED_WEIGHT * free[0] + _ITERATED_WEIGHT * free[1]).clamp(max=1)
    more = _link_mutual_best(products, (cosine + 1) / 2 * weights, is_real, threshold) & (weights > 0)
    for side, unlinked in zip(real, free, strict=True):
        more &= (side.sum((1, 2), keepdim=True) > 2) & unlinked.any((1, 2), keepdim=True)
    return linked | more


_METHODS: dict[str, Callable[["Tensor", "Tensor", "Tensor", float], "Tensor"]] = {
    "softmax": _link_by_softmax,
    "mutual": _link_mutual_best,
    "itermax": _link_iterated,
}
