"""Normalising the different ways in which tokenizers such as the Penn Treebank's and Moses spell characters."""

import html
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_BRACKETS = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
_UNIT = re.compile(
    r"""-[lr][rsc]b- | \\[/*]        # the Penn Treebank's escapes
      | &\#?\w{1,8}; | @[-,.]@       # Moses' escapes
      | .[\u0300-\u036f]*            # a character with its accents
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_PUNCTUATION = str.maketrans(
    dict.fromkeys('"\u201c\u201d\u201e\u201f\u00ab\u00bb', "''")
    | dict.fromkeys("`\u2018\u2019\u201a\u201b\u2039\u203a", "'")
    | dict.fromkeys("\u2013\u2014\u2015", "--")
    | dict.fromkeys("\u2010\u2012\u2212", "-")
    | dict.fromkeys("_\t\r\n", " ")  # segmenters join the parts of a word with an underscore
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\ufeff", "")
    | {"\u2044": "/"}
)


class Folded(NamedTuple):
    text: str
    starts: list[int]  # for each offset in `text` that a span can start at, the offset in the original
    ends: list[int]  # likewise for an end


def fold_spelling(text: str) -> Folded:
    """Undo escapes, and normalise case, Unicode forms, quotes and dashes. Also map the new offsets to the old ones."""
    parts = []
    starts = []
    ends = [0]
    for unit in _UNIT.finditer(text):
        part = _fold_unit(unit[0])
        parts.append(part)
        starts += [unit.start()] * len(part)
        ends += [unit.end()] * len(part)
    return Folded("".join(parts), starts, ends)


@lru_cache(maxsize=1 << 14)
def _fold_unit(unit: str) -> str:
    if len(unit) > 1 and unit[0] in "\\@":  # an escape around one character
        unit = unit[1]
    unit = _BRACKETS.get(unit.lower()) or html.unescape(unit)
    return unicodedata.normalize("NFKD", unit.casefold()).translate(_PUNCTUATION)
