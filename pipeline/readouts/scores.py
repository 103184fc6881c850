"""A word's scores in bits: from a causal model's predictions of its pieces, or from a masked model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..arrays import Flags, Ints, offsets, ranges
from ..errors import WordtableError
from ..pieces.batches import Answers, Requests, request_pieces
from ..pieces.entries import find_word_starts
from ..pieces.layout import Layout, Tokenized
from ..settings.schema import Settings
from ..transfer import to_device
from ..words.rows import Rows
from .interface import Chunk, Layers, Needs, Reading, Readout, States

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from .head import LanguageHead

_MASKED = "pseudo_surprisal"
_CORRECTED = "corrected_surprisal"
_MOST_COPIED_ROWS = 2048  # each piece has a copy of its window
_MOST_ROUNDED_PIECES = 4  # a head's rounding adds up over a word's pieces, so a longer word gets the exact head


@dataclass(frozen=True)
class OwnPieces:
    """Row r has the pieces `first[r] : first[r] + count[r]`, in a text with those from `low[r]` up to `high[r]`."""

    first: Ints  # [rows]
    count: Ints
    low: Ints
    high: Ints
    undefined: Flags  # [rows], it has no piece of its own, or nothing precedes its first
    has_head: bool  # some token stands before each window


@dataclass(frozen=True)
class _Scores(Readout):
    names: tuple[str, ...]
    key: str  # the setting that asks for them, for error messages

    @property
    def value_fields(self) -> Sequence[pa.Field]:
        return [pa.field(name, pa.float32()) for name in self.names]

    def check_model(self, settings: Settings, config: Any, name: str) -> None:
        from .head import make_wrong_kind_error, may_have_causal_head, may_have_masked_head

        if settings.static:
            raise WordtableError(f"{self.key} needs the model to run. Leave model.static out.")
        if not (may_have_masked_head if self.needs.masks else may_have_causal_head)(config):
            raise make_wrong_kind_error(self.needs, name)

    def plan(self, text: Tokenized) -> OwnPieces:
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
        has_head = bool(text.splitter.head)
        if not (has_head or self.needs.masks):
            undefined |= first == low
            own = np.flatnonzero(text.windows.is_own(text.windows.of_row))
            undefined[own] |= first[own] <= text.windows.start[text.windows.of_row[own]]
        return OwnPieces(first, np.where(undefined, 0, end - first), low, high, undefined, has_head)

    def make_column(self, name: str, values: np.ndarray, layout: Layout, rows: range) -> pa.Array:
        return pa.array(values, mask=layout.plans[self].undefined[rows.start : rows.stop])


@dataclass(frozen=True)
class _WordStarts:
    """The entries that begin a word or end the text, and all that may begin a text without a marker."""

    is_start: Flags  # [entries]
    classes: "Tensor"  # [entries, 2]


@dataclass(frozen=True)
class CausalScores(_Scores):
    """Each piece is predicted by the state before it."""

    sums_entropy: bool = False  # over all of a row's pieces, as for words.rule=record. A word has that of its first

    @classmethod
    def from_settings(cls, settings: Settings, layers: Layers | None) -> Sequence["CausalScores"]:
        names = tuple(name for name in settings.output.list_scores() if name != _MASKED)
        return [cls(names, settings.output.spell_scores(names), settings.words.rule == "record")] if names else []

    @property
    def needs(self) -> Needs:
        return Needs(layers=(-1,), head_for=self.key)

    def equip(self, source: Any, settings: Settings, device: "torch.device | None") -> _WordStarts | None:
        is_start = find_word_starts(source.tokenizer) if _CORRECTED in self.names and device else None
        if is_start is None or not device:  # where a word's last piece says that it ends, nothing needs correcting
            return None
        classes = np.stack([is_start, ~is_start], axis=1)
        classes[source.list_text_ends()] = True
        return _WordStarts(is_start, to_device(classes.astype(np.float32), device))

    def start(self, chunk: Chunk) -> Reading:
        import torch

        plan: OwnPieces = chunk.layout.plans[self]
        starts: _WordStarts | None = chunk.tools[self]
        ids = chunk.layout.ids
        span = slice(chunk.rows.start, chunk.rows.stop)
        # The correction also needs the prediction of what follows the word.
        counts = plan.count[span] + (plan.count[span] > 0) * bool(starts)
        row = np.repeat(np.arange(len(chunk.rows)), counts)
        piece = ranges(plan.first[span], counts)
        is_first = piece == plan.first[span][row]
        is_after = piece == (plan.first + plan.count)[span][row]
        target = ids[np.minimum(piece, len(ids) - 1)]
        weights = {"surprisal": ~is_after, "entropy": ~is_after if self.sums_entropy else is_first}
        if starts:
            is_start = starts.is_start[target] | (piece == plan.high[span][row])
            weights["start"] = is_start * (is_after.astype(np.int8) - is_first)
            weights["no start"] = -1 * (is_first & ~is_start & (piece == plan.low[span][row]))
        values = {name: torch.zeros(len(chunk.rows), device=chunk.device) for name in weights}

        is_long = plan.count[span][row] > _MOST_ROUNDED_PIECES

        def add_predictions(head: "LanguageHead", last: "Tensor", at: Ints, tokens: Ints) -> None:
            found = head.predict(last, tokens, target[at], starts.classes if starts else None, "entropy" in self.names)
            rows = to_device(row[at], chunk.device)
            for name, bits in zip(weights, found, strict=False):
                values[name].index_add_(0, rows, bits * to_device(weights[name][at].astype(np.float32), chunk.device))

        def add(states: States, answers: Answers) -> None:
            head = states.head
            assert head
            is_exact = is_long[answers.requests] | (head is head.exact)
            for one, chosen in ((head.exact, is_exact), (head, ~is_exact)):
                if chosen.any():
                    add_predictions(one, states.layers[-1], answers.requests[chosen], answers.tokens[chosen])

        def finish() -> dict[str, "Tensor"]:
            corrected = values["surprisal"] + values.get("start", 0) + values.get("no start", 0)
            return {name: corrected if name == _CORRECTED else values[name] for name in self.names}

        window = self._choose_windows(chunk, plan, row, piece, is_after)
        return Reading(request_pieces(chunk.layout, row, window, piece - 1), add, finish)

    def _choose_windows(self, chunk: Chunk, plan: OwnPieces, row: Ints, piece: Ints, is_after: Flags) -> Ints:
        """Choose the window that predicts each piece: the row's fixed context, else that with most left context."""
        windows = chunk.layout.windows
        assert windows
        at_end = piece == plan.high[chunk.rows.start + row]
        window = windows.choose_for_pieces(piece - at_end)
        # Without overlap a piece may open its window. The last state of the one before then predicts it.
        window -= (windows.start[window] == piece) & (is_after | (not plan.has_head))
        own = windows.of_row[chunk.rows.start + row]
        return np.where(windows.is_own(own), own, window)


