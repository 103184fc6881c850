"""Many documents as one string, so that what follows is array code."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_LAST_SPACE = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_LAST_SPACE + 2)])


class Text:
    """The documents, each followed by a line feed. All places are code points from the start of the first."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.string = "\n".join(texts) + "\n"
        self.starts: Ints = offsets(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)  # [documents + 1]
        self.codes = np.frombuffer(self.string.encode("utf-32-le"), np.uint32)
        self.is_space: Flags = _IS_SPACE.take(self.codes, mode="clip")

    def slices(self, starts: Ints, ends: Ints) -> list[str]:
        string = self.string
        return [string[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def offsets(counts: NDArray[np.integer] | Flags) -> Ints:
    """Where each of several runs starts, and the last one ends."""
    edges = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=edges[1:])
    return edges


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`range(start, start + count)` for each pair, joined."""
    edges = offsets(counts)
    return np.arange(edges[-1]) + np.repeat(starts - edges[:-1], counts)
