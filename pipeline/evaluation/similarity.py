"""Rated word pairs: Spearman's correlation between the ratings and the pairs' cosines."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import spearmanr

from ..corpus.columns.given import word_as_document
from ..corpus.decision.decide import open_corpus
from ..corpus.word_list import read_lines
from ..errors import WordtableError
from ..settings.schema import Settings
from ..table.labels import is_unknown, list_status_column
from ..table.nearest import find_word_column
from ..table.reader import Table, record_of
from ..words.targets import Targets
from .all_layers import AllLayersEmbedder, Scores, unit

MEASURE = "Spearman correlation"


class RatedPair(NamedTuple):
    first: str
    second: str
    rating: float


def prepare_task(settings: Settings, path: str) -> Callable[[AllLayersEmbedder], Scores]:
    """Read and check the rated pairs. Return the function that scores a model on them."""
    pairs = read_pairs(path)
    words = sorted({word for pair in pairs for word in (pair.first, pair.second)})
    corpus = (
        open_corpus(settings.corpus, settings.output.dir) if settings.corpus.path or settings.corpus.dataset else None
    )

    def score(embedder: AllLayersEmbedder) -> Scores:
        if corpus:
            found = embedder.embed(corpus.documents(), Targets(words))
        else:
            found = embedder.embed([word_as_document(word, embedder.prefix) for word in words])
        values, basis = _correlate(found, pairs, path)
        how = "averaged over the corpus" if corpus else "read alone"
        return Scores(MEASURE, values, False, f"{basis}, words {how}")

    return score


def score_table(table: Table, path: str) -> tuple[float, str]:
    """Score a stored table, and say on how many pairs. A word with several rows is their mean."""
    record = record_of(table)
    if record.unit == "text":
        raise WordtableError(
            "Word similarity needs a table of words, and this one was made by stage=documents.\n"
            "Make a table with stage=types or stage=vocab."
        )
    pairs = read_pairs(path)
    if record.settings.get("types.lowercase"):
        pairs = [RatedPair(first.lower(), second.lower(), rating) for first, second, rating in pairs]
    words = pa.array({word for pair in pairs for word in (pair.first, pair.second)})
    name = find_word_column(table)

    def read_vectors() -> Iterator[tuple[str, np.ndarray]]:
        for rows, vectors in table.batches(columns=list({name, *list_status_column(table)})):
            wanted = pc.is_in(rows[name].cast(pa.string()), words).to_numpy() & ~is_unknown(rows)
            yield from zip(rows[name].filter(wanted).to_pylist(), vectors[wanted].astype(float), strict=True)

    value, basis = _correlate(read_vectors(), pairs, path)
    return float(value), basis


def _correlate(found: Iterable[tuple[str, np.ndarray]], pairs: list[RatedPair], path: str) -> tuple[np.ndarray, str]:
    """Correlate the ratings with the cosines along the vectors' last axis, and say how many pairs had both words."""
    sums: dict[str, np.ndarray] = {}  # a sum has the cosines of the mean
    for word, vectors in found:
        key = " ".join(str(word).split())
        sums[key] = sums.get(key, 0) + vectors
    rated = [pair for pair in pairs if pair.first in sums and pair.second in sums]
    ratings = [pair.rating for pair in rated]
    if len(set(ratings)) < 2 or len(rated) < 3:
        raise WordtableError(
            f"Only {len(rated)} of the pairs in {path} can be scored, and a correlation needs three with ratings "
            "that differ.\nIn a corpus or a table, both words of a pair must occur, in the same letter case."
        )
    cosines = np.stack([(unit(sums[pair.first]) * unit(sums[pair.second])).sum(axis=-1) for pair in rated], axis=-1)
    values = np.apply_along_axis(lambda cosine: spearmanr(cosine, ratings).statistic, -1, cosines)
    return values, f"{len(rated):,} of {len(pairs):,} pairs"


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
