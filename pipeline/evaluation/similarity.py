"""Rated word pairs: Spearman's correlation between the ratings and the pairs' cosines."""

import csv
import math
from collections.abc import Callable

import numpy as np
from scipy.stats import spearmanr

from ..corpus.given import word_as_document
from ..corpus.reader import Corpus
from ..corpus.word_list import read_lines
from ..errors import WordtableError
from ..settings.schema import Settings
from ..words.targets import Targets
from .all_layers import AllLayersEmbedder, Scores, unit


def prepare_task(settings: Settings, path: str) -> Callable[[AllLayersEmbedder], Scores]:
    pairs = read_pairs(path)
    words = sorted({word for first, second, _ in pairs for word in (first, second)})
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
        rated = [(first, second, rating) for first, second, rating in pairs if first in sums and second in sums]
        if len({rating for _, _, rating in rated}) < 2 or len(rated) < 3:
            raise WordtableError(
                f"Only {len(rated)} of the pairs in {path} can be scored, and a correlation needs three with ratings "
                "that differ.\nOver a corpus, both words of a pair must occur in it, in the same letter case."
            )
        cosines = np.stack(
            [(unit(sums[first]) * unit(sums[second])).sum(axis=-1) for first, second, _ in rated], axis=-1
        )
        ratings = [rating for _, _, rating in rated]
        values = np.apply_along_axis(lambda cosine: spearmanr(cosine, ratings).statistic, -1, cosines)
        how = "averaged over the corpus" if corpus else "read alone"
        return Scores("Spearman correlation", values, False, f"{len(rated):,} of {len(pairs):,} pairs, words {how}")

    return score


def read_pairs(path: str) -> list[tuple[str, str, float]]:
    """Read two words and a rating from each line. The rating is the first number. A header may come first."""
    pairs = []
    lines = [(n, line) for n, line in enumerate(read_lines("evaluate.path", path), 1) if line.strip(" \t,;")]
    for place, (number, line) in enumerate([(n, line) for n, line in lines if not line.startswith("#")]):
        delimiter = next((mark for mark in "\t;," if mark in line), None)
        cells = (
            [" ".join(cell.split()) for cell in next(csv.reader([line], delimiter=delimiter))]
            if delimiter
            else line.split()
        )
        ratings = [rating for cell in cells[2:] if (rating := _number(cell)) is not None]
        if ratings and cells[0] and cells[1]:
            pairs.append((cells[0], cells[1], ratings[0]))
        elif place:
            raise WordtableError(
                f"{path}:{number}: {line[:80]!r} is not two words and a rating.\n"
                "Write them with tabs between, and the rating as in 7.35."
            )
    if not pairs:
        raise WordtableError(f"evaluate.path={path} holds no pair. Write two words and a rating on each line.")
    if len(pairs) > 1 and all(first.isdecimal() and not second.isdecimal() for first, second, _ in pairs):
        raise WordtableError(
            f"Each line of evaluate.path={path} starts with a number, which would be scored as its first word.\n"
            "Take that column out, so that a line is two words and a rating."
        )
    return pairs


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
