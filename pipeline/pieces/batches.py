"""Rows to parts, and a part's windows to batches without padding.

A part is a run of rows whose vectors are held at one time, so that memory does not follow a document's length.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..words.text import Ints, offsets, ranges
from .layout import Layout
from .windows import CUT


@dataclass(frozen=True)
class Picks:
    """The tokens to pool: row `rows[i]` takes `tokens[edges[i] : edges[i + 1]]`."""

    rows: Ints  # within the part, each once
    edges: Ints
    tokens: Ints  # places in the batch, or in the embedding matrix
    place: Ints  # [picks], which of its row's pieces each is
    count: Ints  # [picks], how many pieces its row has in all batches


@dataclass(frozen=True)
class Batch:
    ids: Ints  # [tokens], the windows end to end with their special tokens
    lengths: Ints  # [windows], longest first
    picks: Picks


def parts(layout: Layout, most_tokens: int, most_rows: int) -> list[range]:
    rows = len(layout.status)
    tokens = np.zeros(rows, np.int64)
    if windows := layout.windows:
        held = np.flatnonzero(windows.of_row >= 0)
        entering = held[np.diff(windows.of_row[held], prepend=-1) != 0]
        tokens[entering] = (windows.end - windows.start)[windows.of_row[entering]]
        tokens = np.maximum.accumulate(np.where(tokens > 0, offsets(tokens)[:-1], 0))  # before each row's window
    edges = [0, *(np.flatnonzero(np.diff(tokens // most_tokens)) + 1).tolist(), rows]
    return [
        range(at, min(at + most_rows, end)) for start, end in pairwise(edges) for at in range(start, end, most_rows)
    ]


def static_picks(layout: Layout, part: range) -> Picks:
    _, piece, place, count = _pairs(layout, part)
    edges = offsets(layout.alignment.count[part.start : part.stop])
    return Picks(np.arange(len(part)), edges, layout.ids[piece], place, count)


def batches(layout: Layout, part: range, head: list[int], tail: list[int], most_tokens: int) -> Iterator[Batch]:
    """Only the windows that the part's rows need, longest first, and windows with the same pieces only once."""
    windows = layout.windows
    assert windows
    row, piece, place, count = _pairs(layout, part)
    if not len(row):
        return
    window = windows.of_row[part.start : part.stop][row]
    cut = np.flatnonzero(window == CUT)
    window[cut] = windows.of_pieces(piece[cut])
    inside = piece - windows.start[window] + len(head)
    needed, window = _distinct(layout.ids, windows.start, windows.end, window)
    start, pieces = windows.start[needed], (windows.end - windows.start)[needed]
    lengths = pieces + len(head) + len(tail)
    at = offsets(lengths)
    ids = np.empty(at[-1], np.int64)
    ids[ranges(at[:-1] + len(head), pieces)] = layout.ids[ranges(start, pieces)]
    ids[at[:-1, None] + np.arange(len(head))] = head
    ids[at[1:, None] + np.arange(-len(tail), 0)] = tail
    edges = _fill(at, most_tokens)
    batch = np.repeat(np.arange(len(edges) - 1), np.diff(edges))[window]
    order = np.argsort(batch, kind="stable")  # within a batch the picks stay in row order
    for (first, last), mine in zip(pairwise(edges), np.split(order, np.cumsum(np.bincount(batch))[:-1]), strict=True):
        firsts = np.flatnonzero(np.diff(row[mine], prepend=-1))
        tokens = at[window[mine]] - at[first] + inside[mine]
        picks = Picks(row[mine[firsts]], np.append(firsts, len(mine)), tokens, place[mine], count[mine])
        yield Batch(ids[at[first] : at[last]], lengths[first:last], picks)


def _pairs(layout: Layout, part: range) -> tuple[Ints, Ints, Ints, Ints]:
    """For each piece of each row: the row, the piece, its place in the row, and the row's number of pieces."""
    first, count = layout.alignment.first[part.start : part.stop], layout.alignment.count[part.start : part.stop]
    row = np.repeat(np.arange(len(part)), count)
    solid = ranges(first, count)
    return row, layout.alignment.solid[solid], solid - first[row], count[row]


def _distinct(ids: Ints, start: Ints, end: Ints, window: Ints) -> tuple[Ints, Ints]:
    """The windows to run, longest first, and `window` as indices into those."""
    used = np.flatnonzero(np.bincount(window))
    used = used[np.argsort(start[used] - end[used], kind="stable")]
    seen: dict[bytes, int] = {}
    spans = zip(start[used].tolist(), end[used].tolist(), strict=True)
    slots = np.array([seen.setdefault(ids[first:last].tobytes(), len(seen)) for first, last in spans])
    slot_of = np.zeros(len(start), np.int64)
    slot_of[used] = slots
    return used[np.unique(slots, return_index=True)[1]], slot_of[window]


def _fill(at: Ints, most_tokens: int) -> list[int]:
    """Where batches start. Each has at most `most_tokens`, or one window."""
    edges = [0]
    while edges[-1] < len(at) - 1:
        edges.append(max(int(np.searchsorted(at, at[edges[-1]] + most_tokens, "right")) - 1, edges[-1] + 1))
    return edges
