"""A corpus to a table with one row for each word occurrence."""

from dataclasses import replace
from functools import partial

from ..corpus.columns.kept import refuse_clashes
from ..corpus.columns.wanted import Columns
from ..job.kinds.corpus import CorpusTable
from ..job.run import make_table
from ..job.work.occurrence_rows import make_occurrence_builder
from ..job.work.shards import RowBuilder, RowContext
from ..readouts.kinds import list_readouts
from ..runtime.logs import say
from ..settings.schema import Settings
from ..table.occurrences import Occurrences

_ROW = "each occurrence of a word in a corpus, in the corpus's order"
_RECORD_ROW = "each record of a corpus, in the corpus's order"


def run(settings: Settings) -> None:
    own_columns = Occurrences(settings.output, list_readouts(settings), 1).schema.names
    row = _RECORD_ROW if settings.words.rule == "record" else _ROW
    say(make_table(settings, CorpusTable(row, partial(_choose_builder, settings), own_columns)))


def _choose_builder(settings: Settings, context: RowContext) -> RowBuilder:
    selection = context.shards.selection
    readouts = list_readouts(settings, context.model.layers)
    columns = Occurrences(settings.output, readouts, context.dim, selection.target_entries)
    refuse_clashes(Columns(settings.corpus), columns.schema.names)  # only the model names those of output.extra_vectors
    kept = context.shards.kept[: len(settings.corpus.keep_columns)]
    return make_occurrence_builder(replace(columns, kept=kept), selection.targets)
