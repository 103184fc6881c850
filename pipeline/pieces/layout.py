"""The alignment, windows and statuses that the CPU computes for some documents before the model runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..arrays import Ints
from ..words.rows import Rows
from .align import Aligner, Alignment
from .splitter import Pieces, Splitter
from .windows import CUT, Windows, WindowShape, fix_contexts, plan_windows

STATUSES = ("no_pieces", "cut", "unknown", "shared", "ok")  # a row has the first that applies


@dataclass(frozen=True)
class Tokenized:
    """The input of `Readout.plan`."""

    rows: Rows
    pieces: Pieces
    text_of_row: Ints  # [rows], indices into `pieces.edges`
    aligner: Aligner
    alignment: Alignment
    windows: Windows
    splitter: Splitter


class Planner(Protocol):
    """The part of `Readout` that runs on the CPU. It is declared here, because pieces/ cannot import readouts/."""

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
        is_divided = (np.diff(pieces.edges) > shape.capacity).any()  # only then do the windows depend on the words
        words = aligner.align(*rows.whole) if is_divided and rows.whole[0] is not rows.start else alignment
        windows = plan_windows(pieces.edges, words, alignment, shape)
        is_cut = windows.of_row == CUT
        if shape.words and len(rows.whole[0]):
            context = aligner.align(*_widen(rows, *shape.words))
            windows = fix_contexts(
                windows, context, pieces.edges[text_of_row], pieces.edges[text_of_row + 1], shape.capacity
            )
            is_cut = ~windows.is_own(windows.of_row)
        text = Tokenized(rows, pieces, text_of_row, aligner, alignment, windows, splitter)
        plans = {planner: planner.plan(text) for planner in planners}
        del text
    del aligner  # a long document's arrays are large
    applies = [alignment.count == 0, is_cut, alignment.unknown, alignment.shared | rows.twin]
    status = np.select(applies, [0, 1, 2, 3], 4).astype(np.int8)
    return Layout(pieces.ids.astype(np.int64, copy=False), alignment, windows, status, plans)


def _widen(rows: Rows, before: int, after: int) -> tuple[Ints, Ints]:
    """Widen each row's span by so many words on each side."""
    starts, ends = rows.whole
    first = np.searchsorted(ends, rows.start, "right") - before
    last = np.searchsorted(starts, rows.end) - 1 + after
    start = np.minimum(starts.take(first, mode="clip"), rows.start) if before else rows.start
    return start, np.maximum(ends.take(last, mode="clip"), rows.end) if after else rows.end
