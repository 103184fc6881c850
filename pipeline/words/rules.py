"""The two rules for where words end. Under both, each character that is not whitespace lies in exactly one word."""

import unicodedata
from operator import itemgetter
from typing import Any

import icu4py
import numpy as np
from icu4py.breakers import WordBreaker

from ..arrays import Flags, Ints
from .text import Text

_HYPHENS = (0x2D, 0x2010, 0x2011)


def find_words(text: Text, rule: str) -> tuple[Ints, Ints]:
    """Return the start and end of each word, in order."""
    if rule == "whitespace":
        edges = np.flatnonzero(np.diff(text.is_space, prepend=True))
        return edges[::2], edges[1::2]
    starts, ends = _trim_spaces(text, find_boundaries(text, WordBreaker(text.string, "und")))
    return _join_hyphenated(text, starts, ends)


def find_boundaries(text: Text, breaker: Any) -> Ints:
    """Return where each of ICU's segments ends, in code points."""
    ends = np.fromiter(map(itemgetter(1), breaker.segments()), np.int64)
    astral = np.flatnonzero(text.codes > 0xFFFF)  # ICU counts each of these as two
    return ends - np.searchsorted(astral + np.arange(len(astral)), ends) if len(astral) else ends


def _trim_spaces(text: Text, ends: Ints) -> tuple[Ints, Ints]:
    """Trim whitespace from ICU's segments, which join a mark or a narrow no-break space to a neighbour."""
    starts = np.concatenate([[0], ends[:-1]])
    is_word = (ends - starts > 1) | ~text.is_space[starts]
    starts, ends = starts[is_word], ends[is_word]
    untrimmed = np.flatnonzero(text.is_space[starts] | text.is_space[ends - 1])
    if len(untrimmed):
        not_space = np.concatenate([[-1], np.flatnonzero(~text.is_space), [len(text.string)]])
        starts[untrimmed] = not_space[np.searchsorted(not_space, starts[untrimmed])]
        ends[untrimmed] = not_space[np.searchsorted(not_space, ends[untrimmed]) - 1] + 1
    is_word = starts < ends
    return starts[is_word], ends[is_word]


def _join_hyphenated(text: Text, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Join two words and the hyphen between them into one word, if it touches a letter or digit on both sides."""
    codes = text.codes
    hyphens = np.flatnonzero(np.isin(codes[starts[1:-1]], _HYPHENS)) + 1  # as numbers of words
    is_alone = ends[hyphens] - starts[hyphens] == 1
    touches_both = (ends[hyphens - 1] == starts[hyphens]) & (ends[hyphens] == starts[hyphens + 1])
    hyphens = hyphens[is_alone & touches_both]
    before = codes[ends[hyphens - 1] - 1]
    after_marked_letter = _has_category(before, "M") & _has_category(codes[starts[hyphens - 1]], "LN")
    after_letter = _has_category(before, "LN") | after_marked_letter
    hyphens = hyphens[after_letter & _has_category(codes[starts[hyphens + 1]], "LN")]
    joined_starts = np.delete(starts, np.concatenate([hyphens, hyphens + 1]))
    joined_ends = np.delete(ends, np.concatenate([hyphens - 1, hyphens]))
    return joined_starts, joined_ends


def _has_category(codes: np.ndarray, categories: str) -> Flags:
    """Flag the code points whose Unicode category starts with one of these letters."""
    distinct, inverse = np.unique(codes, return_inverse=True)
    return np.array([unicodedata.category(chr(code))[0] in categories for code in distinct.tolist()], bool)[inverse]


def describe_rule(rule: str) -> str | None:
    """Name the version of ICU if the rule depends on it. Another version may end words elsewhere."""
    return f"ICU {icu4py.icu_version}" if rule == "unicode" else None
