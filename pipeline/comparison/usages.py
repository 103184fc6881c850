"""Samples the usages of some keys for a page, each with its vector and its context."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..table.contexts import Contexts, InContext
from ..table.reader import Table
from .batches import Cell, CellBatch, read_batches
from .groups import Groups
from .senses import Senses

_KEYS_IN_A_PASS = 100  # this bounds the memory for the sampled vectors


class Usage(NamedTuple):
    vector: np.ndarray  # of length 1
    text: InContext
    doc_id: str


def sample_usages(
    table: Table, key: str, keys: Sequence[Any], by: Groups | Senses, most: int
) -> Iterator[tuple[Any, dict[Any, list[Usage]]]]:
    """Yield each of `keys` with a seeded random sample of up to `most` usages from each of its groups or senses."""
    for first in range(0, len(keys), _KEYS_IN_A_PASS):
        some = keys[first : first + _KEYS_IN_A_PASS]
        samples = _fill_reservoirs(table, key, set(some), by, most)
        for name in some:
            yield name, {group: list(slots.values()) for group, slots in samples.pop(name).items()}


def _fill_reservoirs(
    table: Table, key: str, keys: Collection[Any], by: Groups | Senses, most: int
) -> dict[Any, dict[Any, dict[int, Usage]]]:
    """Draw reservoir samples in one pass. Return the usages by key, by group or sense, and by slot."""
    contexts = Contexts(table)
    columns = list(dict.fromkeys(["doc_id", *contexts.columns]))
    draw = random.Random(0)
    reservoirs: dict[Any, dict[Any, dict[int, Usage]]] = defaultdict(lambda: defaultdict(dict))
    seen: Counter[Cell] = Counter()
    for batch in read_batches(table, key, by if isinstance(by, Groups) else None, columns, keys):
        drawn = {}
        for at, cell in enumerate(_list_cells(batch, by)):
            slot = seen[cell] if seen[cell] < most else draw.randrange(seen[cell] + 1)
            seen[cell] += 1
            if slot < most:
                drawn[cell, slot] = at
        rows = batch.rows.select(columns).take(batch.places[list(drawn.values())]).to_pylist()
        for ((cell, slot), at), row in zip(drawn.items(), rows, strict=True):
            usage = Usage(batch.vectors[at] / batch.lengths[at], contexts.cut(row), row["doc_id"])
            reservoirs[cell.key][cell.group][slot] = usage
    return reservoirs


def _list_cells(batch: CellBatch, by: Groups | Senses) -> list[Cell]:
    """List the cell of each usage. With `Senses`, the usage's sense takes the place of its group."""
    edges = pairwise(batch.cell_edges.tolist())
    cells = [cell for cell, (start, end) in zip(batch.cells, edges, strict=True) for _ in range(start, end)]
    if isinstance(by, Groups):
        return cells
    senses, _ = by.assign(batch)
    return [Cell(cell.key, sense) for cell, sense in zip(cells, senses.tolist(), strict=True)]
