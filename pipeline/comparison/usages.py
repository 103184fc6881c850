"""Samples the usages of some keys for a scatter plot, each with its context and its two PCA coordinates."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..projection import Moments
from ..table.contexts import Contexts
from ..table.labels import is_unknown, list_status_column
from ..table.reader import Table
from .batches import Cell, is_blank
from .groups import Groups

MOST_IN_A_GROUP = 200


class Usage(NamedTuple):
    group: Any
    x: float
    y: float
    before: str
    word: str
    after: str
    doc_id: str


def sample_usages(table: Table, key: str, by: Groups, keys: Sequence[Any]) -> dict[Any, list[Usage]]:
    """Draw a seeded reservoir sample from each group of each key, and project each key's usages by PCA."""
    if not keys:
        return {}
    contexts = Contexts(table)
    columns = [key, by.column, "doc_id", *contexts.columns, *list_status_column(table)]
    random = np.random.default_rng(0)
    reservoirs: dict[Cell, dict[int, tuple[np.ndarray, Usage]]] = defaultdict(dict)
    seen: Counter[Cell] = Counter()
    wanted = pa.array(keys, table.schema.field(key).type)
    for rows, vectors in table.batches(2048, list(dict.fromkeys(columns))):
        groups = by.read(rows)
        usable = ~is_blank(groups) & ~is_unknown(rows) & vectors.any(axis=1)
        chosen = np.flatnonzero(pc.is_in(rows[key], wanted).to_numpy() & usable)
        cells = map(Cell, rows[key].take(chosen).to_pylist(), groups.take(chosen).to_pylist())
        for at, cell in zip(chosen.tolist(), cells, strict=True):
            slot = seen[cell]
            seen[cell] += 1
            if slot >= MOST_IN_A_GROUP:
                slot = int(random.integers(seen[cell]))
            if slot < MOST_IN_A_GROUP:
                (row,) = rows.slice(at, 1).to_pylist()
                before, word, after = contexts.cut(row)
                usage = Usage(cell.group, 0, 0, before, word, after, row["doc_id"])
                reservoirs[cell][slot] = (vectors[at].astype(np.float32), usage)
    by_key: dict[Any, list[tuple[np.ndarray, Usage]]] = defaultdict(list)
    for cell, reservoir in reservoirs.items():
        by_key[cell.key].extend(reservoir.values())
    return {name: _lay_out(by_key[name]) for name in keys}


def _lay_out(usages: list[tuple[np.ndarray, Usage]]) -> list[Usage]:
    """Place the usages by the first two principal components of their unit vectors, between -1 and 1."""
    vectors = np.stack([vector / np.linalg.norm(vector) for vector, _ in usages]).astype(np.float64)
    # QR expresses n vectors in n dimensions, which makes the PCA cheap however wide the model is.
    vectors = np.transpose(np.linalg.qr(vectors.T, mode="r"))
    dim = vectors.shape[1]
    moments = Moments(dim)
    moments.add(vectors)
    plane = moments.fit(min(dim, 2)).apply(vectors)
    plane = np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))
    plane -= (plane.min(axis=0) + plane.max(axis=0)) / 2
    plane /= max(np.abs(plane).max(), 1e-9)
    return [usage._replace(x=x, y=y) for (_, usage), (x, y) in zip(usages, plane.tolist(), strict=True)]
