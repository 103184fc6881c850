"""A word list, or the model's own vocabulary, as the source of a job's shards."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ..corpus.given import alone
from ..corpus.word_list import read_word_list
from ..errors import WordtableError
from ..settings.schema import Settings
from ..words.text import offsets
from .corpus_feed import list_input
from .peers import Peers

if TYPE_CHECKING:
    from ..engine import Engine, Prepared


class WordFeed:
    seeks = True

    def __init__(self, settings: Settings) -> None:
        vocab = settings.vocab
        if vocab.words and vocab.all_entries:
            raise WordtableError("vocab.words and vocab.all_entries are both set. Give one of them.")
        self._settings = settings
        self._words = read_word_list("vocab.words", vocab.words) if vocab.words else []
        self._ids: list[int] = []

    def inputs(self, peers: Peers, bar: bool) -> list[dict[str, str]]:
        return list_input("vocab.words", self._settings.vocab.words, self._words)

    def start(self, engine: "Engine") -> None:
        from ..pieces.entries import all_entries, whole_words

        self._engine, runner = engine, engine.runner
        if not self._settings.vocab.words:
            entries = (all_entries if self._settings.vocab.all_entries else whole_words)(runner.tokenizer)
            self._words = [word for word, number in entries.items() if number < len(runner.matrix)]
            self._ids = [entries[word] for word in self._words]
        before = offsets(np.array([len(word.encode()) + 1 for word in self._words]))
        shard = before[:-1] // self._settings.output.shard_bytes
        self._edges = [0, *(np.flatnonzero(np.diff(shard)) + 1).tolist(), len(self._words)]
        self.sizes = [int(before[end] - before[start]) for start, end in pairwise(self._edges)]
        self.counts: dict[str, Any] = {"documents": len(self._words), "bad_records": 0}

    def adopt_names(self, inputs: list[dict[str, str]]) -> None:
        """No row names its file."""

    def read(self, number: int) -> slice:
        return slice(self._edges[number], self._edges[number + 1])

    def prepare(self, read: slice) -> "Prepared":
        if self._ids:
            return self._engine.prepare_entries(self._words[read], self._ids[read])
        prefix = None if self._settings.static else self._settings.model.prefix
        return self._engine.prepare([alone(word, prefix) for word in self._words[read]])
