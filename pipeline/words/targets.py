"""`words.only`: the listed words and phrases, wherever they occur."""

import numpy as np

from .rules import find_words
from .text import Ints, Text


class Targets:
    """A phrase matches whole words in a row. Any run of whitespace in the text stands for a space in the phrase."""

    def __init__(self, entries: list[str]) -> None:
        self.entries = entries
        spaced = [" ".join(entry.split()) for entry in entries]
        self._whole = {*entries, *spaced}
        text = Text(spaced)
        ends = find_words(text, "unicode")[1]
        entry = np.searchsorted(text.starts, ends) - 1
        inner = ends < text.starts[entry + 1] - 1
        self._beginnings = set(text.slices(text.starts[entry[inner]], ends[inner]))

    def find(self, words: list[str], starts: Ints, ends: Ints, document: Ints, phrases: bool) -> tuple[Ints, Ints]:
        """The first and last word of each match, ordered by both."""
        whole, beginnings = self._whole, self._beginnings if phrases else set()
        matches = []
        for first in [number for number, word in enumerate(words) if word in whole or word in beginnings]:
            last, phrase = first, words[first]
            while True:
                if phrase in whole:
                    matches.append((first, last))
                if phrase not in beginnings or last + 1 == len(words) or document[last + 1] != document[first]:
                    break
                last += 1
                phrase += ("" if starts[last] == ends[last - 1] else " ") + words[last]
        found = np.array(matches, np.int64).reshape(-1, 2)
        return found[:, 0], found[:, 1]
