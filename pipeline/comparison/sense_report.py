"""Writes each row's sense as a Parquet file, and an HTML page with typical usages of each sense."""

import heapq
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..arrays import Ints
from ..pages.render import flatten, render_page
from ..table.contexts import Contexts, InContext
from ..table.reader import Table
from .batches import CellBatch, is_blank, read_batches
from .groups import Groups
from .order import sort_naturally
from .senses import Senses

PLACES = ["doc_index", "doc_id", "word_index"]
_USAGES_SHOWN = 5
_MOST_GROUPS_SHOWN = 30


class Typical(NamedTuple):
    cosine: float
    text: InContext
    doc_id: str


@dataclass
class Sense:
    count: int = 0
    in_groups: Counter[Any] = field(default_factory=Counter)
    typical: list[Typical] = field(default_factory=list)


class SenseReport:
    """Writes the output of stage=senses. Call `write_rows` first, since it gathers the counts for the other methods."""

    def __init__(self, table: Table, key: str, groups: Groups | None, senses: Senses, top: int) -> None:
        self._table = table
        self._key = key
        self._groups = groups
        self._senses = senses
        self._top = top
        self._contexts = Contexts(table)
        self._columns = list(dict.fromkeys([*PLACES, key, *([groups.column] if groups else [])]))
        self._first: dict[Any, int] = {}  # the index in `_found` of each key's first sense. Index 0 means no sense
        self._found = [Sense()]

    def list_senses(self) -> dict[Any, list[Sense]]:
        """List each key's senses, the most frequent first."""
        return {key: [self._found[at] for at in self._rank(key) if self._found[at].count] for key in self._first}

    def write_rows(self, file: IO[bytes]) -> None:
        """Write each row's sense. Senses are numbered by frequency, so rows wait in a temporary file until the end."""
        schema = pa.schema([*map(self._table.schema.field, self._columns), ("sense", pa.int32())])
        with tempfile.TemporaryFile() as waiting:
            with pa.ipc.new_stream(waiting, schema) as stream:
                for batch in read_batches(self._table, self._key, None, [*self._columns, *self._contexts.columns]):
                    stream.write(batch.rows.select(self._columns).append_column("sense", pa.array(self._assign(batch))))
            ranks = np.zeros(len(self._found), np.int32)
            for key in self._first:
                ranks[self._rank(key)] = np.arange(self._senses.count(key))
            waiting.seek(0)
            with pq.ParquetWriter(file, schema) as writer:
                for rows in pa.ipc.open_stream(waiting):
                    found = rows["sense"].to_numpy()
                    writer.write(rows.set_column(len(self._columns), "sense", pa.array(ranks[found], mask=found == 0)))

    def write_page(self, file: IO[bytes]) -> None:
        """Write an HTML page of the most frequent keys' senses. Keys with several senses come first."""
        senses = self.list_senses()
        shown = [key for key in senses if key in self._senses.centres]
        shown.sort(key=lambda key: (len(senses[key]) == 1, -sum(sense.count for sense in senses[key])))
        keys = {key: (senses[key], _total_groups(senses[key])) for key in shown[: self._top]}
        by = self._groups.column if self._groups else None
        facts = {"count": len(senses), "has_text": bool(self._contexts.column), "most_groups": _MOST_GROUPS_SHOWN}
        file.write(render_page("senses.html", keys=keys, key=self._key, by=by, flatten=flatten, **facts))

    def _rank(self, key: Any) -> list[int]:
        own = range(self._first[key], self._first[key] + self._senses.count(key))
        return sorted(own, key=lambda at: -self._found[at].count)

    def _assign(self, batch: CellBatch) -> np.ndarray:
        """Count a batch's usages by sense. Return, for each row that was read, the index of its sense in `_found`."""
        senses, cosines = self._senses.assign(batch)
        for cell, (start, end) in zip(batch.cells, pairwise(batch.cell_edges.tolist()), strict=True):
            if cell.key not in self._first:
                self._first[cell.key] = len(self._found)
                self._found += [Sense() for _ in range(self._senses.count(cell.key))]
            senses[start:end] += self._first[cell.key]
        for number, count in Counter(senses.tolist()).items():
            self._found[number].count += count
        with_centre = np.flatnonzero(cosines)
        self._keep_typical(batch, with_centre[np.argsort(-cosines[with_centre], kind="stable")], senses, cosines)
        if self._groups:
            groups = self._groups.read(batch.rows).take(batch.places[with_centre])
            is_given = ~is_blank(groups)
            pairs = zip(senses[with_centre[is_given]].tolist(), groups.filter(is_given).to_pylist(), strict=True)
            for (number, group), count in Counter(pairs).items():
                self._found[number].in_groups[group] += count
        found = np.zeros(len(batch.rows), np.int32)
        found[batch.places] = senses
        return found

    def _keep_typical(self, batch: CellBatch, order: Ints, senses: Ints, cosines: np.ndarray) -> None:
        """Keep the usages that are nearest to each sense's centroid, without repeating a text."""
        tried: dict[int, int] = defaultdict(int)
        for at, number, cosine in zip(order.tolist(), senses[order].tolist(), cosines[order].tolist(), strict=True):
            typical = self._found[number].typical
            tried[number] += 1
            if tried[number] <= 4 * _USAGES_SHOWN and (len(typical) < _USAGES_SHOWN or cosine > typical[-1].cosine):
                (row,) = batch.rows.slice(batch.places[at], 1).to_pylist()
                text = self._contexts.cut(row)
                if not (self._contexts.column and any(text == other.text for other in typical)):
                    typical[:] = heapq.nlargest(_USAGES_SHOWN, [*typical, Typical(cosine, text, row["doc_id"])])


def _total_groups(senses: list[Sense]) -> dict[Any, int]:
    """Count a key's usages in its largest groups, in their natural order."""
    totals = dict(sum((sense.in_groups for sense in senses), Counter()).most_common(_MOST_GROUPS_SHOWN))
    return {group: totals[group] for group in (sort_naturally(totals) if totals else None) or sorted(totals)}
