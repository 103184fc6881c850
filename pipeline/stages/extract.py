"""A corpus to a table with one row for each word occurrence."""

from typing import TYPE_CHECKING

from ..corpus.kept import refuse_clashes
from ..job.corpus_feed import CorpusFeed
from ..job.recipe import Output, Recipe
from ..job.run import make_table
from ..settings.schema import Settings
from ..table.columns import OWN_COLUMNS, Occurrences

if TYPE_CHECKING:
    from ..engine import Engine


def run(settings: Settings) -> None:
    feed, dtype, context = CorpusFeed(settings), settings.output.dtype, settings.output.context_chars
    refuse_clashes(feed.corpus.columns, [*OWN_COLUMNS, *["context"] * bool(context)])

    def output(engine: "Engine") -> Output:
        columns = Occurrences(engine.runner.dim, dtype, context, feed.kept)
        return Output(columns.schema, dtype, lambda shard, parts: (shard.occurrences(part, columns) for part in parts))

    make_table(Recipe(settings, feed, output))
