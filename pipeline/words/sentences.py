"""Finding sentence ends by Unicode's rules, with corrections for abbreviations, numbered lists and lowercase text.

Each correction either replaces single characters before ICU reads the text, or adds an end, so offsets never shift.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from icu4py.breakers import SentenceBreaker

from ..arrays import Ints
from .rules import find_boundaries
from .text import Text

_WRAPPED_LINE = re.compile(r"(?<=\S)[ \t]*\r?\n(?=[ \t]*\S)")
_TITLE = re.compile(r"(?<![^\s(])(?:Dr|Mrs?|Ms|Prof|St|[A-HJ-Z])\.(?= +\w)")  # a title or an initial

# English words whose capital letter shows that a sentence begins, as in "He left the U.S. The rest stayed."
_OPENERS = "The|This|That|These|There|It|He|She|We|They|You|But|However|In|If|When|What"
_SHORT_FORM = re.compile(rf"(?<![\w.])(?:(?:[^\W\d]\.){{2,5}}|(?:cf|vs|viz)\.)(?= ++(?!(?:{_OPENERS})\b)\w)")
_GERMAN_MONTHS = "Januar|Jänner|Februar|März|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember"
_ORDINAL = re.compile(rf"(?<![\w.])\d\d?\.(?= ++(?:{_GERMAN_MONTHS}|Jahrhunderts?)\b)")
_LIST_NUMBER = re.compile(r"(\A|\n)([ \t]*+)(\d{1,3})\.(?= ++\S)")
_PARAGRAPH_SEPARATOR = "\u2029"

_ABBREVIATIONS = "mrs?|ms|dr|prof|st|jr|sr|etc|vs|cf|viz|al|approx|ca|incl|esp|fig|inc|ltd|corp|dept|usw|bzw|vgl|ggf"
# A word that is no abbreviation, its period with any quotes or brackets, and the spaces up to the next word.
_FULL_STOP = re.compile(rf"""(?<![\w.])(?!(?:{_ABBREVIATIONS})\.)\w{{2,}}+["'”’)\]]*+ ?\.["'”’)\]]*+ ++(?=[^.])""")
_LETTER = re.compile(r"[^\W\d_]")


def find_sentence_ends(texts: list[str], is_legacy: bool = False) -> Ints:
    """Return where sentences end in `Text(texts)`. A blank line ends one, and a single line break does not.

    A legacy table has only the correction for titles and initials.
    """
    if not is_legacy:
        texts = list(map(_separate_list_items, texts))
    text = Text([_WRAPPED_LINE.sub(lambda match: " " * len(match[0]), one) for one in texts])
    for pattern in (_TITLE,) if is_legacy else (_TITLE, _SHORT_FORM, _ORDINAL):
        text.string = pattern.sub(lambda match: match[0][:-1] + "x", text.string)
    ends = np.union1d(find_boundaries(text, SentenceBreaker(text.string, "en@ss=standard")), text.starts[1:])
    return ends if is_legacy else np.union1d(ends, np.fromiter(_find_lowercase_ends(text.string, ends), np.int64))


def _separate_list_items(text: str) -> str:
    """Make each item of a numbered list begin a sentence, which does not end at the period of the item's number."""
    previous = 0

    def separate(match: re.Match[str]) -> str:
        nonlocal previous
        line_break, indent, number = match.groups()
        if int(number) not in (1, previous + 1):  # a wrapped sentence may end with a number
            return match[0]
        previous = int(number)
        return f"{_PARAGRAPH_SEPARATOR * len(line_break)}{indent}{number}x"

    return _LIST_NUMBER.sub(separate, text)


def _find_lowercase_ends(string: str, ends: Ints) -> Iterator[int]:
    """Divide the sentences that begin in lower case at their periods.

    ICU ends no sentence before a lowercase letter, which is right only where the writer begins sentences with capitals.
    """
    for start, end in pairwise([0, *ends.tolist()]):
        if (letter := _LETTER.search(string, start, end)) and letter[0].islower():
            yield from (match.end() for match in _FULL_STOP.finditer(string, start, end))
