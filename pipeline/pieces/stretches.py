"""Tokenizing a very long text in stretches, since a fast tokenizer holds some 200 bytes for each character."""

from collections.abc import Callable

import numpy as np

from ..arrays import Ints

STRETCH_CHARS = 500_000
_MARGIN_CHARS = 4000  # that two stretches share on each side of their seam

Tokenize = Callable[[str], Ints]  # gives each piece's id, start and end: [3, pieces]


def tokenize_in_stretches(text: str, tokenize: Tokenize) -> Ints:
    """Give what `tokenize(text)` gives. Two stretches are joined only where they agree on all the pieces around."""
    done = []
    start = 0  # of the stretch that `pieces` come from
    kept = 0  # its pieces that the stretch before has given
    seam = STRETCH_CHARS
    pieces = tokenize(text[: seam + _MARGIN_CHARS])
    while seam + _MARGIN_CHARS < len(text):
        following = _tokenize_part(text, seam - _MARGIN_CHARS, seam + STRETCH_CHARS + _MARGIN_CHARS, tokenize)
        ours, theirs = (np.flatnonzero(abs(one[1] - seam) < _MARGIN_CHARS // 2) for one in (pieces, following))
        if len(ours) and np.array_equal(pieces[:, ours], following[:, theirs]):
            done.append(pieces[:, kept : ours[0]])
            start, kept, pieces = seam - _MARGIN_CHARS, theirs[0], following
            seam += STRETCH_CHARS
        else:  # a word may be longer than the margin, so try a seam twice as far on
            seam += seam - start
            pieces = _tokenize_part(text, start, seam + _MARGIN_CHARS, tokenize)
    return np.concatenate([*done, pieces[:, kept:]], axis=1)


def _tokenize_part(text: str, start: int, end: int, tokenize: Tokenize) -> Ints:
    return tokenize(text[start:end]) + np.array([[0], [start], [start]], np.int32)
