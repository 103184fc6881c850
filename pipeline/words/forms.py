"""Comparing and matching words under Unicode normalisation, so that composed and decomposed accents are equal."""

import json
import re
import subprocess
import sys
from pathlib import Path
from unicodedata import category, is_normalized, normalize

import numpy as np

from ..arrays import Flags
from ..errors import WordtableError

_CODE_POINT = re.compile(r"\\[uUN]")
_SHORT = 16  # words of up to this many characters are matched without a time limit
_SECONDS_A_WORD = 2


def fold_word(text: str, ignore_case: bool) -> str:
    """Return the NFC form of a text, case-folded if `ignore_case` is set."""
    return normalize("NFC", normalize("NFD", text).casefold() if ignore_case else text)


def match_pattern(pattern: str, ignore_case: bool, words: list[str]) -> Flags:
    """Match whole words. An accented letter is one character, in the word and in the pattern."""
    flags = re.IGNORECASE if ignore_case else 0
    composed = normalize("NFC", pattern)
    try:
        re.compile(composed)
    except re.error:  # a range may end in a character that normalising replaces
        composed = pattern
    found = _match_in_time(composed, flags, [normalize("NFC", word) for word in words])
    # A pattern with explicit combining marks or code points is also matched against the unnormalised words.
    if not is_normalized("NFC", pattern) or "Mn" in map(category, pattern) or _CODE_POINT.search(pattern):
        found |= _match_in_time(pattern, flags, words)
    return found


def _match_in_time(pattern: str, flags: int, words: list[str]) -> Flags:
    """Match short words directly, and long ones in a subprocess that stops catastrophic backtracking."""
    compiled = re.compile(pattern, flags)
    found = np.array([len(word) <= _SHORT and bool(compiled.fullmatch(word)) for word in words], bool)
    long = [place for place, word in enumerate(words) if len(word) > _SHORT]
    if long:
        request = json.dumps([pattern, flags, [words[place] for place in long], _SECONDS_A_WORD])
        program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("match_words.py"))]
        answers = subprocess.run(program, input=request, capture_output=True, text=True, check=True).stdout
        if len(answers) < len(long):
            word = words[long[len(answers)]]
            raise WordtableError(
                f"words.pattern={pattern} takes over {_SECONDS_A_WORD} s on the word {word[:80]!r}.\n"
                "It probably has nested repetition, as (a+)+ does. Write it so that a text can match in only one way."
            )
        found[long] = [answer == "1" for answer in answers]
    return found
