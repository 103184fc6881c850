"""Cuts documents into overlapping windows, and picks for each word the one that gives it the most context."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Flags, Ints, ranges
from ..errors import WordtableError
from ..settings.schema import WindowSettings
from .align import Alignment

CUT = -1  # in place of a window, for a row that no window can hold
NONE = -2  # for a row without pieces


@dataclass(frozen=True)
class WindowShape:
    capacity: int  # pieces in a window, beside the special tokens and the prefix
    overlap: int
    causal: bool
    words: tuple[int, int] | None = None  # before and after each word, where those are fixed


@dataclass(frozen=True)
class Windows:
    start: Ints  # [windows], in pieces
    end: Ints
    regular: int  # the number of sliding windows, which come first; each later window is for one long span
    of_row: Ints  # [rows]
    causal: bool
    first_own: int | None = None  # from here on, each window is a row's fixed context

    def is_own(self, window: Ints) -> Flags:
        return window >= (len(self.start) if self.first_own is None else self.first_own)

    def choose_for_pieces(self, pieces: Ints) -> Ints:
        return _choose_window(self.start[: self.regular], self.end[: self.regular], pieces, pieces + 1, self.causal)


def shape_windows(window: WindowSettings, limit: int, frame: int, causal: bool, name: str) -> WindowShape:
    """Fit the settings to a model that takes `limit` tokens, `frame` of which are special tokens and the prefix."""
    size = window.size or min(limit, 2048)
    if size > limit:
        raise WordtableError(f"window.size={size} is more than {name} takes. Its limit is {limit}.")
    if size <= frame:
        raise WordtableError(
            f"A window of {size} tokens has no room for text, because the special tokens and model.prefix take "
            f"{frame}.\n"
            "Raise window.size, or shorten the prefix."
        )
    capacity = size - frame
    if window.overlap is not None and window.overlap >= capacity:
        raise WordtableError(
            f"window.overlap={window.overlap} is too large, because a window holds only {capacity} pieces of text. "
            "Lower it."
        )
    overlap = min(size // 4, capacity // 2) if window.overlap is None else window.overlap
    if window.words_before is None and window.words_after is None:
        return WindowShape(capacity, overlap, causal)
    words = window.words_before or 0, window.words_after or 0
    if sum(words) >= capacity:
        raise WordtableError(
            f"window.words_before and window.words_after ask for {sum(words) + 1} words, and a window holds "
            f"{capacity} pieces. Lower them."
        )
    return WindowShape(capacity, overlap, causal, words)


def plan_windows(edges: Ints, words: Alignment, rows: Alignment, shape: WindowShape) -> Windows:
    """Cut the documents into windows, and choose one for each row.

    `edges` bound the documents' pieces. Cuts fall between `words`, so `words.only` changes no row's vector.
    """
    start, end = _cover_documents(edges, words, shape)
    regular = len(start)
    with_pieces, low, high = rows.extents()
    best = _choose_window(start, end, low, high, shape.causal)
    # A span or phrase that straddles a cut, and is longer than the overlap, gets a window around it.
    astride = np.flatnonzero((best == CUT) & (high - low <= shape.capacity))
    if len(astride):
        document = np.searchsorted(edges, low[astride], "right") - 1
        spare = shape.capacity - (high - low)[astride]
        own = low[astride] - (spare if shape.causal else spare // 2)
        own = np.maximum(np.minimum(own, edges[document + 1] - shape.capacity), edges[document])
        best[astride] = regular + np.arange(len(astride))
        start, end = np.concatenate([start, own]), np.concatenate([end, own + shape.capacity])
    of_row = np.full(len(rows.count), NONE)
    of_row[with_pieces] = best
    return Windows(start, end, regular, of_row, shape.causal)


def fix_contexts(windows: Windows, context: Alignment, low: Ints, high: Ints, capacity: int) -> Windows:
    """Give each row a window of just its context's pieces, within its text's `low` to `high`, where those fit.

    A piece of whitespace goes with the word after it.
    """
    rows, start, end = context.extents()
    before = context.first[rows] - 1
    start = np.maximum(np.minimum(start, np.where(before < 0, 0, context.solid[before] + 1)), low[rows])
    end = np.minimum(end, high[rows])
    fits = (end - start <= capacity) & (windows.of_row[rows] != NONE)
    of_row = windows.of_row.copy()
    of_row[rows[fits]] = len(windows.start) + np.arange(fits.sum())
    starts, ends = np.append(windows.start, start[fits]), np.append(windows.end, end[fits])
    return replace(windows, start=starts, end=ends, of_row=of_row, first_own=len(windows.start))


def _cover_documents(edges: Ints, words: Alignment, shape: WindowShape) -> tuple[Ints, Ints]:
    """Return the starts and ends of windows that cover every document, in order."""
    lengths = np.diff(edges)
    short = np.flatnonzero((lengths > 0) & (lengths <= shape.capacity))
    start, end = edges[short], edges[short + 1]
    long = np.flatnonzero(lengths > shape.capacity)
    if not len(long):
        return start, end
    cuts = _find_cuts(int(edges[-1]), words, shape.capacity)
    found = []
    for first, last in zip(np.searchsorted(cuts, edges[long]), np.searchsorted(cuts, edges[long + 1]), strict=True):
        found += _slide_windows(cuts[first : last + 1].tolist(), shape)
    more = np.array(found)
    order = np.argsort(np.concatenate([start, more[:, 0]]))
    return np.concatenate([start, more[:, 0]])[order], np.concatenate([end, more[:, 1]])[order]


def _find_cuts(total: int, words: Alignment, capacity: int) -> Ints:
    """List the places between pieces where a window may start or end. No two neighbours are over `capacity` apart."""
    _, low, high = words.extents()
    inside = np.cumsum(np.bincount(low + 1, minlength=total + 1) - np.bincount(high, minlength=total + 1))
    cuts = np.flatnonzero(inside == 0)
    wide = np.flatnonzero(np.diff(cuts) > capacity)
    return np.union1d(cuts, ranges(cuts[wide], cuts[wide + 1] - cuts[wide])) if len(wide) else cuts


def _slide_windows(cuts: list[int], shape: WindowShape) -> list[tuple[int, int]]:
    """Cover one long document with overlapping windows, which start and end at `cuts`."""
    windows = []
    end = 0  # an index into `cuts`
    while end < len(cuts) - 1:
        # The overlap gives way where the next word would not fit otherwise.
        start = bisect_left(cuts, max(cuts[end] - shape.overlap, cuts[end + 1] - shape.capacity))
        end = bisect_right(cuts, cuts[start] + shape.capacity) - 1
        windows.append((cuts[start], cuts[end]))
    return windows


def _choose_window(start: Ints, end: Ints, low: Ints, high: Ints, causal: bool) -> Ints:
    """Choose the window in which each range of pieces is farthest from an edge, or if causal, from the left edge."""
    # The windows from `first` to `last` hold the range.
    first = np.searchsorted(end, high)
    last = np.searchsorted(start, low, "right") - 1
    best = np.where(first <= last, first, CUT)
    several = np.flatnonzero(first < last)
    if not causal and len(several):
        low = low[several]
        high = high[several]
        first = first[several]
        last = last[several]
        after = np.searchsorted(start + end, low + high)  # the best is one of the two with the nearest middles
        left, right = np.clip(after - 1, first, last), np.clip(after, first, last)
        context = [np.minimum(low - start[window], end[window] - high) for window in (left, right)]
        best[several] = np.where(context[1] > context[0], right, left)
    return best
