"""Distinguishing hard-wrapped prose from text with meaningful lines, such as sentences, messages or verse."""

import re
from itertools import groupby, pairwise

_WIDTHS = range(40, 133)  # the usual widths of wrapped text
_SLACK = 0.88  # a line counts as full at this share of the width, since not all text is wrapped tightly
_QUOTATION = re.compile(r"^(> ?)+")  # in e-mail
_SENTENCE_END = re.compile(r"[.!?:…]\W*$")


def is_hard_wrapped(text: str) -> bool:
    """Tell whether most of a text is in paragraphs whose lines end only because the next word did not fit."""
    blocks = [list(lines) for has_text, lines in groupby(map(str.rstrip, text.splitlines()), bool) if has_text]
    lengths = sorted(len(line) for block in blocks for line in block[:-1])
    if len(lengths) < 2 or (width := lengths[len(lengths) * 9 // 10]) not in _WIDTHS:
        return False
    wrapped = [block for block in blocks if len(block) > 1 and _share_full(block, _SLACK * width) >= 0.75]
    # A heading or a paragraph of one short line is no evidence either way.
    informative = [block for block in blocks if len(block) > 1 or len(block[0]) > 1.1 * width]
    breaks = [pair for block in wrapped for pair in pairwise(block)]
    if len(breaks) < 2 or 2 * _count_characters(wrapped) < _count_characters(informative):
        return False
    if 2 * sum(_cuts_sentence(line, after) for line, after in breaks) <= len(breaks):
        return False
    if 2 * sum(bool(_SENTENCE_END.search(block[-1])) for block in wrapped) < len(wrapped):
        return False
    # Verse also has lines of similar length, but they are not filled exactly, and a stanza's last line is no shorter.
    is_exact = all(_share_full(block, max(map(len, block))) == 1 for block in wrapped)
    return is_exact or 3 * sum(len(block[-1]) < 0.7 * width for block in wrapped) >= len(wrapped)


def _share_full(block: list[str], width: float) -> float:
    """Return the share of a block's line breaks at which the next word would not have fitted."""
    full = sum(len(line) + 1 + len(_get_first_word(after)) > width for line, after in pairwise(block))
    return full / (len(block) - 1)


def _cuts_sentence(line: str, after: str) -> bool:
    """Tell whether a break lies between two plain words, and not before a capital or a speaker's name."""
    word = _get_first_word(after)
    return " " in line and line[-1].isalnum() and word[:1].isalpha() and not word[0].isupper() and word[-1] != ":"


def _get_first_word(line: str) -> str:
    return _QUOTATION.sub("", line).lstrip().partition(" ")[0]


def _count_characters(blocks: list[list[str]]) -> int:
    return sum(len(line) for block in blocks for line in block)
