"""Deciding the rows of some documents, without a tokenizer or a model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from ..arrays import Flags, Ints, offsets
from ..corpus.documents import Document
from .rules import find_words
from .text import Text


@dataclass(frozen=True)
class Rows:
    """The words of some documents that get a row, as one array for each of their properties."""

    text: Text
    document: Ints  # [rows], the index of the row's document among these documents
    index: Ints  # [rows], word_index
    start: Ints  # [rows], in `text`
    end: Ints
    words: pa.Array
    twin: Flags  # [rows], a given word with the same span as its neighbour, as `de` and `le` in `du`
    whole: tuple[Ints, Ints]  # the starts and ends of all words, even those without a row, for cutting windows
    entry: Ints | None = None  # [rows], with words.only: which entry of the list each row matches

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Ints) -> "Rows":
        columns = {name: getattr(self, name)[rows] for name in ("document", "index", "start", "end", "twin")}
        entry = None if self.entry is None else self.entry[rows]
        return replace(self, words=self.words.take(rows), entry=entry, **columns)


def find_rows(documents: Sequence[Document], rule: str) -> Rows:
    """Return a row for each word or span that the corpus gives, or else for each word that `rule` finds."""
    text = Text([document.text for document in documents])
    given = [number for number, document in enumerate(documents) if document.spans is not None]
    has_words = np.array([document.words is not None for document in documents], bool)
    if has_words.all():
        start = end = np.zeros(0, np.int64)
    else:
        start, end = find_words(text, rule)
    document = np.repeat(np.arange(len(documents)), np.diff(np.searchsorted(start, text.starts)))
    # Windows are cut between words, and window.words_before counts words, even where a row is a whole record.
    whole = find_words(text, "whitespace") if rule == "record" else (start, end)
    if given:
        document, start, end = _insert_given(documents, given, text, document, start, end)
        if not has_spans(documents):  # spans may overlap, so with spans we cut windows at the rule's words
            whole = start, end
    first_row = offsets(np.bincount(document, minlength=len(documents)))
    index = np.arange(len(document)) - first_row[document]
    if given:
        spelled = text.slices(start, end)
        for number in np.flatnonzero(has_words).tolist():
            spelled[first_row[number] : first_row[number + 1]] = documents[number].words or []
        words = pa.array(spelled, pa.string())
    else:
        words = text.take(start, end)
    return Rows(text, document, index, start, end, words, _find_twins(start, end, has_words[document]), whole)


def _find_twins(start: Ints, end: Ints, is_given_word: Flags) -> Flags:
    """Flag the given words that have the same span as the row before or after them."""
    repeats_previous = (start[1:] == start[:-1]) & (end[1:] == end[:-1]) & is_given_word[1:]
    twin = np.zeros(len(start), bool)
    twin[1:] |= repeats_previous
    twin[:-1] |= repeats_previous
    return twin


def has_spans(documents: Sequence[Document]) -> bool:
    """Tell whether some rows are spans, which unlike words may overlap and come in any order."""
    return any(document.spans is not None and document.words is None for document in documents)


def group_documents(documents: Iterable[Document], size: int = 1_000_000) -> Iterator[list[Document]]:
    """Yield batches of about `size` bytes of text, without dividing a corpus.context group."""
    group: list[Document] = []
    held = 0
    for document in documents:
        if held >= size and not document.continues:
            yield group
            group = []
            held = 0
        group.append(document)
        held += document.size
    if group:
        yield group


def number_contexts(documents: Sequence[Document]) -> Ints:
    """Return the number of each document's corpus.context group. Without that key, each document is its own group."""
    begins = np.fromiter((not document.continues for document in documents), bool, len(documents))
    begins[:1] = True
    return np.cumsum(begins) - 1


def _insert_given(
    documents: Sequence[Document], given: list[int], text: Text, document: Ints, start: Ints, end: Ints
) -> tuple[Ints, Ints, Ints]:
    """Put the corpus's own spans in place of the rule's words, in the documents that have them."""
    lists = [documents[number].spans or [] for number in given]
    owner = np.repeat(given, [len(spans) for spans in lists])
    spans = np.fromiter(chain.from_iterable(chain.from_iterable(lists)), np.int64).reshape(-1, 2)
    given_start, given_end = (spans + text.starts[owner, None]).T
    from_rule = ~np.isin(document, given)
    document = np.concatenate([document[from_rule], owner])
    order = np.argsort(document, kind="stable")
    start = np.concatenate([start[from_rule], given_start])
    end = np.concatenate([end[from_rule], given_end])
    return document[order], start[order], end[order]
