"""Dividing rows into chunks, and a chunk's windows into batches.

A chunk is a run of rows whose vectors are held at one time, so that memory does not follow a document's length.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from ..arrays import Ints, offsets, ranges
from .layout import Layout
from .windows import CUT

MOST_WINDOWS = 32_768  # in a batch; flash attention takes at most 65,535 in a call
MOST_PADDING = 1.15  # the tokens of a padded batch, for each of its real ones
_MOST_PIECES = 1 << 21  # of all the rows of a chunk


@dataclass(frozen=True)
class Requests:
    """The states that a readout needs. Request i is for the token at `place[i]` of the window `window[i]`.

    Window w has the pieces `ids[start[w] : end[w]]`. They need not be the layout's, and may be changed or joined.
    """

    ids: Ints
    start: Ints  # [windows]
    end: Ints
    window: Ints  # [requests]
    place: Ints  # from the window's first piece. The special tokens and the prefix lie below 0, and past the last
    row: Ints  # within the chunk, to name a word if the model fails
    replaced: Ints | None = None  # [windows, 2], the tokens of the head and the tail that are left out; see `Pieces`


@dataclass(frozen=True)
class Answers:
    """Where a batch has the states for some of one readout's requests."""

    requests: Ints  # their numbers, in rising order
    tokens: Ints  # places among the batch's wanted tokens


@dataclass(frozen=True)
class Batch:
    ids: Ints  # [tokens], the windows end to end with their special tokens
    lengths: Ints  # [windows], longest first
    wanted: Ints | None  # the tokens whose states are used; None where that is nearly all
    answers: list[Answers]  # for each readout


@dataclass(frozen=True)
class BatchBudget:
    tokens: int
    padded: bool = False  # every window of a batch costs as much as its longest


