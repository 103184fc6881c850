"""All that the host works out about some documents before the model runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..arrays import Ints
from ..words.rows import Rows
from .align import Aligner, Alignment
from .splitter import Pieces, Splitter
from .windows import CUT, Windows, WindowShape, plan_windows

STATUSES = ("no_pieces", "cut", "unknown", "shared", "ok")  # a row has the first that applies


@dataclass(frozen=True)
class Tokenized:
    """What a readout may plan from."""

    rows: Rows
    pieces: Pieces
    text_of_row: Ints  # [rows], indices into `pieces.edges`
    aligner: Aligner
    alignment: Alignment
    windows: Windows
    splitter: Splitter


class Planner(Protocol):
    """The host's side of a readout."""

    def plan(self, text: Tokenized) -> Any: ...


@dataclass(frozen=True)
class Layout:
    ids: Ints  # [pieces]
    alignment: Alignment
    windows: Windows | None  # a static run has none
    status: NDArray[np.int8]  # [rows], indices into STATUSES
    plans: Mapping[Planner, Any]


def lay_out(
    rows: Rows,
    pieces: Pieces,
    text_of_row: Ints,
    splitter: Splitter,
    shape: WindowShape | None,
    planners: Sequence[Planner],
) -> Layout:
    """Align the pieces with the rows, cut the windows, and let each readout plan."""
    aligner = Aligner(rows.text, pieces, splitter.unknown_id, splitter.reorders)
    alignment = aligner.align(rows.start, rows.end)
    windows = None
    plans = {}
    is_cut = np.zeros(len(rows.start), bool)
    if shape:
        words = alignment if rows.whole[0] is rows.start else aligner.align(*rows.whole)
        windows = plan_windows(pieces.edges, words, alignment, shape)
        is_cut = windows.of_row == CUT
        text = Tokenized(rows, pieces, text_of_row, aligner, alignment, windows, splitter)
        plans = {planner: planner.plan(text) for planner in planners}
        del text
    del aligner  # a long document's arrays are large
    applies = [alignment.count == 0, is_cut, alignment.unknown, alignment.shared | rows.twin]
    status = np.select(applies, [0, 1, 2, 3], 4).astype(np.int8)
    return Layout(pieces.ids.astype(np.int64, copy=False), alignment, windows, status, plans)
