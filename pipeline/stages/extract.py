"""A corpus to a table with one row for each word occurrence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from ..corpus.kept import refuse_clashes
from ..job.embedding import EmbeddingJob
from ..job.plan.corpus_source import CorpusSource
from ..job.protocol.tasks import Executor
from ..job.run import make_table
from ..job.work.shards import ShardOutput, Shards
from ..pieces.preparer import Prepared
from ..readouts.kinds import list_readouts
from ..runtime.logs import say
from ..settings.schema import Settings
from ..table.occurrences import Occurrences, count_rows
from ..table.records import JobRecord, Tally
from ..words.targets import Targets

if TYPE_CHECKING:
    from ..chunks import VectorChunk
    from ..model.source import ModelSource

_ROW = "each occurrence of a word in a corpus, in the corpus's order"


def run(settings: Settings) -> None:
    say(make_table(settings, partial(_open_job, settings)).summary)


def _open_job(settings: Settings, executor: Executor) -> EmbeddingJob:
    source = CorpusSource(settings, executor)
    own_columns = Occurrences(settings.output, list_readouts(settings), 1, source.selection.target_entries).schema.names
    refuse_clashes(source.corpus.columns, own_columns)
    return EmbeddingJob(settings, executor, source, partial(_make_output, settings), _ROW)


def _make_output(
    settings: Settings, shards: Shards, model: "ModelSource", dim: int, job: JobRecord | None
) -> ShardOutput:
    kept = shards.kept[: len(settings.corpus.keep_columns)]
    columns = Occurrences(settings.output, list_readouts(settings), dim, shards.selection.target_entries, kept)
    rows = _Rows(columns, shards.selection.targets)
    return ShardOutput(
        schema=columns.schema,
        dtype=settings.output.dtype,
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