@dataclass(frozen=True)
class MaskedScores(_Scores):
    """Each piece is predicted in a copy of its window, in which it and the word's later pieces are masked."""

    most_rows = _MOST_COPIED_ROWS

    @classmethod
    def from_settings(cls, settings: Settings, layers: Layers | None) -> Sequence["MaskedScores"]:
        names = (_MASKED,)
        return [cls(names, settings.output.spell_scores(names))] if _MASKED in settings.output.scores else []

    @property
    def needs(self) -> Needs:
        return Needs(layers=(-1,), head_for=self.key, masks=True)

    def equip(self, source: Any, settings: Settings, device: "torch.device | None") -> int:
        if source.tokenizer.mask_token_id is None:
            raise WordtableError(f"{self.key} needs a mask token, and the tokenizer of {source.name} has none.")
        return int(source.tokenizer.mask_token_id)

    def start(self, chunk: Chunk) -> Reading:
        import torch

        plan: OwnPieces = chunk.layout.plans[self]
        windows = chunk.layout.windows
        assert windows
        span = slice(chunk.rows.start, chunk.rows.stop)
        row = np.repeat(np.arange(len(chunk.rows)), plan.count[span])
        piece = ranges(plan.first[span], plan.count[span])
        own = windows.of_row[span][row]
        is_inside = (own >= 0) & (windows.start[own.clip(0)] <= piece) & (piece < windows.end[own.clip(0)])
        window = np.where(is_inside, own, windows.choose_for_pieces(piece))
        lengths = (windows.end - windows.start)[window]
        edges = offsets(lengths)
        ids = chunk.layout.ids[ranges(windows.start[window], lengths)]
        place = piece - windows.start[window]
        masked = np.minimum((plan.first + plan.count)[span][row], windows.end[window]) - piece
        ids[ranges(edges[:-1] + place, masked)] = chunk.tools[self]
        bits = torch.zeros(len(chunk.rows), device=chunk.device)

        def add(states: States, answers: Answers) -> None:
            assert states.head
            found, *_ = states.head.predict(
                states.layers[-1], answers.tokens, chunk.layout.ids[piece[answers.requests]]
            )
            bits.index_add_(0, to_device(row[answers.requests], chunk.device), found)

        return Reading(
            Requests(ids, edges[:-1], edges[1:], np.arange(len(row)), place, row), add, lambda: {_MASKED: bits}
        )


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
