"""Tokenizing text whose whitespace is changed for the model, with offsets that still refer to the stored text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..arrays import Ints, offsets
from ..corpus.documents import Document
from ..words.text import Text
from .splitter import Pieces, Splitter

Split = Callable[[Sequence[str], Ints], Pieces]

_WRAP = re.compile(r"(?<!\s)[^\S\n]*+\n\s*+")
_CLOSING_PUNCTUATION = re.compile(r"[,.;:!?)\]}]++(?!\S)")


def split_groups(
    splitter: Splitter, documents: Sequence[Document], text: Text, edges: Ints, needed: Ints, is_legacy: bool
) -> Pieces:
    """Tokenize the `needed` groups of documents, each as one text. `edges` has each group's first document.

    A legacy table keeps its documents' outer whitespace, and has a space between every two.
    """
    starts = text.starts[edges[needed]]
    if is_legacy or not any(document.in_group for document in documents):
        texts = [document.text for document in documents]
        if len(edges) <= len(documents):
            texts = [" ".join(texts[first:end]) for first, end in pairwise(edges.tolist())]
        return make_split(splitter, documents, text)([texts[number] for number in needed.tolist()], starts)
    groups = [documents[first:end] for first, end in zip(edges[needed], edges[needed + 1], strict=True)]
    stored = [" ".join(document.text for document in group) for group in groups]
    return split_respaced(splitter, stored, list(map(_write_out, groups)), starts)


def _write_out(group: Sequence[Document]) -> str:
    """Join a group's documents as running text is written: with one space, and none before closing punctuation."""
    parts: list[str] = []
    for document in group:
        text = document.text.strip()
        if parts and text and not _CLOSING_PUNCTUATION.match(text):
            parts.append(" ")
        if text:
            parts.append(_WRAP.sub(" ", text) if document.is_wrapped else text)
    return "".join(parts)


def make_split(splitter: Splitter, documents: Sequence[Document], text: Text) -> Split:
    """Return what tokenizes stretches of `text`, and reads each line break of a wrapped document as one space."""
    is_wrapped = np.array([document.is_wrapped for document in documents], bool)
    if not is_wrapped.any():
        return splitter.split

    def split(texts: Sequence[str], starts: Ints) -> Pieces:
        flags = is_wrapped[np.searchsorted(text.starts, starts, "right") - 1].tolist()
        read = [_WRAP.sub(" ", one) if flag else one for one, flag in zip(texts, flags, strict=True)]
        return split_respaced(splitter, texts, read, starts)

    return split


def split_respaced(splitter: Splitter, stored: Sequence[str], read: Sequence[str], starts: Ints) -> Pieces:
    """Tokenize the texts in `read`, which are those in `stored` with some whitespace replaced or removed."""
    if sum(map(len, stored)) == sum(map(len, read)):
        return splitter.split(read, starts)
    new = Text(read)
    origin = _find_origins(Text(stored), new, starts)
    pieces = splitter.split(read, new.starts[:-1])
    start = origin[pieces.start]
    return replace(pieces, start=start, end=np.where(pieces.end > pieces.start, origin[pieces.end - 1] + 1, start))


def _find_origins(old: Text, new: Text, starts: Ints) -> Ints:
    """Find each character of `new` in the stored text, in which the texts of `old` begin at `starts`."""
    # Both have the same other characters. Whitespace is placed just before the next of these, within its own text.
    solid: np.ndarray = np.flatnonzero(np.append(~old.is_space, True)).astype(np.int32)
    origin = solid[offsets(~new.is_space, np.int32)[:-1]] - new.is_space
    lengths = np.diff(new.starts)
    np.minimum(origin, np.repeat(old.starts[1:].astype(np.int32) - 1, lengths), out=origin)
    origin += np.repeat((starts - old.starts[:-1]).astype(np.int32), lengths)
    return origin
