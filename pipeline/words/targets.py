"""`words.only`: finding the listed words and phrases wherever they occur."""

import logging
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..arrays import Flags, Ints
from .forms import fold_word

log = logging.getLogger(__name__)

_MAX_SEARCHED = 200  # with more entries, searching a text for each costs more than finding its words


class Targets:
    """Finds the entries of a list, which are words and phrases, among the words of a text.

    A phrase matches consecutive whole words, and a space in it matches any whitespace.

    We never split an entry into words, because the corpus may split the same text differently: a treebank has `do` and
    `n't`, and the segmentation of Chinese or Thai depends on the context.
    """

    def __init__(self, entries: Sequence[str], ignore_case: bool = False) -> None:
        self.entries = list(entries)
        self._ignore_case = ignore_case
        self._numbers: dict[str, int] = {}  # for each folded spelling, its place in `entries`
        for number, entry in enumerate(entries):
            first = self._numbers.setdefault(self._fold(" ".join(entry.split())), number)
            self._numbers.setdefault(self._fold(entry), first)
            if first != number:
                log.info("words.only: %r matches the same words as %r, which gets the rows.", entry, entries[first])
        self._sorted = sorted(self._numbers)
        self._first_words = {(entry.split() or [""])[0] for entry in self._sorted}

    def may_occur_in(self, text: str) -> bool:
        """Tell whether an entry could occur in a text, by a substring search that is much faster than finding words."""
        if len(self._first_words) > _MAX_SEARCHED:
            return True
        return any(map(self._fold(text).__contains__, self._first_words))

    def find_entry(self, word: str) -> str | None:
        """Return the entry that a row with this word was made for."""
        number = self._numbers.get(self._fold(" ".join(word.split())))
        return None if number is None else self.entries[number]

    def find(self, words: pa.Array, document: Ints, starts: Ints, ends: Ints | None, phrases: bool) -> Ints:
        """Return the first word, the last word and the entry of each match, as an array [3, matches], in order.

        In a phrase, a word that starts where the previous one ends is joined to it without a space. If `ends` is None,
        all words are joined with spaces.
        """
        coded = words.dictionary_encode()
        codes = coded.indices.to_numpy()
        spelled = [self._fold(word) for word in coded.dictionary.to_pylist()]
        begins: Flags = np.array(
            [phrases and bool(word.strip()) and self._begins_entry(word) for word in spelled], bool
        )
        listed: Flags = np.array([word in self._numbers for word in spelled], bool)
        matches = []
        for first in np.flatnonzero((begins | listed)[codes]).tolist():
            phrase = spelled[codes[first]]
            if phrase in self._numbers:
                matches.append((first, first, self._numbers[phrase]))
            if not begins[codes[first]]:
                continue
            last = first
            for following in range(first + 1, len(codes)):
                if document[following] != document[first]:
                    break
                word = spelled[codes[following]]
                if not word.strip():  # given words may be empty, or whitespace
                    continue
                touches = ends is not None and starts[following] == ends[last]
                phrase += word if touches else " " + word
                last = following
                if phrase in self._numbers:
                    matches.append((first, last, self._numbers[phrase]))
                if not self._begins_entry(phrase):
                    break
        return np.array(matches, np.int64).reshape(-1, 3).T

    def _fold(self, text: str) -> str:
        return fold_word(text, self._ignore_case)

    def _begins_entry(self, phrase: str) -> bool:
        """Tell whether some longer entry starts with this phrase."""
        after = bisect_right(self._sorted, phrase)
        return after < len(self._sorted) and self._sorted[after].startswith(phrase)
