"""A corpus to a table with one row for each distinct word: the mean over its contexts."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..errors import WordtableError
from ..job.corpus_feed import CorpusFeed
from ..job.recipe import Output, Recipe
from ..job.run import make_table
from ..settings.schema import Settings
from ..table.columns import vector_column

if TYPE_CHECKING:
    from ..engine import Engine, Prepared
    from ..pooling.vectors import Part


def run(settings: Settings) -> None:
    if settings.corpus.keep_columns:
        raise WordtableError("corpus.keep_columns belongs to stage=extract: a row of types is from many documents.")
    make_table(Recipe(settings, CorpusFeed(settings), partial(_output, settings)))


def _output(settings: Settings, engine: "Engine") -> Output:
    from ..pooling.merge import merged
    from ..pooling.sums import Sums, sums_schema

    schema = sums_schema(engine.runner.dim)

    def tables(shard: "Prepared", parts: Iterable["Part"]) -> Iterator[pa.Table]:
        sums = Sums("float32")
        for part in parts:
            span = slice(part.rows.start, part.rows.stop)
            words = (
                [word.lower() for word in shard.rows.words[span]]
                if settings.types.lowercase
                else shard.rows.words[span]
            )
            pooled = np.minimum(shard.layout.alignment.count[span], 1)
            sums.add(
                pa.table([words, np.ones_like(pooled), pooled, vector_column(shard.vectors(part)[0])], schema=schema)
            )
        if (total := sums.total()) is not None:
            yield total

    merge = partial(merged, dim=engine.runner.dim, dtype=settings.output.dtype, min_count=settings.types.min_count)
    return Output(schema, "float32", tables, merge)
