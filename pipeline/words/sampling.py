"""`words.max_per_word`: a uniform sample of each word's occurrences.

Each occurrence gets a pseudo-random priority from the seed and its place in the corpus, and the lowest priorities are
kept. So the sample does not depend on how the corpus is divided, or on the order in which its parts are seen.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Ints, mix_hashes, offsets
from ..corpus.documents import Document
from .forms import fold_word
from .rows import Rows
from .selection import Selection, read_column

SAMPLE_SCHEMA = pa.schema({"key": pa.string(), "doc_index": pa.int64(), "priority": pa.uint64()})

_MIN_HELD = 200_000  # at least this many rows are buffered before the sample is trimmed


@dataclass(frozen=True)
class Sample:
    """The chosen occurrences, in order of their documents."""

    doc_index: Ints
    priority: np.ndarray

    @staticmethod
    def of(table: pa.Table) -> "Sample":
        table = table.select(["doc_index", "priority"]).sort_by("doc_index")
        return Sample(table["doc_index"].to_numpy(), table["priority"].to_numpy())

    def between(self, first: int, end: int) -> "Sample":
        """Return the part of the sample in the documents from `first` up to `end`."""
        part = slice(*np.searchsorted(self.doc_index, [first, end]))
        return Sample(self.doc_index[part], self.priority[part])


def draw_priorities(documents: Sequence[Document], rows: Rows, seed: int) -> np.ndarray:
    doc_index = np.array([document.index for document in documents], np.int64)[rows.document]
    return hash_places(seed, doc_index, rows.index, rows.start, rows.end)


def hash_places(seed: int, doc_index: Ints, word_index: Ints, start: Ints, end: Ints) -> np.ndarray:
    """Return each row's priority in a sample: a hash of the seed, doc_index, word_index and length."""
    return mix_hashes(np.full(len(doc_index), seed), doc_index, word_index, end - start)


class Sampler:
    """Keeps the occurrences with the lowest priorities for each entry or word. Memory grows with the sample's size."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._trimmed = SAMPLE_SCHEMA.empty_table()
        self._waiting: list[pa.Table] = []
        self.found: Counter[str] = Counter()  # the occurrences of each entry of words.only

    def add_documents(self, documents: Sequence[Document]) -> None:
        selection = self._selection
        documents = [documents[number] for number in selection.find_candidates(documents)]
        rows = selection.find_rows(documents)
        if selection.targets and rows.entry is not None:
            keys = [selection.targets.entries[number] for number in rows.entry.tolist()]
            self.found.update(keys)
        else:
            coded = rows.words.dictionary_encode()
            forms = [fold_word(word, selection.settings.ignore_case) for word in coded.dictionary.to_pylist()]
            keys = pa.array(forms, pa.string()).take(coded.indices)
        if selection.group_column is not None:
            groups = read_column(documents, rows, selection.group_column)
            keys = pc.binary_join_element_wise(pa.array(keys, pa.string()), groups, "\0")
        doc_index = np.array([document.index for document in documents], np.int64)[rows.document]
        priority = draw_priorities(documents, rows, selection.settings.seed)
        self.add_table(pa.table([keys, doc_index, priority], schema=SAMPLE_SCHEMA))

    def add_table(self, table: pa.Table) -> None:
        """Add occurrences with their priorities, such as another sampler's result."""
        self._waiting.append(table)
        if sum(map(len, self._waiting)) > max(len(self._trimmed), _MIN_HELD):
            self._trimmed = self.result()
            self._waiting = []

    def result(self) -> pa.Table:
        """Return the occurrences with the lowest priorities for each key."""
        table = pa.concat_tables([self._trimmed, *self._waiting]).combine_chunks()
        key = table["key"].combine_chunks().dictionary_encode().indices.to_numpy()
        order = np.lexsort((table["priority"].to_numpy(), key))
        rank = np.arange(len(order)) - offsets(np.bincount(key))[key[order]]
        return table.take(order[rank < (self._selection.settings.max_per_word or 0)])
