"""A corpus to a table with one row for each word occurrence."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from ..corpus.kept import refuse_clashes
from ..job.embedding import EmbeddingJob
from ..job.launch.team import Team
from ..job.plan.corpus_source import CorpusSource
from ..job.run import make_table
from ..job.table_job import ShardOutput, Shards
from ..pieces.preparer import Prepared
from ..settings.schema import Settings
from ..table.occurrences import Occurrences, count_rows
from ..table.records import JobRecord, Tally
from ..words.selection import Selection

if TYPE_CHECKING:
    from ..engine import VectorChunk
    from ..model.source import ModelSource


def run(settings: Settings) -> None:
    def open_job(team: Team) -> EmbeddingJob:
        source = CorpusSource(settings, team)
        refuse_clashes(
            source.corpus.columns, Occurrences(settings.output, 1, source.selection.target_entries).schema.names
        )
        make_output = partial(_make_output, settings, source.selection)
        return EmbeddingJob(
            settings, team, source, make_output, "each occurrence of a word in a corpus, in the corpus's order"
        )

    make_table(settings, open_job)


def _make_output(
    settings: Settings, selection: Selection, shards: Shards, model: "ModelSource", dim: int, job: JobRecord | None
) -> ShardOutput:
    kept = shards.kept[: len(settings.corpus.keep_columns)]
    columns = Occurrences(settings.output, dim, selection.target_entries, kept)

    def make_tables(prepared: Prepared, chunks: Iterable["VectorChunk"]) -> Iterator[pa.Table]:
        for chunk in chunks:
            yield from columns.make_tables(prepared, chunk.rows, chunk.arrays())

    def count(rows: pa.Table) -> Tally:
        entries = rows["target"] if columns.entries is not None else None
        if entries is None and selection.targets:
            entries = pa.array(map(selection.targets.find_entry, rows["word"].to_pylist()), pa.string())
        return count_rows(rows["status"], entries)

    return ShardOutput(columns.schema, settings.output.dtype, make_tables, columns.estimate_bytes, count)
