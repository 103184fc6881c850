"""A corpus, or a table of occurrences, to a table with the mean vector of each distinct word or other key."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..aggregate.means import Grouping
from ..aggregate.sums import Sums
from ..arrays import group_rows
from ..errors import WordtableError
from ..job.kinds.corpus import CorpusTable
from ..job.kinds.derived import DerivedTable, RowConverter, open_source_table
from ..job.run import make_table
from ..job.work.shards import RowBuilder, RowContext, Shards
from ..pieces.preparer import Prepared
from ..projection import Projection
from ..readouts.kinds import list_readouts
from ..runtime.logs import say
from ..settings.schema import Settings
from ..table.occurrences import PLACE_COLUMNS, Occurrences, count_rows
from ..table.reader import Table, choose_vector_column, record_of, require_columns, require_words
from ..table.records import JobRecord, Tally
from ..table.vectors import restore_vectors
from ..vector_columns import VECTORS, VectorColumn, list_vector_columns

if TYPE_CHECKING:
    from ..chunks import VectorChunk

# Sums that are kept for updates are also grouped by these, so that a file's share can be taken out and counted.
_FINER = [("doc_index", pa.int64()), ("status", pa.string()), ("target", pa.string())]
_HEAPS = 0.6  # a vocabulary grows about as this power of the text


def run(settings: Settings) -> None:
    by = settings.types.by
    taken = {"count", *VectorColumn(VECTORS, settings.output.stored_dtype, 1).stored_names}
    if not by or len({*taken, *(name.casefold() for name in by)}) < len(taken) + len(by):
        raise WordtableError(f"types.by must name columns, each once, other than {' and '.join(sorted(taken))}.")
    if settings.output.update == "upsert":
        raise WordtableError(
            "stage=types cannot replace single documents, because it keeps only the sums of each file.\n"
            "Upsert into a table of stage=extract, and run stage=types with that as table.path."
        )
    row = f"each distinct {' and '.join(by)}, with the mean of its vectors, the most frequent first"
    if settings.table.path:
        settings, table = open_source_table(settings, by)
        require_words(table, "stage=types")
        require_columns(table, "types.by", by)
        say(make_table(settings, DerivedTable(row, table, partial(_choose_converter, settings, table))))
        return
    if any(name.rpartition(" as ")[2] not in by for name in settings.corpus.keep_columns):
        raise WordtableError(
            "stage=types cannot use corpus.keep_columns, because each of its rows is a mean over many documents.\n"
            "To group by a column, name it in types.by."
        )
    own = [*PLACE_COLUMNS, "target"] if settings.words.only else PLACE_COLUMNS
    extra_columns = {name: "types.by" for name in by if name not in own}
    say(make_table(settings, CorpusTable(row, partial(_choose_builder, settings), extra_columns=extra_columns)))


def _choose_converter(
    settings: Settings, table: Table, dim: int, projection: Projection | None, job: JobRecord | None
) -> RowConverter:
    keys = {name: table.schema.field(name).type for name in settings.types.by}
    has_phrases = bool(record_of(table).settings.get("words.only"))
    with_status = job.means_have_status if job else True
    grouping = Grouping(
        keys, [VectorColumn(VECTORS, settings.output.stored_dtype, dim)], settings, has_phrases, with_status
    )
    column = choose_vector_column(table)
    return RowConverter(
        schema=grouping.sums_schema(),
        grouping=grouping,
        convert=partial(_sum_rows, grouping, column, projection),
        columns=list(dict.fromkeys([*keys, "n_pieces", "status", *column.stored_names])),
    )


def _sum_rows(
    grouping: Grouping, column: VectorColumn, projection: Projection | None, groups: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    sums = Sums(grouping.sums_schema())
    for rows in groups:
        vectors = restore_vectors(rows, column).astype(np.float32, copy=False)
        sums.add(
            grouping.make_occurrences(rows.column, {VECTORS: projection.apply(vectors) if projection else vectors})
        )
    yield sums.total()


def _choose_builder(settings: Settings, context: RowContext) -> RowBuilder:
    shards = context.shards
    job = context.job
    kept = [column for column in shards.kept if column.name in settings.types.by]
    types = {**PLACE_COLUMNS, "target": pa.string()} | {column.name: column.type for column in kept}
    keys = {name: types[name] for name in settings.types.by}
    with_status = job.means_have_status if job else True
    readouts = list_readouts(settings, context.model.layers)
    columns = Occurrences(settings.output, readouts, context.dim, shards.selection.entries, kept)
    grouping = Grouping(keys, columns.vector_columns, settings, bool(shards.selection.targets), with_status)
    keeps_sums = job.keeps_sums if job else bool(settings.output.update)
    sums = _Sums(grouping, columns, shards, keeps_sums)
    return RowBuilder(
        schema=sums.schema,
        dtype="float32",
        make_tables=sums.make_tables,
        estimate_bytes=sums.estimate_bytes,
        count_rows=_count_sums,
        grouping=grouping,
    )


@dataclass(frozen=True)
class _Sums:
    grouping: Grouping
    columns: Occurrences
    shards: Shards
    are_kept: bool

    @property
    def schema(self) -> pa.Schema:
        return self.grouping.sums_schema("float32", _FINER if self.are_kept else ())

    def make_tables(self, prepared: Prepared, chunks: Iterable["VectorChunk"]) -> Iterator[pa.Table]:
        sums = Sums(self.schema)
        for chunk in chunks:
            column = partial(self.columns.make_column, prepared=prepared, portion=chunk.rows)
            table = self.grouping.make_occurrences(column, chunk.arrays())
            sums.add(self._add_finer_keys(table, prepared, chunk.rows) if self.are_kept else table)
        yield sums.total()

    def estimate_bytes(self, prepared: Prepared, times: float) -> float:
        if not len(prepared.rows):
            return 0
        keys = [self.columns.make_column(name, prepared, range(len(prepared.rows))) for name in self.grouping.keys]
        _, distinct = group_rows(keys)
        shards = times + 8 * times**_HEAPS if self.are_kept else min(2 * times, 4 * times**_HEAPS)
        row_bytes = sum(column.row_bytes for column in list_vector_columns(self.schema))
        return float(len(distinct) * row_bytes * shards)

    def _add_finer_keys(self, table: pa.Table, prepared: Prepared, rows: range) -> pa.Table:
        own = replace(self.columns, kept=())  # a kept column may hide one of the same name
        column = partial(own.make_column, prepared=prepared, portion=rows)
        table = table.append_column("doc_index", [self.shards.find_file_starts(column("doc_index").to_numpy())])
        table = table.append_column("status", column("status"))
        return table.append_column("target", column("target") if own.entries else pa.nulls(len(rows), pa.string()))


def _count_sums(sums: pa.Table) -> Tally:
    return count_rows(sums["status"], sums["target"], sums["count"])
