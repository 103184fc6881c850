"""Which pieces count towards which row's surprisal, and the window in which each is scored."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Flags, Ints
from ..words.rows import Rows
from .align import Aligner
from .tokenizer import Pieces
from .windows import Windows


@dataclass(frozen=True)
class Scoring:
    """Row r adds up the pieces `first[r] : first[r] + count[r]`."""

    first: Ints  # [rows]
    count: Ints
    undefined: Flags  # [rows], it has no piece of its own, or nothing precedes its first
    window: Ints  # [pieces], the window whose state before the piece predicts it


def plan_scoring(
    rows: Rows, pieces: Pieces, text_of_row: Ints, aligner: Aligner, windows: Windows, has_head: bool
) -> Scoring:
    """Give each piece to the first word that it touches, and a piece of whitespace to the word after it."""
    start, end = aligner.rank(pieces.start), aligner.rank(pieces.end)
    word_start, word_end = (aligner.rank(np.append(places, len(rows.text.string))) for places in rows.whole)
    # A piece may begin in text that a list of given words leaves out.
    touched = word_start[np.searchsorted(word_end[:-1], start, "right")]
    anchor = np.maximum.accumulate(np.where((touched > start) & (touched < end), touched, start))
    low, high = pieces.edges[text_of_row], pieces.edges[text_of_row + 1]
    first, last = (np.searchsorted(anchor, aligner.rank(places)).clip(low, high) for places in (rows.start, rows.end))
    # Of the words that share a multiword token, the first has its pieces.
    is_later_twin = rows.twin & (np.searchsorted(rows.whole[0], rows.start) < _number_words(rows))
    is_dropped = aligner.align(rows.start, rows.end).count == 0  # it may still have the whitespace before it
    undefined = (last == first) | is_later_twin | is_dropped | ((first == low) & (not has_head))
    window = windows.of_pieces(np.arange(len(pieces.ids)))
    if not has_head:  # without overlap a piece may open its window, and the last state of the one before predicts it
        window -= windows.start[window] == np.arange(len(window))
    return Scoring(first, np.where(undefined, 0, last - first), undefined, window)


def _number_words(rows: Rows) -> Ints:
    """Find each row's place among all words, with a row or not."""
    return np.searchsorted(rows.whole[0], rows.text.starts[rows.document]) + rows.index
