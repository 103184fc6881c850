"""Rated word pairs: Spearman's correlation between the ratings and the pairs' cosines."""

import csv
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from ..corpus.given import word_as_document
from ..corpus.reader import Corpus
from ..corpus.word_list import read_lines
from ..errors import WordtableError
from ..settings.schema import Settings
from ..words.targets import Targets
from .all_layers import AllLayersEmbedder, Scores, unit


class RatedPair(NamedTuple):
    first: str
    second: str
    rating: float


def prepare_task(settings: Settings, path: str) -> Callable[[AllLayersEmbedder], Scores]:
    """Read and check the rated pairs. Return the function that scores a model on them."""
    pairs = read_pairs(path)
    words = sorted({word for pair in pairs for word in (pair.first, pair.second)})
    corpus = Corpus(settings.corpus, settings.output.dir) if settings.corpus.path or settings.corpus.dataset else None

    def score(embedder: AllLayersEmbedder) -> Scores:
        if corpus:
            found = embedder.embed(corpus.documents(), Targets(words))
        else:
            found = embedder.embed([word_as_document(word, embedder.prefix) for word in words])
        sums: dict[str, np.ndarray] = {}  # a sum has the cosines of the mean
        for word, vectors in found:
            key = " ".join(word.split())
            sums[key] = sums.get(key, 0) + vectors
        rated = [pair for pair in pairs if pair.first in sums and pair.second in sums]
        ratings = [pair.rating for pair in rated]
        if len(set(ratings)) < 2 or len(rated) < 3:
            raise WordtableError(
                f"Only {len(rated)} of the pairs in {path} can be scored, and a correlation needs three with ratings "
                "that differ.\nOver a corpus, both words of a pair must occur in it, in the same letter case."
            )
        cosines = np.stack([(unit(sums[pair.first]) * unit(sums[pair.second])).sum(axis=-1) for pair in rated], axis=-1)
        values = np.apply_along_axis(lambda cosine: spearmanr(cosine, ratings).statistic, -1, cosines)
        how = "averaged over the corpus" if corpus else "read alone"
        return Scores("Spearman correlation", values, False, f"{len(rated):,} of {len(pairs):,} pairs, words {how}")

    return score


def read_pairs(path: str) -> list[RatedPair]:
    """Read two words and a rating from each line. A header may come first, and # starts a line of comment.

    The corpus's reader finds its columns by their headings, and cannot split at runs of spaces. The published sets
    have no headings, or each its own, so this goes by position.
    """
    lines = [
        (number, line)
        for number, line in enumerate(read_lines("evaluate.path", path), 1)
        if line.strip(" \t,;") and not line.startswith("#")
    ]
    pairs = []
    for place, (number, line) in enumerate(lines):
        pair = _parse_pair(line)
        if pair:
            pairs.append(pair)
        elif place > 0:
            raise WordtableError(
                f"{path}:{number}: {line[:80]!r} is not two words and a rating.\n"
                "Write them with tabs between, and the rating as in 7.35."
            )
    if not pairs:
        raise WordtableError(f"evaluate.path={path} holds no pair. Write two words and a rating on each line.")
    if len(pairs) > 1 and all(pair.first.isdecimal() and not pair.second.isdecimal() for pair in pairs):
        raise WordtableError(
            f"Each line of evaluate.path={path} starts with a number, which would be scored as its first word.\n"
            "Take that column out, so that a line is two words and a rating."
        )
    return pairs


def _parse_pair(line: str) -> RatedPair | None:
    """Take the first two cells and the first number after them. SimLex-999 has a part of speech in between."""
    delimiter = next((mark for mark in "\t;," if mark in line), None)
    cells = next(csv.reader([line], delimiter=delimiter)) if delimiter else line.split()
    words = [" ".join(cell.split()) for cell in cells[:2]]
    for cell in cells[2:]:
        try:
            rating = float(cell.replace(",", "."))
        except ValueError:
            continue
        if math.isfinite(rating) and all(words):
            return RatedPair(words[0], words[1], rating)
    return None
