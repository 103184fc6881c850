"""`words.only`: the listed words and phrases, wherever they occur."""

from bisect import bisect_right

import numpy as np

from .text import Ints


class Targets:
    """A phrase matches whole words in a row. Any run of whitespace in the text stands for a space in the phrase.

    An entry is never itself split into words, because the corpus may divide it otherwise: a treebank has `do` and
    `n't`, and a dictionary cuts Chinese or Thai by what lies around.
    """

    def __init__(self, entries: list[str]) -> None:
        self.entries = entries
        self._whole = {*entries, *(" ".join(entry.split()) for entry in entries)}
        self._sorted = sorted(self._whole)

    def find(self, words: list[str], starts: Ints, ends: Ints, document: Ints, phrases: bool) -> tuple[Ints, Ints]:
        """The first and last word of each match, ordered by both."""
        whole, distinct = self._whole, set(words)
        beginnings = {word for word in distinct if word.strip() and self._begins(word)} if phrases else set()
        wanted = beginnings | (distinct & whole)
        matches = []
        for first in [number for number, word in enumerate(words) if word in wanted]:
            last, phrase = first, words[first]
            if phrase in whole:
                matches.append((first, last))
            if phrase not in beginnings:
                continue
            for following in range(first + 1, len(words)):
                if document[following] != document[first]:
                    break
                if words[following].strip():  # given words may be empty, or whitespace
                    phrase += ("" if starts[following] == ends[last] else " ") + words[following]
                    last = following
                    if phrase in whole:
                        matches.append((first, last))
                    if not self._begins(phrase):
                        break
        found = np.array(matches, np.int64).reshape(-1, 2)
        return found[:, 0], found[:, 1]

    def _begins(self, phrase: str) -> bool:
        """Whether some longer entry starts so."""
        after = bisect_right(self._sorted, phrase)
        return after < len(self._sorted) and self._sorted[after].startswith(phrase)