def split_chunks(layout: Layout, most_tokens: int, most_rows: int) -> list[range]:
    """Divide the rows into chunks of about so many tokens, each starting with a window, and of at most so many rows."""
    rows = len(layout.status)
    tokens = np.zeros(rows, np.int64)
    windows = layout.windows
    if windows:
        held = np.flatnonzero(windows.of_row >= 0)
        entering = held[np.diff(windows.of_row[held], prepend=-1) != 0]
        tokens[entering] = (windows.end - windows.start)[windows.of_row[entering]]
        tokens = np.maximum.accumulate(np.where(tokens > 0, offsets(tokens)[:-1], 0))  # before each row's window
        cut = windows.of_row == CUT  # a row of several windows, such as a long document
        tokens += offsets(np.where(cut, layout.alignment.count, 0))[:-1]
    pieces = offsets(layout.alignment.count)[:-1]  # spans that overlap ask for a piece many times
    edges = [0, *(np.flatnonzero(np.diff(tokens // most_tokens + pieces // _MOST_PIECES)) + 1).tolist(), rows]
    return [
        range(at, min(at + most_rows, end)) for start, end in pairwise(edges) for at in range(start, end, most_rows)
    ]


def request_pieces(layout: Layout, row: Ints, window: Ints, piece: Ints) -> Requests:
    """Ask for the states of some pieces, each in one of the layout's own windows."""
    windows = layout.windows
    assert windows
    return Requests(layout.ids, windows.start, windows.end, window, piece - windows.start[window], row)


def make_batches(
    requests: Sequence[Requests], head: list[int], tail: list[int], budget: BatchBudget
) -> Iterator[Batch]:
    """Batch the windows that the readouts ask for, longest first. Windows with the same pieces run only once."""
    if not any(len(one.window) for one in requests):
        return
    if any(one.replaced is not None for one in requests):
        requests = [_add_frame(one, head, tail) for one in requests]
        head, tail = [], []
    pieces, counts, window = _deduplicate(requests)
    lengths = counts + len(head) + len(tail)
    starts = offsets(lengths)
    ids = np.empty(starts[-1], np.int64)
    ids[ranges(starts[:-1] + len(head), counts)] = pieces
    ids[starts[:-1, None] + np.arange(len(head))] = head
    ids[starts[1:, None] + np.arange(-len(tail), 0)] = tail

    # From here on, the requests of all readouts are numbered end to end.
    firsts = offsets(np.array([len(one.window) for one in requests]))
    token = starts[window] + len(head) + np.concatenate([one.place for one in requests])
    edges = fill_batches(lengths, budget)
    batch = np.repeat(np.arange(len(edges) - 1), np.diff(edges))[window]
    by_batch = np.split(np.argsort(batch, kind="stable"), np.cumsum(np.bincount(batch))[:-1])
    for (first, last), numbers in zip(pairwise(edges), by_batch, strict=True):
        wanted, tokens = _list_wanted(token[numbers] - starts[first], starts[last] - starts[first])
        bounds = pairwise(np.searchsorted(numbers, firsts))
        answers = [Answers(numbers[low:high] - firsts[n], tokens[low:high]) for n, (low, high) in enumerate(bounds)]
        yield Batch(ids[starts[first] : starts[last]], lengths[first:last], wanted, answers)


def _add_frame(requests: Requests, head: list[int], tail: list[int]) -> Requests:
    """Return the same requests, for windows that hold their own share of the head and the tail."""
    used, window = np.unique(requests.window, return_inverse=True)
    replaced = np.zeros((len(used), 2), np.int64) if requests.replaced is None else requests.replaced[used]
    counts = (requests.end - requests.start)[used]
    heads = len(head) - replaced[:, 0]
    tails = len(tail) - replaced[:, 1]
    edges = offsets(heads + counts + tails)
    ids = np.empty(edges[-1], np.int64)
    ids[ranges(edges[:-1], heads)] = np.array(head, np.int64)[ranges(np.zeros_like(heads), heads)]
    ids[ranges(edges[:-1] + heads, counts)] = requests.ids[ranges(requests.start[used], counts)]
    ids[ranges(edges[1:] - tails, tails)] = np.array(tail, np.int64)[ranges(replaced[:, 1], tails)]
    return Requests(ids, edges[:-1], edges[1:], window, requests.place + heads[window], requests.row)


def fill_batches(lengths: Ints, budget: BatchBudget) -> list[int]:
    """Find where batches start among windows sorted longest first. Each keeps to the budget, or has one window.

    A padded batch also ends before its windows get so short that it would exceed `MOST_PADDING`.
    """
    at = offsets(lengths)
    edges = [0]
    while edges[-1] < len(lengths):
        first = edges[-1]
        if budget.padded:
            real = at[first + 1 : first + 1 + budget.tokens // int(lengths[first])] - at[first]
            padded = lengths[first] * np.arange(1, len(real) + 1)
            end = first + int(np.count_nonzero(padded <= MOST_PADDING * real))  # the ratio rises with each window
        else:
            end = int(np.searchsorted(at, at[first] + budget.tokens, "right")) - 1
        edges.append(min(max(end, first + 1), first + MOST_WINDOWS, len(lengths)))
    return edges


def _list_wanted(tokens: Ints, total: int) -> tuple[Ints | None, Ints]:
    """If under three quarters of a batch's tokens are used, list those, and renumber `tokens` among them."""
    used = np.zeros(total, bool)
    used[tokens] = True
    if 4 * used.sum() >= 3 * total:
        return None, tokens
    return np.flatnonzero(used), offsets(used)[tokens]


def _deduplicate(requests: Sequence[Requests]) -> tuple[Ints, Ints, Ints]:
    """Find the distinct windows, longest first. Return their pieces end to end, their lengths, and each request's."""
    used = [np.flatnonzero(np.bincount(one.window)) for one in requests]
    contents = []
    for one, numbers in zip(requests, used, strict=True):
        ids = np.asarray(one.ids, np.int64)
        spans = zip(one.start[numbers].tolist(), one.end[numbers].tolist(), strict=True)
        contents.append([ids[start:end].tobytes() for start, end in spans])
    listed = list(chain.from_iterable(contents))
    order = np.lexsort((np.concatenate(used), -np.array([len(content) for content in listed])))
    slots: dict[bytes, int] = {}
    for at in order.tolist():
        slots.setdefault(listed[at], len(slots))
    windows = []
    for one, numbers, own in zip(requests, used, contents, strict=True):
        slot_of = np.zeros(len(one.start), np.int64)
        slot_of[numbers] = [slots[content] for content in own]
        windows.append(slot_of[one.window])
    pieces = np.frombuffer(b"".join(slots), np.int64)
    return pieces, np.array([len(content) for content in slots]) // pieces.itemsize, np.concatenate(windows)
