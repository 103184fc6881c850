"""Where sentences end, by Unicode's rules."""

import re

import numpy as np
from icu4py.breakers import SentenceBreaker

from ..arrays import Ints
from .rules import find_boundaries
from .text import Text

_WRAPPED_LINE = re.compile(r"(?<=\S)[ \t]*\r?\n(?=[ \t]*\S)")
_TITLE = re.compile(r"(?<![^\s(])(?:Dr|Mrs?|Ms|Prof|St|[A-HJ-Z])\.(?= +\w)")  # or an initial


def find_sentence_ends(texts: list[str]) -> Ints:
    """Return where sentences end in `Text(texts)`. A blank line ends one, and a single line break does not."""
    unwrapped = Text([_WRAPPED_LINE.sub(lambda match: " " * len(match[0]), text) for text in texts])
    unwrapped.string = _TITLE.sub(lambda match: match[0][:-1] + "x", unwrapped.string)
    ends = find_boundaries(unwrapped, SentenceBreaker(unwrapped.string, "en@ss=standard"))
    return np.union1d(ends, unwrapped.starts[1:])
