"""Labels each sense with the context words that distinguish it from the key's other senses."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..table.contexts import InContext
from ..words.rules import find_words
from ..words.text import Text

_MOST_KEYWORDS = 5
_LEAST_CONTEXTS = 2
_LEAST_LOG_LIKELIHOOD = 3.84  # p = 0.05 in a chi-squared distribution with one degree of freedom


def find_keywords(senses: Sequence[Sequence[InContext]]) -> list[list[str]]:
    """Given the contexts of each sense, list each sense's keywords by Dunning's log-likelihood ratio, the best first.

    A word counts once in a context. Words that are common in every sense get low scores, so no stop list is needed.
    """
    if len(senses) == 1:
        return [[]]
    counts = [_count_contexts(contexts) for contexts in senses]
    totals = sum(counts, Counter())
    all_contexts = sum(map(len, senses))
    keywords = []
    for contexts, own in zip(senses, counts, strict=True):
        scores = {
            word: compute_log_likelihood(count, len(contexts), totals[word] - count, all_contexts - len(contexts))
            for word, count in own.items()
            if count >= _LEAST_CONTEXTS and count * all_contexts > totals[word] * len(contexts)
        }
        best = sorted(scores, key=lambda word: (-scores[word], word))[:_MOST_KEYWORDS]
        keywords.append([word for word in best if scores[word] >= _LEAST_LOG_LIKELIHOOD])
    return keywords


def compute_log_likelihood(count: int, size: int, other_count: int, other_size: int) -> float:
    """Compute G² for a word that is in `count` of `size` contexts, and in `other_count` of `other_size` others."""
    rate = (count + other_count) / (size + other_size)
    observed = (count, size - count, other_count, other_size - other_count)
    expected = (size * rate, size * (1 - rate), other_size * rate, other_size * (1 - rate))
    return 2 * sum(seen * math.log(seen / mean) for seen, mean in zip(observed, expected, strict=True) if seen)


def _count_contexts(contexts: Sequence[InContext]) -> Counter[str]:
    """Count the contexts in which each word occurs, in lower case. Skip numbers, punctuation and the key itself."""
    text = Text([f"{context.before} {context.after}".lower() for context in contexts])
    starts, ends = find_words(text, "unicode")
    words = text.slices(starts, ends)
    counts: Counter[str] = Counter()
    for first, last in pairwise(np.searchsorted(starts, text.starts).tolist()):
        counts.update(set(words[first:last]))
    forms = {context.word.lower() for context in contexts}
    return Counter({word: n for word, n in counts.items() if word not in forms and any(map(str.isalpha, word))})
