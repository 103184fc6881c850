"""What the rest of wordtable needs of a tokenizer: pieces with their places, and the tokens around a window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..arrays import Ints


@dataclass(frozen=True)
class Pieces:
    ids: Ints  # [pieces], without special tokens. These three may have 32 bits
    start: Ints  # [pieces], in the joined text
    end: Ints
    edges: Ints  # [documents + 1], where each document's pieces start
    # [documents, 2]: how many tokens at the end of the head, and at the start of the tail, a text's own pieces replace
    replaced: Ints | None = None


class Splitter(Protocol):
    """Splits text into pieces. Threads may share one, and it can be sent to another process."""

    head: list[int]  # what stands before the pieces in every window: special tokens and the prefix
    tail: list[int]
    starts_with_special: bool
    unknown_id: int
    holds_lock: bool  # it holds the GIL, so more processes make it faster and more threads do not
    reorders: bool  # a piece may come before one that lies earlier in the text

    def split(self, texts: Sequence[str], starts: Ints) -> Pieces:
        """Tokenize each text as a whole. `starts` says where each begins in the joined text."""

    def spell(self, ids: Ints) -> list[str]: ...
