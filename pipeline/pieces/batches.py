"""Dividing rows into chunks, and a chunk's windows into batches.

A chunk is a run of rows whose vectors are held at one time, so that memory does not follow a document's length.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..arrays import Ints, offsets, ranges
from .layout import Layout
from .windows import CUT

MOST_WINDOWS = 32_768  # in a batch; flash attention takes at most 65,535 in a call


@dataclass(frozen=True)
class PoolingIndex:
    """The tokens to pool: row `rows[i]` takes `tokens[edges[i] : edges[i + 1]]`."""

    rows: Ints  # within the chunk, each once
    edges: Ints
    tokens: Ints  # places among the batch's wanted tokens, or in the embedding matrix
    place: Ints  # [tokens], which of its row's pieces each is
    count: Ints  # [tokens], how many pieces its row has in all batches


@dataclass(frozen=True)
class ScoringIndex:
    """The pieces to score: the state of `tokens[i]` predicts `ids[i]`, which counts for row `rows[i]`."""

    rows: Ints
    tokens: Ints
    ids: Ints


@dataclass(frozen=True)
class Batch:
    ids: Ints  # [tokens], the windows end to end with their special tokens
    lengths: Ints  # [windows], longest first
    wanted: Ints | None  # the tokens whose states are used; None where that is nearly all
    index: PoolingIndex
    scored: ScoringIndex


@dataclass(frozen=True)
class BatchBudget:
    tokens: int
    padded: bool = False  # every window of a batch costs as much as its longest


def split_chunks(layout: Layout, most_tokens: int, most_rows: int) -> list[range]:
    """Cut the rows where a window begins."""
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


def index_static_pieces(layout: Layout, chunk: range) -> PoolingIndex:
    _, piece, place, count = _list_pieces(layout, chunk)
    edges = offsets(layout.alignment.count[chunk.start : chunk.stop])
    return PoolingIndex(np.arange(len(chunk)), edges, layout.ids[piece], place, count)


def make_batches(
    layout: Layout, chunk: range, head: list[int], tail: list[int], budget: BatchBudget
) -> Iterator[Batch]:
    """Batch the windows that the chunk's rows need, longest first. Windows with the same pieces run only once."""
    windows = layout.windows
    assert windows
    row, piece, place, count = _list_pieces(layout, chunk)
    window = windows.of_row[chunk.start : chunk.stop][row]
    cut = np.flatnonzero(window == CUT)
    window[cut] = windows.of_pieces(piece[cut])
    pooled = len(row)  # after so many requests for a token's state come those for surprisal
    if scoring := layout.scoring:
        counts = scoring.count[chunk.start : chunk.stop]
        scored = ranges(scoring.first[chunk.start : chunk.stop], counts)
        row = np.concatenate([row, np.repeat(np.arange(len(chunk)), counts)])
        piece, window = np.concatenate([piece, scored - 1]), np.concatenate([window, scoring.window[scored]])
    if not len(row):
        return
    inside = piece - windows.start[window] + len(head)
    needed, window = _deduplicate(layout.ids, windows.start, windows.end, window)
    start, pieces = windows.start[needed], (windows.end - windows.start)[needed]
    lengths = pieces + len(head) + len(tail)
    at = offsets(lengths)
    ids = np.empty(at[-1], np.int64)
    ids[ranges(at[:-1] + len(head), pieces)] = layout.ids[ranges(start, pieces)]
    ids[at[:-1, None] + np.arange(len(head))] = head
    ids[at[1:, None] + np.arange(-len(tail), 0)] = tail
    edges = fill_batches(lengths, budget)
    batch = np.repeat(np.arange(len(edges) - 1), np.diff(edges))[window]
    order = np.argsort(batch, kind="stable")  # within a batch the requests stay in row order
    for (first, last), mine in zip(pairwise(edges), np.split(order, np.cumsum(np.bincount(batch))[:-1]), strict=True):
        wanted, tokens = _narrow(at[window[mine]] - at[first] + inside[mine], at[last] - at[first])
        split = np.searchsorted(mine, pooled)
        pool, score = mine[:split], mine[split:]
        firsts = np.flatnonzero(np.diff(row[pool], prepend=-1))
        index = PoolingIndex(row[pool[firsts]], np.append(firsts, split), tokens[:split], place[pool], count[pool])
        scored_index = ScoringIndex(row[score], tokens[split:], layout.ids[piece[score] + 1])
        yield Batch(ids[at[first] : at[last]], lengths[first:last], wanted, index, scored_index)


def fill_batches(lengths: Ints, budget: BatchBudget) -> list[int]:
    """Find where batches start among windows sorted longest first. Each keeps to the budget, or has one window."""
    at, edges = offsets(lengths), [0]
    while (first := edges[-1]) < len(lengths):
        if budget.padded:
            end = first + budget.tokens // int(lengths[first])
        else:
            end = int(np.searchsorted(at, at[first] + budget.tokens, "right")) - 1
        edges.append(min(max(end, first + 1), first + MOST_WINDOWS, len(lengths)))
    return edges


def _narrow(tokens: Ints, total: int) -> tuple[Ints | None, Ints]:
    """If under three quarters of a batch's tokens are used, list those, and renumber `tokens` among them."""
    used = np.zeros(total, bool)
    used[tokens] = True
    if 4 * used.sum() >= 3 * total:
        return None, tokens
    return np.flatnonzero(used), offsets(used)[tokens]


def _list_pieces(layout: Layout, chunk: range) -> tuple[Ints, Ints, Ints, Ints]:
    """List for each piece of each row: the row, the piece, its place in the row, and the row's number of pieces."""
    first, count = layout.alignment.first[chunk.start : chunk.stop], layout.alignment.count[chunk.start : chunk.stop]
    row = np.repeat(np.arange(len(chunk)), count)
    solid = ranges(first, count)
    return row, layout.alignment.solid[solid], solid - first[row], count[row]


def _deduplicate(ids: Ints, start: Ints, end: Ints, window: Ints) -> tuple[Ints, Ints]:
    """Return the distinct windows, longest first, and `window` as indices into those."""
    used = np.flatnonzero(np.bincount(window))
    used = used[np.argsort(start[used] - end[used], kind="stable")]
    seen: dict[bytes, int] = {}
    spans = zip(start[used].tolist(), end[used].tolist(), strict=True)
    slots = np.array([seen.setdefault(ids[first:last].tobytes(), len(seen)) for first, last in spans])
    slot_of = np.zeros(len(start), np.int64)
    slot_of[used] = slots
    return used[np.unique(slots, return_index=True)[1]], slot_of[window]
