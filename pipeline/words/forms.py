"""Comparing words however their accents are encoded: as part of a letter, or as a mark after it."""

import re
from collections.abc import Callable
from unicodedata import category, is_normalized, normalize

_CODE_POINT = re.compile(r"\\[uUN]")


def fold_word(text: str, ignore_case: bool) -> str:
    """Return the one form of all spellings that Unicode takes for the same, with or without letter case."""
    return normalize("NFC", normalize("NFD", text).casefold() if ignore_case else text)


def compile_pattern(pattern: str, ignore_case: bool) -> Callable[[str], bool]:
    """Make a test of whole words, to which an accented letter is one character in the word and in the pattern."""
    flags = re.IGNORECASE if ignore_case else 0
    written = re.compile(pattern, flags)
    try:
        composed = re.compile(normalize("NFC", pattern), flags)
    except re.error:  # a range may end in a character that normalising replaces
        composed = written
    # A pattern that spells out marks or code points also finds the words that are stored in just that way.
    has_marks = not is_normalized("NFC", pattern) or "Mn" in map(category, pattern)
    spells_out = has_marks or bool(_CODE_POINT.search(pattern))

    def matches(word: str) -> bool:
        return bool(composed.fullmatch(normalize("NFC", word)) or (spells_out and written.fullmatch(word)))

    return matches
