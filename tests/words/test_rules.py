import numpy as np
import pytest

from tests.texts import awkward
from wordtable.words.rules import find_words
from wordtable.words.text import Text


def split_words(texts, rule):
    text = Text(texts)
    return text.slices(*find_words(text, rule))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("COVID-19 is mother-in-law's", ["COVID-19", "is", "mother-in-law's"]),
        ("a--b - c -d e-", ["a", "-", "-", "b", "-", "c", "-", "d", "e", "-"]),
        ("cafe\u0301-bar", ["cafe\u0301-bar"]),
        ("Wait... 3.14!", ["Wait", ".", ".", ".", "3.14", "!"]),
        ("👩\u200d💻😀 𝒳y z", ["👩\u200d💻", "😀", "𝒳y", "z"]),
        ("a \u0301b", ["a", "\u0301", "b"]),
        ("Oui\u202f!", ["Oui", "!"]),
        ("我喜欢自然语言。ภาษาไทยง่าย", ["我", "喜欢", "自然", "语言", "。", "ภาษา", "ไทย", "ง่าย"]),
    ],
)
def test_unicode_words(text, words):
    assert split_words([text], "unicode") == words


def test_the_whitespace_rule_is_str_split():
    texts = awkward(1, 500)
    assert split_words(texts, "whitespace") == [word for text in texts for word in text.split()]


@pytest.mark.parametrize("rule", ["unicode", "whitespace"])
def test_each_character_that_is_not_whitespace_lies_in_one_word(rule):
    text = Text(awkward(2, 2000))
    covered = np.zeros(len(text.string), int)
    for start, end in zip(*find_words(text, rule), strict=True):
        covered[start:end] += 1
        assert text.string[start:end] == text.string[start:end].strip() != ""
    assert all(count == 1 for count, char in zip(covered, text.string, strict=True) if not char.isspace())


def test_a_documents_words_do_not_depend_on_its_neighbours():
    texts = awkward(3, 500)
    assert split_words(texts, "unicode") == [word for text in texts for word in split_words([text], "unicode")]
