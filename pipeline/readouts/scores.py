"""A word's surprisal in bits: the sum over its pieces, each predicted by the state before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Flags, Ints, ranges
from ..errors import WordtableError
from ..pieces.batches import Answers, request_pieces
from ..pieces.layout import Layout, Tokenized
from ..settings.schema import Settings
from ..transfer import to_device
from ..words.rows import Rows
from .interface import Chunk, Needs, Reading, Readout, States

_KEY = "output.surprisal"
_COLUMN = "surprisal"


@dataclass(frozen=True)
class ScoredPieces:
    """Row r adds up the pieces `first[r] : first[r] + count[r]`."""

    first: Ints  # [rows]
    count: Ints
    undefined: Flags  # [rows], it has no piece of its own, or nothing precedes its first
    window: Ints  # [pieces], the window whose state before the piece predicts it


@dataclass(frozen=True)
class Surprisal(Readout):
    @classmethod
    def from_settings(cls, settings: Settings) -> Sequence["Surprisal"]:
        return [cls()] if settings.output.surprisal else []

    @property
    def value_fields(self) -> Sequence[pa.Field]:
        return [pa.field(_COLUMN, pa.float32())]

    @property
    def needs(self) -> Needs:
        return Needs(layers=(-1,), head_for=_KEY, fp32=True)  # logits magnify small errors of the states

    def check_model(self, settings: Settings, config: Any, name: str) -> None:
        from .head import make_not_causal_error, may_have_causal_head

        if settings.static:
            raise WordtableError(f"{_KEY} needs the model to run. Leave model.static out.")
        if not may_have_causal_head(config):
            raise make_not_causal_error(_KEY, name)

    def plan(self, text: Tokenized) -> ScoredPieces:
        """Give each piece to the first word that it touches, and a piece of whitespace to the word after it."""
        rows = text.rows
        anchor = _anchor_pieces(text)
        low = text.pieces.edges[text.text_of_row]
        high = text.pieces.edges[text.text_of_row + 1]
        first = np.searchsorted(anchor, text.aligner.rank(rows.start)).clip(low, high)
        end = np.searchsorted(anchor, text.aligner.rank(rows.end)).clip(low, high)
        # Of the words that share a multiword token, the first has its pieces.
        is_later_twin = rows.twin & (np.searchsorted(rows.whole[0], rows.start) < _number_words(rows))
        is_dropped = text.alignment.count == 0  # it may still have the whitespace before it
        undefined = (end == first) | is_later_twin | is_dropped
        window = text.windows.choose_for_pieces(np.arange(len(text.pieces.ids)))
        if not text.splitter.head:
            undefined |= first == low
            # Without overlap a piece may open its window, and the last state of the one before predicts it.
            window -= text.windows.start[window] == np.arange(len(window))
        return ScoredPieces(first, np.where(undefined, 0, end - first), undefined, window)

    def start(self, chunk: Chunk) -> Reading:
        import torch

        plan: ScoredPieces = chunk.layout.plans[self]
        counts = plan.count[chunk.rows.start : chunk.rows.stop]
        piece = ranges(plan.first[chunk.rows.start : chunk.rows.stop], counts)
        row = np.repeat(np.arange(len(chunk.rows)), counts)
        bits = torch.zeros(len(chunk.rows), device=chunk.device)

        def add(states: States, answers: Answers) -> None:
            assert states.head
            tokens = to_device(answers.tokens, chunk.device)
            ids = to_device(chunk.layout.ids[piece[answers.requests]], chunk.device)
            rows = to_device(row[answers.requests], chunk.device)
            bits.index_add_(0, rows, states.head.compute_surprisal(states.layers[-1], tokens, ids))

        return Reading(request_pieces(chunk.layout, row, plan.window[piece], piece - 1), add, lambda: {_COLUMN: bits})

    def make_column(self, name: str, values: np.ndarray, layout: Layout, rows: range) -> pa.Array:
        return pa.array(values, mask=layout.plans[self].undefined[rows.start : rows.stop])


def _anchor_pieces(text: Tokenized) -> Ints:
    """Find the place that decides each piece's word, counted in non-whitespace characters."""
    rank = text.aligner.rank
    start = rank(text.pieces.start)
    end = rank(text.pieces.end)
    word_start, word_end = (rank(np.append(places, len(text.rows.text.string))) for places in text.rows.whole)
    # A piece may begin in text that a list of given words leaves out.
    touched = word_start[np.searchsorted(word_end[:-1], start, "right")]
    return np.maximum.accumulate(np.where((touched > start) & (touched < end), touched, start))


def _number_words(rows: Rows) -> Ints:
    """Find each row's place among all words, with a row or not."""
    return np.searchsorted(rows.whole[0], rows.text.starts[rows.document]) + rows.index
