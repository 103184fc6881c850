"""The rows that some documents give, before any tokenizer or model is asked."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ..corpus.documents import Document
from .rules import find_words
from .targets import Targets
from .text import Flags, Ints, Text, offsets


@dataclass(frozen=True)
class Rows:
    text: Text
    document: Ints  # [rows], its place among these documents
    index: Ints  # [rows], word_index
    start: Ints  # [rows], in `text`
    end: Ints
    words: list[str]
    twin: Flags  # [rows], a given word with the same span as its neighbour, as `de` and `le` in `du`
    whole: tuple[Ints, Ints]  # the starts and ends of all words, with a row or not: windows are cut between them


def find_rows(documents: Sequence[Document], rule: str, targets: Targets | None = None) -> Rows:
    text = Text([document.text for document in documents])
    given = [number for number, document in enumerate(documents) if document.spans is not None]
    has_words = np.array([document.words is not None for document in documents], bool)
    has_spans = any(documents[number].words is None for number in given)
    start, end = (np.zeros(0, np.int64),) * 2 if has_words.all() else find_words(text, rule)
    document = np.repeat(np.arange(len(documents)), np.diff(np.searchsorted(start, text.starts)))
    whole = start, end
    if given:
        document, start, end = _with_given(documents, given, text, document, start, end)
        whole = whole if has_spans else (start, end)
    first = offsets(np.bincount(document, minlength=len(documents)))
    index = np.arange(len(document)) - first[document]
    words = text.slices(start, end)
    for number in np.flatnonzero(has_words).tolist():
        words[first[number] : first[number + 1]] = documents[number].words or []
    same = (start[1:] == start[:-1]) & (end[1:] == end[:-1]) & has_words[document[1:]]
    twin = np.zeros(len(document), bool)
    twin[1:] |= same
    twin[:-1] |= same
    if targets is None:
        return Rows(text, document, index, start, end, words, twin, whole)
    head, tail = targets.find(words, start, end, document, phrases=not has_spans)
    phrases = text.slices(start[head], end[tail])
    words = [words[h] if h == t else phrase for h, t, phrase in zip(head.tolist(), tail.tolist(), phrases, strict=True)]
    return Rows(text, document[head], index[head], start[head], end[tail], words, twin[head] & (head == tail), whole)


def in_groups(documents: Iterable[Document], size: int = 1_000_000) -> Iterator[list[Document]]:
    """Lists of about `size` bytes of text: enough for array code to pay, and little enough to hold."""
    group: list[Document] = []
    held = 0
    for document in documents:
        group.append(document)
        held += document.size
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def _with_given(
    documents: Sequence[Document], given: list[int], text: Text, document: Ints, start: Ints, end: Ints
) -> tuple[Ints, Ints, Ints]:
    """Puts the corpus's own spans in place of the rule's words, in the documents that have them."""
    lists = [documents[number].spans or [] for number in given]
    owner = np.repeat(given, [len(spans) for spans in lists])
    spans = np.fromiter(chain.from_iterable(chain.from_iterable(lists)), np.int64).reshape(-1, 2)
    spans += text.starts[owner, None]
    ruled = ~np.isin(document, given)
    document = np.concatenate([document[ruled], owner])
    order = np.argsort(document, kind="stable")
    start, end = np.concatenate([start[ruled], spans[:, 0]]), np.concatenate([end[ruled], spans[:, 1]])
    return document[order], start[order], end[order]
