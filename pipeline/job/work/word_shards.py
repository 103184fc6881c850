"""The planned shards of a word list, or of a model's own vocabulary."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ...arrays import offsets
from ...corpus.columns.given import word_as_document
from ...pieces.preparer import Prepared, Preparer
from ...settings.schema import Settings
from .shards import Shards


class WordShards(Shards):
    def __init__(self, words: list[str], ids: list[int] | None, settings: Settings) -> None:
        """`ids` are the words' token ids, if they are vocabulary entries. Without ids, the words are tokenized."""
        self.words = words
        self._ids = ids
        self._prefix = None if settings.static else settings.model.prefix
        bytes_before = offsets(np.array([len(word.encode()) + 1 for word in words]))
        shard_of_word = bytes_before[:-1] // settings.output.shard_bytes
        self._edges = [0, *(np.flatnonzero(np.diff(shard_of_word)) + 1).tolist(), len(words)]
        self.sizes = [int(bytes_before[end] - bytes_before[start]) for start, end in pairwise(self._edges)]

    def read(self, number: int) -> Sequence[int]:
        return range(self._edges[number], self._edges[number + 1])

    def prepare(self, preparer: Preparer, read: Sequence[int]) -> Prepared:
        if self._ids is not None:
            return preparer.prepare_entries([self.words[at] for at in read], [self._ids[at] for at in read])
        return preparer.prepare([word_as_document(self.words[at], self._prefix) for at in read])

    def draw(self, preparer: Preparer, rows: int) -> Iterator[Prepared]:
        yield self.prepare(preparer, np.random.default_rng(0).permutation(len(self.words))[:rows].tolist())
