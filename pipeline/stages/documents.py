"""A corpus to a table with one row for each document, sentence or chunk."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..corpus.columns.kept import keep_lists_whole, refuse_clashes
from ..job.kinds.corpus import CorpusSource
from ..job.kinds.embedding import EmbeddingJob
from ..job.protocol.tasks import Executor
from ..job.run import make_table
from ..job.work.occurrence_rows import make_occurrence_output
from ..job.work.shards import ShardOutput, Shards
from ..readouts.kinds import list_readouts
from ..runtime.logs import say
from ..settings.schema import Settings
from ..table.occurrences import Occurrences
from ..table.records import JobRecord

if TYPE_CHECKING:
    from ..model.source import ModelSource


def run(settings: Settings) -> None:
    say(make_table(settings, partial(_open_job, settings)).summary)


def _open_job(settings: Settings, executor: Executor) -> EmbeddingJob:
    source = CorpusSource(replace(settings, corpus=keep_lists_whole(settings.corpus)), executor)
    refuse_clashes(source.columns, _make_columns(settings, 1).schema.names)
    row = f"each {settings.documents.unit} of a corpus, in the corpus's order"
    return EmbeddingJob(settings, executor, source, partial(_make_output, settings), row)


def _make_columns(settings: Settings, dim: int) -> Occurrences:
    return Occurrences(settings.output, list_readouts(settings), dim, parts=settings.documents)


def _make_output(
    settings: Settings, shards: Shards, model: "ModelSource", dim: int, job: JobRecord | None
) -> ShardOutput:
    return make_occurrence_output(replace(_make_columns(settings, dim), kept=shards.kept), None)
