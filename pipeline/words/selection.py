"""Choosing which words get a row, by `words.only`, `words.match` and `words.pattern`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..arrays import Flags, Ints
from ..corpus.columns.given import locate_words
from ..corpus.documents import Document
from ..settings.schema import DocumentSettings, WordSettings
from .forms import match_pattern
from .rows import Rows, find_rows, has_spans, number_contexts
from .rules import PAIR_RULE
from .targets import Targets


@dataclass(frozen=True)
class Selection:
    """Finds the rows that the words.* keys ask for."""

    settings: WordSettings
    targets: Targets | None = None
    match_column: int | None = None  # the index in `Document.kept` of the column of words.match
    group_column: int | None = None  # the index of the column of words.sample_by
    parts: DocumentSettings | None = None  # set if the rows are sentences or other parts of documents
    target_column: int | None = None  # the index in `Document.kept` of the translation
    has_pairs: bool = False  # the texts are the sides of sentence pairs
    is_legacy: bool = False  # the rows are for a table that release 0.3 or an earlier one began

    @property
    def rule(self) -> str:
        return PAIR_RULE if self.has_pairs and not self.is_legacy else self.settings.rule

    @property
    def entries(self) -> list[str] | None:
        return self.targets.entries if self.targets else None

    @property
    def target_entries(self) -> list[str] | None:
        """Return the values of the `target` column, or None if the table has no such column."""
        words = self.settings
        is_wanted = words.match != "word" or words.ignore_case or words.max_per_word
        return self.entries if is_wanted else None

    def split_sides(self, documents: Sequence[Document]) -> Sequence[Document]:
        """For sentence pairs, return each document followed by its translation. Otherwise return the documents."""
        if self.target_column is None:
            return documents
        return [side for one in documents for side in (one, _make_translation(one.kept[self.target_column]))]

    def find_candidates(self, documents: Sequence[Document]) -> Ints:
        """Return the indices of the documents that may have a row, and of the others in their context groups."""
        if self.targets is None or self.match_column is not None:
            return np.arange(len(documents))
        found = [document.words is not None or self.targets.may_occur_in(document.text) for document in documents]
        return with_contexts(documents, np.array(found, bool))

    def find_rows(self, documents: Sequence[Document]) -> Rows:
        """Find the words of some documents, and keep those that pass words.only and words.pattern."""
        rows = find_rows(documents, self.rule)
        if self.targets:
            rows = self._match_targets(self.targets, rows, documents)
        if self.settings.pattern is not None:
            coded = rows.words.dictionary_encode()
            fits = match_pattern(self.settings.pattern, self.settings.ignore_case, coded.dictionary.to_pylist())
            rows = rows.take(np.flatnonzero(fits[coded.indices.to_numpy()]))
        return rows

    def _match_targets(self, targets: Targets, rows: Rows, documents: Sequence[Document]) -> Rows:
        """Return a row for each match of a listed word or phrase."""
        allow_phrases = not has_spans(documents)
        if self.match_column is None:
            first, last, entry = targets.find(rows.words, rows.document, rows.start, rows.end, allow_phrases)
        else:
            values = read_column(documents, rows, self.match_column)
            first, last, entry = targets.find(values, rows.document, rows.start, None, allow_phrases)
        chosen = rows.take(first)
        end = rows.end[last]
        words = chosen.words.to_pylist()
        phrases = np.flatnonzero(first != last)
        for row, phrase in zip(phrases, rows.text.slices(chosen.start[phrases], end[phrases]), strict=True):
            words[row] = phrase
        twin = chosen.twin & (first == last)
        return replace(chosen, end=end, words=pa.array(words, pa.string()), twin=twin, entry=entry)


def _make_translation(value: str | list[str] | None) -> Document:
    return locate_words(value) if isinstance(value, list) else Document(value or "")


def read_column(documents: Sequence[Document], rows: Rows, column: int) -> pa.Array:
    """Return each row's value in a kept column, as text."""
    texts = []
    for number, index in zip(rows.document.tolist(), rows.index.tolist(), strict=True):
        value = documents[number].kept[column]
        if isinstance(value, list) and len(value) == len(documents[number].spans or ()):
            value = value[index]
        texts.append("" if value is None else str(value))
    return pa.array(texts, pa.string())


def with_contexts(documents: Sequence[Document], wanted: Flags) -> Ints:
    """List the wanted documents together with the others of their corpus.context groups."""
    context = number_contexts(documents)
    return np.flatnonzero(np.isin(context, context[wanted]))
