"""Regular expressions for pre-tokenizers, in the syntax of Oniguruma, which the tokenizers library uses."""

import re
from collections.abc import Iterable
from itertools import groupby
from os.path import commonprefix

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# The same scripts by their blocks, for Python's own engine.
UNSPACED_START = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}&&[^{_UNSPACED}]]"  # of a script that puts spaces between words
_JOINED = rf"[_{_LETTER}]"
_HYPHEN = r"[\-\x{2010}\x{2011}]"

# A place that is not between two letters.
EDGE = rf"(?!\p{{M}})(?:(?<!{_LETTER})|(?!{_LETTER}))"
# Nor at an underscore or hyphen that joins letters: token_5 has no such edge in token_5_extra or token_5-extra.
WORD_EDGE = rf"(?!\p{{M}})(?:(?<!{_JOINED})|(?!{_HYPHEN}?{_JOINED}))(?:(?<!{_JOINED}{_HYPHEN})|(?!{_JOINED}))"

# As near to words.rule=unicode as one gets without dictionaries.
WORD = rf"{_JOINED}+(?:(?:{_HYPHEN}|(?<=\p{{L}})['’.](?=\p{{L}})|(?<=\p{{N}})[.,](?=\p{{N}})){_JOINED}+)*|(?=\S)\X"
MARKED_WORD = r"▁?[\p{L}\p{M}\p{N}]+|▁?[^▁]"

BERT_PUNCTUATION = r"\p{P}!-/:-@\[-`{-~"
BERT_CHINESE = (
    r"\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}"
    r"\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}"
)
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# The same, but a letter keeps its marks and joiners, so that a word of Hindi or Tamil is not cut at each vowel sign.
GPT2_WITH_MARKS = GPT2.replace(r" ?\p{L}+", r" ?\p{L}[\p{L}\p{M}\x{200C}\x{200D}]*")

# What OpenAI's later encodings cut by.
_CLITIC = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
CL100K = rf"{_CLITIC}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
O200K = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CLITIC}?|{_LEAD}{_UPPER}+{_LOWER}*{_CLITIC}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)


def match_any(words: Iterable[str]) -> str:
    """Make a pattern for any of the words, the longest first. It is a trie, so a long list costs little more."""
    rests = sorted(set(words))
    branches = []
    for _, alike in groupby(filter(None, rests), key=lambda rest: rest[0]):
        group = list(alike)
        shared = commonprefix(group)  # noqa: RUF071 - these are words, not paths
        branches.append(
            escape_pattern(shared) + (match_any(rest[len(shared) :] for rest in group) if len(group) > 1 else "")
        )
    return f"(?:{'|'.join(branches)})" + ("?" if "" in rests else "")


def escape_pattern(text: str) -> str:
    return "".join(char if char.isalnum() else rf"\x{{{ord(char):X}}}" for char in text)
