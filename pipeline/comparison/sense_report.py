"""Writes each row's sense as a Parquet file, and counts the usages of each sense."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..table.reader import Table
from .batches import CellBatch, is_blank, read_batches
from .groups import Groups
from .senses import Senses

PLACES = ["doc_index", "doc_id", "word_index"]


@dataclass
class Sense:
    centre: int  # its index among the key's centres
    count: int = 0
    in_groups: Counter[Any] = field(default_factory=Counter)


class SenseReport:
    """Writes senses.parquet. Call `write_rows` first, since it gathers the counts for `list_senses`."""

    def __init__(self, table: Table, key: str, groups: Groups | None, senses: Senses) -> None:
        self._table = table
        self._key = key
        self._groups = groups
        self._senses = senses
        self._columns = list(dict.fromkeys([*PLACES, key, *([groups.column] if groups else [])]))
        self._first: dict[Any, int] = {}  # the index in `_found` of each key's first sense. Index 0 means no sense
        self._found = [Sense(0)]

    def list_senses(self) -> dict[Any, list[Sense]]:
        """List each key's senses, the most frequent first."""
        return {key: [self._found[at] for at in self._rank(key) if self._found[at].count] for key in self._first}

    def write_rows(self, file: IO[bytes]) -> None:
        """Write each row's sense. Senses are numbered by frequency, so rows wait in a temporary file until the end."""
        schema = pa.schema([*map(self._table.schema.field, self._columns), ("sense", pa.int32())])
        with tempfile.TemporaryFile() as waiting:
            with pa.ipc.new_stream(waiting, schema) as stream:
                for batch in read_batches(self._table, self._key, None, self._columns):
                    stream.write(batch.rows.select(self._columns).append_column("sense", pa.array(self._assign(batch))))
            ranks = np.zeros(len(self._found), np.int32)
            for key in self._first:
                ranks[self._rank(key)] = np.arange(self._senses.count(key))
            waiting.seek(0)
            with pq.ParquetWriter(file, schema) as writer:
                for rows in pa.ipc.open_stream(waiting):
                    found = rows["sense"].to_numpy()
                    writer.write(rows.set_column(len(self._columns), "sense", pa.array(ranks[found], mask=found == 0)))

    def _rank(self, key: Any) -> list[int]:
        own = range(self._first[key], self._first[key] + self._senses.count(key))
        return sorted(own, key=lambda at: -self._found[at].count)

    def _assign(self, batch: CellBatch) -> np.ndarray:
        """Count a batch's usages by sense. Return, for each row that was read, the index of its sense in `_found`."""
        senses, cosines = self._senses.assign(batch)
        for cell, (start, end) in zip(batch.cells, pairwise(batch.cell_edges.tolist()), strict=True):
            if cell.key not in self._first:
                self._first[cell.key] = len(self._found)
                self._found += [Sense(centre) for centre in range(self._senses.count(cell.key))]
            senses[start:end] += self._first[cell.key]
        for number, count in Counter(senses.tolist()).items():
            self._found[number].count += count
        if self._groups:
            with_centre = np.flatnonzero(cosines)
            groups = self._groups.read(batch.rows).take(batch.places[with_centre])
            is_given = ~is_blank(groups)
            pairs = zip(senses[with_centre[is_given]].tolist(), groups.filter(is_given).to_pylist(), strict=True)
            for (number, group), count in Counter(pairs).items():
                self._found[number].in_groups[group] += count
        found = np.zeros(len(batch.rows), np.int32)
        found[batch.places] = senses
        return found
