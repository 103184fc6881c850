"""Finds each key's senses by clustering a sample of its usages, and assigns every usage to the nearest sense."""

import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import Ints
from ..errors import WordtableError
from ..settings.schema import SenseSettings
from ..table.reader import Table
from .batches import Cell, CellBatch, read_batches
from .clustering import LEAST_USAGES, SPREAD_FACTOR, find_centres, find_k_centres, make_directions
from .samples import open_samples
from .topics import DocumentSimilarity

MOST_USAGES = 500  # the size of the sample that is clustered for one key


@dataclass(frozen=True)
class Senses:
    centres: dict[Any, np.ndarray]  # [senses, dim], for each key that has several or is to be shown
    method: str  # a short phrase for a caption, such as "k = 3"
    follows_documents: set[Any]  # the keys whose clusters only follow the topics of their documents

    def count(self, key: Any) -> int:
        return len(self.centres[key]) if key in self.centres else 1

    def assign(self, batch: CellBatch) -> tuple[Ints, np.ndarray]:
        """Return the nearest sense of each usage, and the usage's cosine with that sense's centroid."""
        senses = np.zeros(len(batch.vectors), np.int64)
        cosines = np.zeros(len(batch.vectors), np.float32)
        directions = make_directions(batch.vectors)
        for cell, (start, end) in zip(batch.cells, pairwise(batch.cell_edges.tolist()), strict=True):
            if cell.key in self.centres:
                found = directions[start:end] @ self.centres[cell.key].T
                senses[start:end], cosines[start:end] = found.argmax(axis=1), found.max(axis=1)
        return senses, cosines


def require_scipy(asker: str) -> None:
    if not find_spec("scipy"):
        raise WordtableError(f'{asker} needs SciPy: pip install ".[senses]".')


def is_punctuation(key: Any) -> bool:
    """Tell whether a key is all punctuation marks. As in BERT's tokenizer, ASCII symbols such as `=` count too."""
    return isinstance(key, str) and all(
        char in string.punctuation or unicodedata.category(char).startswith("P") for char in key
    )


def find_senses(table: Table, wanted: SenseSettings) -> Senses:
    """Find the senses of every key but punctuation, in two passes over the table.

    A key with only one sense keeps its centroid only if it is among the `wanted.top` most frequent keys.
    """
    counts = Counter({cell: n for cell, n in _count_usages(table, wanted.key).items() if not is_punctuation(cell.key)})
    shown = {cell for cell, _ in counts.most_common(wanted.top)}
    return _cluster_keys(table, wanted.key, wanted, counts, shown, DocumentSimilarity())


def find_senses_to_compare(table: Table, key: str, keys: Collection[Any], wanted: SenseSettings) -> Senses:
    """Find the senses of `keys` in the column `key`, in two passes over the table."""
    counts = {cell: count for cell, count in _count_usages(table, key).items() if cell.key in keys}
    return _cluster_keys(table, key, wanted, counts)


def _count_usages(table: Table, key: str) -> Counter[Cell]:
    counts: Counter[Cell] = Counter()
    for batch in read_batches(table, key):
        counts.update(dict(zip(batch.cells, np.diff(batch.cell_edges).tolist(), strict=True)))
    return counts


def _cluster_keys(
    table: Table,
    key: str,
    wanted: SenseSettings,
    counts: Mapping[Cell, int],
    shown: Collection[Cell] = (),
    similarity: DocumentSimilarity | None = None,
) -> Senses:
    """Cluster a sample of each counted key. Keep the centres of those that have several senses or are `shown`.

    With `similarity`, also find the keys whose clusters only follow their documents.
    """
    sampled = {cell: count for cell, count in counts.items() if count >= 2 * LEAST_USAGES or cell in shown}
    centres = {}
    follows_documents = set()
    with open_samples(sampled, table.dim, MOST_USAGES) as samples:
        for batch in read_batches(table, key):
            directions = make_directions(batch.vectors)
            samples.add(replace(batch, bundle_edges=np.arange(len(directions) + 1)), directions)
            if similarity:
                similarity.add(batch, directions)
        for cell in sampled:
            directions = samples.read(cell)["mean"].astype(np.float32)
            found = find_k_centres(directions, wanted.k) if wanted.k else find_centres(directions, wanted.distance)
            if len(found) > 1 or cell in shown:
                centres[cell.key] = found
            if len(found) > 1 and similarity and similarity.follows_documents(cell, directions, found):
                follows_documents.add(cell.key)
    return Senses(centres, _describe_method(wanted), follows_documents)


def _describe_method(wanted: SenseSettings) -> str:
    if wanted.k:
        return f"k = {wanted.k}"
    if wanted.distance is None:
        return f"distance {SPREAD_FACTOR} \N{MULTIPLICATION SIGN} spread"
    return f"distance {wanted.distance:g}"
