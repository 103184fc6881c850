"""The shards of a table with a row for each word or part of a document."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from ...pieces.preparer import Prepared
from ...table.occurrences import Occurrences, count_rows
from ...table.records import Tally
from ...words.targets import Targets
from .shards import RowBuilder

if TYPE_CHECKING:
    from ...chunks import VectorChunk


def make_occurrence_builder(columns: Occurrences, targets: Targets | None) -> RowBuilder:
    rows = _Rows(columns, targets)
    return RowBuilder(
        schema=columns.schema,
        dtype=columns.output.dtype,
        make_tables=rows.make_tables,
        estimate_bytes=columns.estimate_bytes,
        count_rows=rows.count,
    )


@dataclass(frozen=True)
class _Rows:
    columns: Occurrences
    targets: Targets | None

    def make_tables(self, prepared: Prepared, chunks: Iterable["VectorChunk"]) -> Iterator[pa.Table]:
        for chunk in chunks:
            yield from self.columns.make_tables(prepared, chunk.rows, chunk.arrays())

    def count(self, rows: pa.Table) -> Tally:
        entries = rows["target"] if self.columns.entries is not None else None
        if entries is None and self.targets:
            entries = pa.array(map(self.targets.find_entry, rows["word"].to_pylist()), pa.string())
        return count_rows(rows["status"], entries)
