"""Array types and index arithmetic that every step uses."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Ranges = Sequence[Sequence[int]] | Ints  # of doc_index, each its first value and its count


def offsets(counts: NDArray[np.integer] | Flags, dtype: type = np.int64) -> Ints:
    """Return where each of several consecutive runs starts, and where the last one ends."""
    edges: Ints = np.zeros(len(counts) + 1, dtype)
    edges[1:] = counts  # `cumsum` would make a copy of another type
    np.cumsum(edges, out=edges)
    return edges


def ranges(starts: Ints, counts: Ints) -> Ints:
    """Concatenate `range(start, start + count)` for each pair."""
    edges = offsets(counts)
    return np.arange(edges[-1]) + np.repeat(starts - edges[:-1], counts)


def is_among(values: Ints | pa.ChunkedArray, runs: Ranges) -> Flags:
    """Tell for each value whether it lies in one of some ranges, which do not overlap."""
    first, count = np.asarray(runs, np.int64).reshape(-1, 2).T
    edges = np.sort(np.concatenate([first, first + count]))
    return np.searchsorted(edges, np.asarray(values), "right") % 2 == 1


def is_in(values: np.ndarray, among: np.ndarray) -> Flags:
    """Do as `np.isin`, with a quarter of its memory."""
    ordered = np.sort(among)
    if not len(ordered):
        return np.zeros(values.shape, bool)
    return np.asarray(ordered.take(np.searchsorted(ordered, values), mode="clip") == values)


def to_ranges(values: Ints) -> list[list[int]]:
    """Write values as ranges of consecutive ones, in the same order."""
    starts = np.flatnonzero(np.diff(values, prepend=values[:1]) != 1)
    return list(np.stack([values[starts], np.diff(starts, append=len(values))], axis=1).tolist())


def from_ranges(runs: Ranges) -> Ints:
    return ranges(*np.array(runs, np.int64).reshape(-1, 2).T)


def mix_hashes(*columns: np.ndarray) -> np.ndarray:
    """Hash each row of some integer columns with the SplitMix64 finaliser. The result is part of the stored format."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        state ^= column.astype(np.uint64, copy=False)
        state += np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
    return state


def group_rows(columns: Sequence[pa.Array | pa.ChunkedArray]) -> tuple[Ints, Ints]:
    """Group rows by their values, null being one. Return each row's group, and each group's first row."""
    group = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        coded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        codes = coded.indices.fill_null(len(coded.dictionary)).to_numpy()
        combined = group * (len(coded.dictionary) + 1) + codes
        _, first, group = np.unique(combined, return_index=True, return_inverse=True)
    return group, first
