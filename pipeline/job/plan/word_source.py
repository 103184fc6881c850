"""A word list, or the model's own vocabulary, as the source of a job's shards."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Ints, offsets
from ...corpus.given import word_as_document
from ...corpus.kept import KeptColumn
from ...corpus.word_list import read_word_list
from ...errors import WordtableError
from ...pieces.entries import all_entries, whole_words
from ...pieces.preparer import Prepared, Preparer
from ...settings.schema import Settings, WordSettings
from ...table.records import Input, JobRecord
from ...words.selection import Selection
from ..table_job import SourcePlan
from .identity import describe_list

if TYPE_CHECKING:
    from ...model.source import ModelSource


class WordShards:
    seeks = True

    def __init__(self, words: list[str], ids: list[int] | None, settings: Settings) -> None:
        """`ids` are those of vocabulary entries. Without them the words are tokenized."""
        self.words, self._ids, self._prefix = words, ids, None if settings.static else settings.model.prefix
        before = offsets(np.array([len(word.encode()) + 1 for word in words]))
        shard = before[:-1] // settings.output.shard_bytes
        self._edges = [0, *(np.flatnonzero(np.diff(shard)) + 1).tolist(), len(words)]
        self.sizes = [int(before[end] - before[start]) for start, end in pairwise(self._edges)]
        self.kept: Sequence[KeptColumn] = ()
        self.found: Mapping[str, int] | None = None

    def read(self, number: int) -> Sequence[int]:
        return range(self._edges[number], self._edges[number + 1])

    def prepare(self, preparer: Preparer, read: Sequence[int]) -> Prepared:
        if self._ids is not None:
            return preparer.prepare_entries([self.words[at] for at in read], [self._ids[at] for at in read])
        return preparer.prepare([word_as_document(self.words[at], self._prefix) for at in read])

    def draw(self, preparer: Preparer, rows: int) -> Iterator[Prepared]:
        yield self.prepare(preparer, np.random.default_rng(0).permutation(len(self.words))[:rows].tolist())

    def find_file_starts(self, doc_index: Ints) -> Ints:
        return np.zeros_like(doc_index)


class WordSource:
    selection = Selection(WordSettings())

    def __init__(self, settings: Settings) -> None:
        vocab = settings.vocab
        if vocab.words and vocab.all_entries:
            raise WordtableError("vocab.words and vocab.all_entries are both set. Give one of them.")
        self._settings = settings
        self._listed = read_word_list("vocab.words", vocab.words) if vocab.words else None
        self._inputs = describe_list("vocab.words", vocab.words, self._listed)

    def list_inputs(self, stored: JobRecord, corpus: bool) -> list[Input]:
        return self._inputs

    def plan(self, model: "ModelSource") -> SourcePlan:
        shards = self.open_shards(self._inputs, None, model, self._settings)
        return SourcePlan({"inputs": self._inputs, "documents": len(shards.words), "planned_shards": len(shards.sizes)})

    def check_spelling(self, shards: WordShards, model: "ModelSource", fingerprint: str | None) -> None:
        """Accept any list: each of its words has a row, whose status tells whether it is known."""

    def open_shards(self, inputs: Sequence[Input], plan: Any, model: "ModelSource", settings: Settings) -> WordShards:
        if self._listed:
            return WordShards(self._listed, None, settings)
        entries = (all_entries if self._settings.vocab.all_entries else whole_words)(model.tokenizer)
        known = getattr(model.config.get_text_config(), "vocab_size", None) or len(model.tokenizer)
        words = [word for word, number in entries.items() if number < known]
        return WordShards(words, [entries[word] for word in words], settings)
