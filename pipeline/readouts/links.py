"""Links between the words of a sentence and its translation, found from the states of their pieces.

The documents are the sides of the pairs: each sentence, and then its translation.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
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

_CELLS_AT_ONCE = 1 << 21  # of a block of similarity matrices, or of a batch's padded states
_CELLS_ON_A_GPU = 1 << 25  # there, each block costs kernel launches and a wait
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
        return [cls(settings.align)] if settings.unit == "pair" else []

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
    for source, target in _batch_pairs(sides.edges, pieces.shape[1], _choose_cells(pieces)):
        sources, targets = to_device(source, pieces.device), to_device(target, pieces.device)
        similarities = _Similarities(pieces, sources, targets)
        link_block = _METHODS[settings.method](similarities, settings.threshold)
        for block in similarities:
            pair, first, second = (link_block(block) & block.is_real).nonzero(as_tuple=True)
            keys.append(row[sources[:, block.sources][pair, first]] << 32 | row[targets[pair, second]])
            cosines.append(block.cosine[pair, first, second])
    links, link = torch.cat(keys).unique(return_inverse=True)
    score = pieces.new_full(links.shape, -1).scatter_reduce_(0, link, torch.cat(cosines), "amax")
    return {"source": links >> 32, "target": links & 0xFFFFFFFF, "score": score}


def _choose_cells(pieces: "Tensor") -> int:
    return _CELLS_AT_ONCE if pieces.is_cpu else _CELLS_ON_A_GPU


def _batch_pairs(edges: Ints, dim: int, cells: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the pieces of some pairs' sides as [pairs, pieces], with -1 for padding. A pair needs both its sides."""
    starts, counts = edges[:-1].reshape(-1, 2), np.diff(edges).reshape(-1, 2)
    order = np.argsort(-counts.max(axis=1), kind="stable")
    order = order[counts[order].all(axis=1)]
    while len(order):
        longest = int(counts[order[0]].max())
        chosen, order = np.split(order, [max(cells // (longest * max(longest, dim)), 1)])
        places = [np.arange(counts[chosen, side].max()) for side in (0, 1)]
        source, target = (
            np.where(places[side] < counts[chosen, side, None], starts[chosen, side, None] + places[side], -1)
            for side in (0, 1)
        )
        yield source, target


@dataclass(frozen=True)
class _Block:
    """Some source pieces of a batch of pairs, against all target pieces. The tensors are [pairs, sources, targets]."""

    sources: slice
    products: "Tensor"
    cosine: "Tensor"
    is_real: "Tensor"  # neither piece is padding


class _Similarities:
    """Yields the similarity matrices of a batch in blocks of bounded size, so a long pair needs little memory."""

    def __init__(self, pieces: "Tensor", sources: "Tensor", targets: "Tensor") -> None:
        self.real_sources, self.real_targets = sources >= 0, targets >= 0  # [pairs, pieces]
        self._left, self._right = pieces[sources], pieces[targets]
        self._left_norms, self._right_norms = self._left.norm(dim=2), self._right.norm(dim=2)
        step = max(_choose_cells(pieces) // targets.numel(), 1)
        self._slices = [slice(first, first + step) for first in range(0, sources.shape[1], step)]
        self._only_block = self._compute(self._slices[0]) if len(self._slices) == 1 else None

    def __iter__(self) -> Iterator[_Block]:
        return iter([self._only_block]) if self._only_block else map(self._compute, self._slices)

    def _compute(self, sources: slice) -> _Block:
        products = self._left[:, sources] @ self._right.mT
        norms = self._left_norms[:, sources, None] * self._right_norms[:, None, :]
        is_real = self.real_sources[:, sources, None] & self.real_targets[:, None, :]
        return _Block(sources, products, products / norms.clamp(min=1e-20), is_real)


# A method first goes through all blocks. It returns the function that flags the links within one block.
_OfBlock = Callable[[_Block], "Tensor"]


def _link_by_softmax(similarities: _Similarities, threshold: float) -> _OfBlock:
    """Link the pieces that each give the other more than the threshold, as in Dou and Neubig (2021)."""
    import torch

    def mask(block: _Block) -> "Tensor":
        return block.products.masked_fill(~block.is_real, -1e30)

    log_totals = reduce(torch.logaddexp, (mask(block).logsumexp(1, keepdim=True) for block in similarities))

    def link(block: _Block) -> "Tensor":
        products = mask(block)
        return (products.softmax(2) > threshold) & ((products - log_totals).exp() > threshold)

    return link


def _link_mutual_best(similarities: _Similarities, threshold: float) -> _OfBlock:
    return _find_mutual_best(similarities, lambda block: block.cosine).flag


def _link_iterated(similarities: _Similarities, threshold: float) -> _OfBlock:
    """Add a second round of mutual best matches for the pieces without a link, as in Jalili Sabet et al. (2020)."""
    first = _find_mutual_best(similarities, lambda block: block.cosine)
    real = similarities.real_sources, similarities.real_targets
    free = real[0] & (first.target_of_source < 0), real[1] & (first.source_of_target < 0)
    goes_on = (real[0].sum(1) > 2) & (real[1].sum(1) > 2) & free[0].any(1) & free[1].any(1)

    def weigh(block: _Block) -> "Tensor":
        weights = _ITERATED_WEIGHT * free[0][:, block.sources, None] + _ITERATED_WEIGHT * free[1][:, None, :]
        return weights.clamp(max=1)

    second = _find_mutual_best(similarities, lambda block: (block.cosine + 1) / 2 * weigh(block))
    return lambda block: first.flag(block) | (second.flag(block) & (weigh(block) > 0) & goes_on[:, None, None])


@dataclass(frozen=True)
class _Matches:
    """The partner of each piece as [pairs, pieces], or -1 for a piece without one."""

    target_of_source: "Tensor"
    source_of_target: "Tensor"

    def flag(self, block: _Block) -> "Tensor":
        return self.target_of_source[:, block.sources, None] == _number_pieces(self.source_of_target)


def _find_mutual_best(similarities: _Similarities, score: _OfBlock) -> _Matches:
    """Match the pieces that each have their highest score with the other. Of equal scores, the first counts."""
    import torch

    best_target = torch.zeros_like(similarities.real_sources, dtype=torch.int64)
    best_source = torch.zeros_like(similarities.real_targets, dtype=torch.int64)
    highest = torch.full_like(best_source, -2, dtype=torch.float32)  # each target's score with its best source
    for block in similarities:
        scores = score(block).masked_fill(~block.is_real, -2)
        best_target[:, block.sources] = scores.argmax(2)
        values, sources = scores.max(1)
        best_source = torch.where(values > highest, sources + block.sources.start, best_source)
        highest = highest.maximum(values)
    return _Matches(
        best_target.masked_fill(best_source.gather(1, best_target) != _number_pieces(best_target), -1),
        best_source.masked_fill(best_target.gather(1, best_source) != _number_pieces(best_source), -1),
    )


def _number_pieces(side: "Tensor") -> "Tensor":
    import torch

    return torch.arange(side.shape[1], device=side.device)


_METHODS: dict[str, Callable[[_Similarities, float], _OfBlock]] = {
    "softmax": _link_by_softmax,
    "mutual": _link_mutual_best,
    "itermax": _link_iterated,
}
