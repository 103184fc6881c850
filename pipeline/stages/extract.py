"""A corpus to a table with one row for each word occurrence."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..corpus.columns.kept import refuse_clashes
from ..corpus.columns.wanted import Columns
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

_ROW = "each occurrence of a word in a corpus, in the corpus's order"


def run(settings: Settings) -> None:
    say(make_table(settings, partial(_open_job, settings)).summary)


def _open_job(settings: Settings, executor: Executor) -> EmbeddingJob:
    source = CorpusSource(settings, executor)
    own_columns = Occurrences(settings.output, list_readouts(settings), 1, source.selection.target_entries).schema.names
    refuse_clashes(source.columns, own_columns)
    return EmbeddingJob(settings, executor, source, partial(_make_output, settings), _ROW)


def _make_output(
    settings: Settings, shards: Shards, model: "ModelSource", dim: int, job: JobRecord | None
) -> ShardOutput:
    readouts = list_readouts(settings, model.layers)
    columns = Occurrences(settings.output, readouts, dim, shards.selection.target_entries)
    refuse_clashes(Columns(settings.corpus), columns.schema.names)  # only the model names those of output.extra_vectors
    kept = shards.kept[: len(settings.corpus.keep_columns)]
    return make_occurrence_output(replace(columns, kept=kept), shards.selection.targets)
