"""All that the host works out about some documents before the model runs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..words.rows import Rows
from ..words.text import Ints
from .align import Aligner, Alignment
from .tokenizer import Pieces
from .windows import CUT, Windows, WindowShape, plan_windows

STATUSES = ("no_pieces", "cut", "unknown", "shared", "ok")  # a row has the first that applies


@dataclass(frozen=True)
class Layout:
    ids: Ints  # [pieces]
    alignment: Alignment
    windows: Windows | None  # a static run has none
    status: NDArray[np.int8]  # [rows], indices into STATUSES


def lay_out(rows: Rows, pieces: Pieces, unknown_id: int, shape: WindowShape | None) -> Layout:
    aligner = Aligner(rows.text, pieces, unknown_id)
    alignment = aligner.align(rows.start, rows.end)
    windows, cut = None, np.zeros(len(rows.start), bool)
    if shape:
        words = alignment if rows.whole[0] is rows.start else aligner.align(*rows.whole)
        windows = plan_windows(pieces.edges, words, alignment, shape)
        cut = windows.of_row == CUT
    applies = [alignment.count == 0, cut, alignment.unknown, alignment.shared | rows.twin]
    return Layout(pieces.ids, alignment, windows, np.select(applies, [0, 1, 2, 3], 4).astype(np.int8))
