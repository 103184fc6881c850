"""A corpus, or a table of occurrences, to a table with the mean vector of each distinct word or other key."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..arrays import group_rows
from ..errors import WordtableError
from ..job.embedding import EmbeddingJob
from ..job.launch.team import Team
from ..job.plan.corpus_source import CorpusSource
from ..job.run import make_table
from ..job.table_job import ShardOutput, Shards, TableJob
from ..pieces.preparer import Prepared
from ..settings.schema import Settings
from ..table.occurrences import PLACE_COLUMNS, Occurrences, count_rows
from ..table.records import JobRecord, Tally
from ..words.selection import Selection

if TYPE_CHECKING:
    from ..engine import VectorChunk
    from ..model.source import ModelSource

# Sums that are kept for updates are also grouped by these, so that a file's share can be taken out and counted.
_FINER = [("doc_index", pa.int64()), ("status", pa.string()), ("target", pa.string())]
_HEAPS = 0.6  # a vocabulary grows about as this power of the text


def run(settings: Settings) -> None:
    by = settings.types.by
    taken = {"count", "embedding", "scale"} if settings.output.dtype == "int8" else {"count", "embedding"}
    if not by or len({*taken, *(name.casefold() for name in by)}) < len(taken) + len(by):
        raise WordtableError(f"types.by must name columns, each once, other than {' and '.join(sorted(taken))}.")
    row = f"each distinct {' and '.join(by)}, with the mean of its vectors, the most frequent first"

    def open_job(team: Team) -> TableJob:
        if settings.table.path:
            from ..job.regrouping import RegroupingJob

            return RegroupingJob(settings, team, row)
        if any(name.rpartition(" as ")[2] not in by for name in settings.corpus.keep_columns):
            raise WordtableError(
                "corpus.keep_columns belongs to stage=extract: a row of types is from many documents.\n"
                "types.by names the columns to group by."
            )
        own = [*PLACE_COLUMNS, "target"] if settings.words.only else PLACE_COLUMNS
        source = CorpusSource(settings, team, {name: "types.by" for name in by if name not in own})
        return EmbeddingJob(settings, team, source, partial(_make_output, settings, source.selection), row, merged=True)

    make_table(settings, open_job)


def _make_output(
    settings: Settings, selection: Selection, shards: Shards, model: "ModelSource", dim: int, job: JobRecord | None
) -> ShardOutput:
    from ..aggregate.means import Grouping
    from ..aggregate.sums import Sums
    from ..job.finish.merging import Merger

    kept = [column for column in shards.kept if column.name in settings.types.by]
    columns = Occurrences(settings.output, dim, selection.entries, kept)
    own = Occurrences(settings.output, dim, columns.entries)
    types = {**PLACE_COLUMNS, "target": pa.string()} | {column.name: column.type for column in kept}
    keeps_sums = job.keeps_sums if job else bool(settings.output.update)
    keys = {name: types[name] for name in settings.types.by}
    grouping = Grouping(keys, dim, settings, bool(selection.targets), not job or job.means_have_status)
    schema = grouping.sums_schema("float32", _FINER if keeps_sums else ())

    def make_tables(prepared: Prepared, chunks: Iterable["VectorChunk"]) -> Iterator[pa.Table]:
        sums = Sums(schema)
        for chunk in chunks:
            rows = chunk.rows
            column = partial(columns.make_column, prepared=prepared, portion=rows, arrays={})
            table = grouping.make_occurrences(column, chunk.arrays()["embedding"])
            if keeps_sums:
                doc_index, status = (own.make_column(name, prepared, rows, {}) for name in ("doc_index", "status"))
                target = (
                    own.make_column("target", prepared, rows, {}) if own.entries else pa.nulls(len(rows), pa.string())
                )
                table = table.append_column("doc_index", [shards.find_file_starts(doc_index.to_numpy())])
                table = table.append_column("status", status).append_column("target", target)
            sums.add(table)
        yield sums.total()

    def estimate_bytes(prepared: Prepared, times: float) -> float:
        if not len(prepared.rows):
            return 0
        keys = [columns.make_column(name, prepared, range(len(prepared.rows)), {}) for name in grouping.keys]
        shard = len(group_rows(keys)[1]) * 4 * dim
        return float(shard * (times + 8 * times**_HEAPS if keeps_sums else np.minimum(2 * times, 4 * times**_HEAPS)))

    def count(sums: pa.Table) -> Tally:
        return count_rows(sums["status"], sums["target"], sums["count"])

    return ShardOutput(schema, "float32", make_tables, estimate_bytes, count, Merger(grouping))
