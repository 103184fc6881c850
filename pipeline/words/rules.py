"""The two rules for where words end. Under both, each character that is not whitespace lies in exactly one word."""

import unicodedata
from operator import itemgetter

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
    return _join_hyphenated(text, *_trim_spaces(text, _find_boundaries(text)))


def _find_boundaries(text: Text) -> Ints:
    ends = np.fromiter(map(itemgetter(1), WordBreaker(text.string, "und").segments()), np.int64)
    wide = np.flatnonzero(text.codes > 0xFFFF)  # ICU counts each of these as two
    return ends - np.searchsorted(wide + np.arange(len(wide)), ends) if len(wide) else ends


def _trim_spaces(text: Text, ends: Ints) -> tuple[Ints, Ints]:
    """Trim whitespace from ICU's segments, which join a mark or a narrow no-break space to a neighbour."""
    starts = np.concatenate([[0], ends[:-1]])
    word = (ends - starts > 1) | ~text.is_space[starts]
    starts, ends = starts[word], ends[word]
    loose = np.flatnonzero(text.is_space[starts] | text.is_space[ends - 1])
    if len(loose):
        solid = np.concatenate([[-1], np.flatnonzero(~text.is_space), [len(text.codes)]])
        starts[loose] = solid[np.searchsorted(solid, starts[loose])]
        ends[loose] = solid[np.searchsorted(solid, ends[loose]) - 1] + 1
    word = starts < ends
    return starts[word], ends[word]


def _join_hyphenated(text: Text, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    codes = text.codes
    at = np.flatnonzero(np.isin(codes[starts[1:-1]], _HYPHENS)) + 1
    at = at[(ends[at] - starts[at] == 1) & (ends[at - 1] == starts[at]) & (ends[at] == starts[at + 1])]
    last = codes[ends[at - 1] - 1]
    after_letter = _is(last, "LN") | (_is(last, "M") & _is(codes[starts[at - 1]], "LN"))  # a letter may end in a mark
    at = at[after_letter & _is(codes[starts[at + 1]], "LN")]
    return np.delete(starts, np.concatenate([at, at + 1])), np.delete(ends, np.concatenate([at - 1, at]))


def _is(codes: np.ndarray, categories: str) -> Flags:
    distinct, inverse = np.unique(codes, return_inverse=True)
    return np.array([unicodedata.category(chr(code))[0] in categories for code in distinct.tolist()], bool)[inverse]


def describe_rule(rule: str) -> str | None:
    """Name the version of ICU if the rule depends on it. Another version may end words elsewhere."""
    return f"ICU {icu4py.icu_version}" if rule == "unicode" else None
