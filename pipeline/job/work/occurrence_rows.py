"""The shards of a table with a row for each word or part of a document."""

from collections.abc import Iterable, Iterator
from functools import partial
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
    return RowBuilder(
        schema=columns.schema,
        dtype=columns.output.stored_dtype,
        make_tables=partial(_make_tables, columns),
        estimate_bytes=columns.estimate_bytes,
        count_rows=partial(_count, columns, targets),
        classes=columns.classes,
    )


def _make_tables(columns: Occurrences, prepared: Prepared, chunks: Iterable["VectorChunk"]) -> Iterator[pa.Table]:
    for chunk in chunks:
        yield from columns.make_tables(prepared, chunk.rows, chunk.arrays())


def _count(columns: Occurrences, targets: Targets | None, rows: pa.Table) -> Tally:
    entries = rows["target"] if columns.entries is not None else None
    if entries is None and targets:
        entries = pa.array(map(targets.find_entry, rows["word"].to_pylist()), pa.string())
    return count_rows(rows["status"], entries)
