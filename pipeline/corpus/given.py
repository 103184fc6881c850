"""Finds the user's own words in their text, or makes a text from them."""

import re
from collections.abc import Sequence

from .documents import Document

_SPACE = re.compile(r"\s*")


def with_words(words: list[str], text: str | None = None, spaces: Sequence[bool] | None = None) -> Document:
    """`spaces` says after which words a space follows, for a text that has to be made."""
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


def alone(word: str, prefix: str | None) -> Document:
    """A word as a document, after a space, so that it is tokenized as in the middle of a sentence."""
    space = "" if prefix and prefix[-1].isspace() else " "
    return Document(space + word, id="the list", spans=[(len(space), len(space + word))], words=[word])


def _locate(words: list[str], text: str) -> list[tuple[int, int]] | None:
    spans, at = [], 0
    for word in words:
        if not text.startswith(word, at):
            at = _next_place(word, text, at)
            if at < 0:
                return None
        spans.append((at, at + len(word)))
        at += len(word)
    return spans


def _next_place(word: str, text: str, at: int) -> int:
    """Text may be passed over, such as punctuation that the list leaves out, but not to land inside another word."""
    space = _SPACE.match(text, at)
    assert space
    start = text.find(word, at)
    while start > space.end() and (_joined(text, start) or _joined(text, start + len(word))):
        start = text.find(word, start + 1)
    return start


def _joined(text: str, place: int) -> bool:
    pair = text[place - 1 : place + 1]
    # From U+0E00 on, many scripts are written without spaces, so two letters side by side prove nothing.
    return len(pair) == 2 and pair.isalnum() and max(pair) < "\u0e00"
