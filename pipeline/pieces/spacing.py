"""Tokenizing text whose whitespace is changed for the model, with offsets that still refer to the stored text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Ints, offsets
from ..corpus.documents import Document
from ..words.text import Text
from .splitter import Pieces, Splitter

Split = Callable[[Sequence[str], Ints], Pieces]

_WRAP = re.compile(r"(?<!\s)[^\S\n]*+\n\s*+")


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
    old, new = Text(stored), Text(read)
    pieces = splitter.split(read, new.starts[:-1])
    # Both have the same other characters. Whitespace is placed just before the next of these, within its own text.
    solid = np.append(np.flatnonzero(~old.is_space), len(old.string))
    text_of_char = np.repeat(np.arange(len(read)), np.diff(new.starts))
    origin = np.minimum(solid[offsets(~new.is_space)[:-1]] - new.is_space, old.starts[1:][text_of_char] - 1)
    origin += (starts - old.starts[:-1])[text_of_char]
    start = origin[pieces.start]
    return replace(pieces, start=start, end=np.where(pieces.end > pieces.start, origin[pieces.end - 1] + 1, start))
