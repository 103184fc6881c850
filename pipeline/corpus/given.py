"""Finds the user's own words in their text, or makes a text from them."""

import re
import unicodedata
from collections.abc import Sequence

from .documents import Document

# Scripts in which words or their endings touch, so that two letters side by side prove nothing.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u1b7f\u2e80-\ud7ff\uf900-\ufaff\ufe00-\ufe0f\uff00-\U0010ffff]"
)


def locate_words(words: list[str], text: str | None = None, spaces: Sequence[bool] | None = None) -> Document:
    """Make a document of given words: find them in the text, or else join them into one.

    `spaces` says after which words a space follows in a text that has to be made.
    """
    spans = _locate(words, text) if text else None
    if text and spans is not None:
        return Document(text, spans=spans, words=words)
    parts, spans, at = [], [], 0
    for number, word in enumerate(words):
        gap = " " if number and (spaces is None or spaces[number - 1]) else ""
        parts.append(gap + word)
        at += len(parts[-1])
        spans.append((at - len(word), at))
    return Document("".join(parts), spans=spans, words=words, respaced=bool(text))


def word_as_document(word: str, prefix: str | None) -> Document:
    """Make a document of one word after a space, so that it is tokenized as in the middle of a sentence."""
    space = "" if prefix and prefix[-1].isspace() else " "
    return Document(space + word, id="the list", spans=[(len(space), len(space + word))], words=[word])


def _locate(words: list[str], text: str) -> list[tuple[int, int]] | None:
    """Find the words in order. Text may be skipped, but no word is placed inside a longer one."""
    spans: list[tuple[int, int]] = []
    at = 0
    while len(spans) < len(words):
        start = text.find(words[len(spans)], at)
        while start >= 0 and not (run := _spell_out(words, len(spans), text, start)):
            start = text.find(words[len(spans)], start + 1)
        if start < 0:
            return None
        spans += run
        at = run[-1][1]
    return spans


def _spell_out(words: list[str], first: int, text: str, start: int) -> list[tuple[int, int]]:
    """Place the words that together make up whole written words from `start` on, as `can` and `not` do."""
    spans = []
    for number in range(first, len(words)) if not _is_inside_word(text, start) else ():
        if not text.startswith(words[number], start):
            break
        spans.append((start, start := start + len(words[number])))
        if not _is_inside_word(text, start):
            return spans
    return []


def _is_inside_word(text: str, place: int) -> bool:
    pair = text[max(place - 1, 0) : place + 1]
    if len(pair) < 2 or pair.isascii():
        return len(pair) == 2 and pair.isalnum()
    return all(unicodedata.category(char)[0] in "LNM" for char in pair) and not _UNSPACED.search(pair)
