"""A corpus to a table with one row for each document, sentence or chunk."""

from dataclasses import replace
from functools import partial

from ..job.kinds.corpus import CorpusTable
from ..job.run import make_table
from ..job.work.occurrence_rows import make_occurrence_builder
from ..job.work.shards import RowBuilder, RowContext
from ..readouts.kinds import list_readouts
from ..runtime.logs import say
from ..settings.schema import Settings
from ..table.occurrences import Occurrences


def run(settings: Settings) -> None:
    settings.documents.check_overlap()
    row = f"each {settings.documents.unit} of a corpus, in the corpus's order"
    columns = Occurrences(settings.output, list_readouts(settings), 1, parts=settings.documents)
    say(make_table(settings, CorpusTable(row, partial(_choose_builder, settings, columns), columns.schema.names)))


def _choose_builder(settings: Settings, columns: Occurrences, context: RowContext) -> RowBuilder:
    readouts = list_readouts(settings, context.model.layers)
    return make_occurrence_builder(replace(columns, readouts=readouts, dim=context.dim, kept=context.shards.kept), None)
