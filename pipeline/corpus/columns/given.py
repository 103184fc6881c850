"""Locating the words that a corpus gives in their text, or building a text from those words."""

import re
import unicodedata
from collections.abc import Sequence

from ..documents import Document, Unreadable, check_unicode, suggest
from .spelling import fold_spelling

# Scripts that do not separate all words with spaces, so that a word may end between any two letters.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u1b7f\u2e80-\ud7ff\uf900-\ufaff\ufe00-\ufe0f\uff00-\U0010ffff]"
)
_ABBREVIATION = re.compile(r"\w\.$")


def locate_words(words: list[str], text: str | None = None, spaces: Sequence[bool] | None = None) -> Document:
    """Make a document of given words. Find them in `text`, or join them into a text if there is none.

    When the words are joined, `spaces` says for each word whether a space follows it.
    """
    if text:
        spans = _find_in_order(words, text)
        if len(spans) < len(words):
            spans = _locate_respelled(words, text)
        return Document(text, spans=spans, words=words)
    parts = []
    spans = []
    end = 0
    for number, word in enumerate(words):
        gap = " " if number and (spaces is None or spaces[number - 1]) else ""
        parts.append(gap + word)
        end += len(gap) + len(word)
        spans.append((end - len(word), end))
    return Document("".join(parts), spans=spans, words=words)


def word_as_document(word: str, prefix: str | None) -> Document:
    """Make a document of one word after a space, so that it is tokenized as in the middle of a sentence."""
    space = "" if prefix and prefix[-1].isspace() else " "
    return Document(space + word, id="the list", spans=[(len(space), len(space + word))], words=[word])


def _locate_respelled(words: list[str], text: str) -> list[tuple[int, int]]:
    """Find words that a tokenizer has respelled, as the Penn Treebank writes -LRB- for a bracket."""
    check_unicode("".join(words))
    folded, starts, ends = fold_spelling(text)
    spellings = [fold_spelling(word).text for word in words]
    spans = _find_in_order(spellings, folded)
    if len(spans) < len(words):
        # After an abbreviation that ends a sentence the treebank adds a period, which has no place in the text.
        added = {at for at in range(1, len(words)) if words[at] == "." and _ABBREVIATION.search(words[at - 1])}
        spans = _find_in_order(["" if at in added else word for at, word in enumerate(spellings)], folded)
    if len(spans) < len(words):
        raise Unreadable(
            "the given words are not in the text beside them",
            f": {words[len(spans)][:60]!r} is not found after the word before it",
            [suggest("To read the words without their text", text_column=None)],
        )
    return [(starts[start] if start < end else ends[end], ends[end]) for start, end in spans]


def _find_in_order(words: list[str], text: str) -> list[tuple[int, int]]:
    """Find the words in order, up to the first that is missing. Text may be skipped, but no part of a word."""
    spans: list[tuple[int, int]] = []
    position = 0
    while len(spans) < len(words):
        word = words[len(spans)]
        start = text.find(word, position)
        if start < 0:
            break
        placed = _place_written_word(words, len(spans), text, start)
        if placed:
            spans += placed
            _, position = placed[-1]
        else:
            position = start + 1
    return spans


def _place_written_word(words: list[str], first: int, text: str, start: int) -> list[tuple[int, int]]:
    """Match `words[first:]` against `text` from offset `start` up to a word boundary, and return their spans.

    Usually one word matches, but `can` and `not` both match in `cannot`. Return an empty list if the match fails.
    """
    if is_inside_word(text, start):
        return []
    spans = []
    for number in range(first, len(words)):
        if not text.startswith(words[number], start):
            break
        end = start + len(words[number])
        spans.append((start, end))
        if not is_inside_word(text, end):
            return spans
        start = end
    return []


def is_inside_word(text: str, place: int) -> bool:
    """Tell whether an offset lies between two letters or digits of a script that puts spaces between words."""
    pair = text[max(place - 1, 0) : place + 1]
    if len(pair) < 2:
        return False
    if pair.isascii():
        return pair.isalnum()
    return all(unicodedata.category(char)[0] in "LNM" for char in pair) and not _UNSPACED.search(pair)
