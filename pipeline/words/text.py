"""Many documents joined into one string, so that their words can be processed with array operations."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Flags, Ints, offsets, ranges

_WORDS_AT_ONCE = 1 << 18
_LAST_SPACE = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_LAST_SPACE + 2)])


class Text:
    """The documents, each followed by a line feed. All offsets are code points from the start of the first."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.string = "\n".join(texts) + "\n"
        self.starts: Ints = offsets(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)  # [documents + 1]

    def __getstate__(self) -> dict[str, Any]:
        return {"string": self.string, "starts": self.starts}  # the cached arrays are large, and quick to recompute

    @property
    def codes(self) -> np.ndarray:
        return np.frombuffer(self.string.encode("utf-32-le"), np.uint32)

    @cached_property
    def is_space(self) -> Flags:
        return _IS_SPACE[np.minimum(self.codes, _LAST_SPACE + 1)]

    def slices(self, starts: Ints, ends: Ints) -> list[str]:
        """Return the text of each span."""
        string = self.string
        return [string[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def take(self, starts: Ints, ends: Ints) -> pa.Array:
        """Return the same slices as an Arrow array, without making a Python string for each."""
        data = np.frombuffer(self.string.encode(), np.uint8)
        if len(data) != len(self.string):
            first_bytes = np.flatnonzero(data & 0xC0 != 0x80)  # all but UTF-8's continuation bytes
            starts, ends = first_bytes[starts], first_bytes[ends]
        edges = offsets(ends - starts).astype(np.int32)
        content = np.empty(edges[-1], np.uint8)
        # In parts, since the index array takes 8 bytes for each byte.
        for first in range(0, len(starts), _WORDS_AT_ONCE):
            part = slice(first, first + _WORDS_AT_ONCE)
            taken = data[ranges(starts[part], ends[part] - starts[part])]
            content[edges[first] : edges[first] + len(taken)] = taken
        return pa.StringArray.from_buffers(len(starts), pa.py_buffer(edges), pa.py_buffer(content))
