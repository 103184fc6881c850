"""The rules for where words end. Under all of them, each character that is not whitespace lies in exactly one word."""

import re
import unicodedata
from operator import itemgetter
from typing import Any

import icu4py
import numpy as np
from icu4py.breakers import WordBreaker

from ..arrays import Flags, Ints
from .text import Text

PAIR_RULE = "pairs"  # for stage=align: like `whitespace`, but like `unicode` for a line written without spaces

_HYPHENS = (0x2D, 0x2010, 0x2011)
_UNSPACED_SCRIPT = re.compile(
    "["
    "\u0e00-\u109f"  # Thai, Lao, Tibetan and Myanmar
    "\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"  # Khmer, Tai scripts, Balinese and Javanese
    "\u3001-\u312f\uff61-\uff9f"  # CJK punctuation, kana and Bopomofo
    "\u3400-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"  # Han and Yi
    "]"
)


def find_words(text: Text, rule: str) -> tuple[Ints, Ints]:
    """Return the start and end of each word, in order."""
    if rule == PAIR_RULE:
        return _divide_unspaced_lines(text, *find_words(text, "whitespace"))
    if rule == "record":
        return _span_records(text)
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


def _span_records(text: Text) -> tuple[Ints, Ints]:
    """Return each document's span without its outer whitespace. A blank document has an empty span at its start."""
    word_starts, word_ends = find_words(text, "whitespace")
    first_word = np.searchsorted(word_starts, text.starts)
    filled = np.flatnonzero(np.diff(first_word))
    starts, ends = text.starts[:-1].copy(), text.starts[:-1].copy()
    starts[filled] = word_starts[first_word[filled]]
    ends[filled] = word_ends[first_word[filled + 1] - 1]
    return starts, ends


def _divide_unspaced_lines(text: Text, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Apply the rule `unicode` to each word that is alone on its line and is in a script without spaces.

    A lone token in another script, such as `Mr.`, stays whole, because it may come from tokenized text.
    """
    line = np.searchsorted(np.flatnonzero(text.codes == ord("\n")), starts)
    alone = np.flatnonzero(np.bincount(line)[line] == 1)
    spelled = text.slices(starts[alone], ends[alone])
    unspaced = alone[np.array([bool(_UNSPACED_SCRIPT.search(word)) for word in spelled], bool)]
    if not len(unspaced):
        return starts, ends
    lines = Text(text.slices(starts[unspaced], ends[unspaced]))
    new_starts, new_ends = find_words(lines, "unicode")
    shift = (starts[unspaced] - lines.starts[:-1])[np.searchsorted(lines.starts, new_starts, "right") - 1]
    return np.union1d(starts, new_starts + shift), np.union1d(ends, new_ends + shift)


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
    hyphens = np.flatnonzero(np.isin(codes[starts[1:-1]], _HYPHENS)) + 1  # indices into `starts`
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
    return None if rule in ("whitespace", "record") else f"ICU {icu4py.icu_version}"
