"""All that the host works out about some documents before the model runs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..arrays import Ints
from ..words.rows import Rows
from .align import Aligner, Alignment
from .scoring import Scoring, plan_scoring
from .tokenizer import Pieces, Splitter
from .windows import CUT, Windows, WindowShape, plan_windows

STATUSES = ("no_pieces", "cut", "unknown", "shared", "ok")  # a row has the first that applies


@dataclass(frozen=True)
class Layout:
    ids: Ints  # [pieces]
    alignment: Alignment
    windows: Windows | None  # a static run has none
    status: NDArray[np.int8]  # [rows], indices into STATUSES
    scoring: Scoring | None = None  # with output.surprisal


def lay_out(
    rows: Rows, pieces: Pieces, splitter: Splitter, shape: WindowShape | None, text_of_row: Ints | None = None
) -> Layout:
    """Align the pieces with the rows, and cut the windows. With `text_of_row`, also plan the rows' surprisal."""
    aligner = Aligner(rows.text, pieces, splitter.unknown_id)
    alignment = aligner.align(rows.start, rows.end)
    windows, scoring, cut = None, None, np.zeros(len(rows.start), bool)
    if shape:
        words = alignment if rows.whole[0] is rows.start else aligner.align(*rows.whole)
        windows = plan_windows(pieces.edges, words, alignment, shape)
        cut = windows.of_row == CUT
        if text_of_row is not None:
            scoring = plan_scoring(rows, pieces, text_of_row, aligner, windows, bool(splitter.head))
    applies = [alignment.count == 0, cut, alignment.unknown, alignment.shared | rows.twin]
    return Layout(pieces.ids, alignment, windows, np.select(applies, [0, 1, 2, 3], 4).astype(np.int8), scoring)
