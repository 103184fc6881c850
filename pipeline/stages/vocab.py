"""The model's vocabulary, or a word list, to a table with one row for each word, without context."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..job.recipe import Output, Recipe
from ..job.run import make_table
from ..job.word_feed import WordFeed
from ..settings.schema import Settings
from ..table.columns import status_column, vector_column, vector_type
from ..words.text import offsets, ranges

if TYPE_CHECKING:
    from ..engine import Engine, Prepared
    from ..pooling.vectors import Part


def run(settings: Settings) -> None:
    make_table(Recipe(settings, WordFeed(settings), partial(_output, settings.output.dtype)))


def _output(dtype: str, engine: "Engine") -> Output:
    fields = [("word", pa.string()), ("pieces", pa.list_(pa.string())), ("n_pieces", pa.int32())]
    schema = pa.schema([*fields, ("status", pa.string()), ("embedding", vector_type(dtype, engine.runner.dim))])

    def table(shard: "Prepared", part: "Part") -> pa.Table:
        span, alignment = slice(part.rows.start, part.rows.stop), shard.layout.alignment
        count = alignment.count[span]
        spelled = engine.runner.splitter.spell(shard.layout.ids[alignment.solid[ranges(alignment.first[span], count)]])
        pieces = pa.ListArray.from_arrays(offsets(count).astype(np.int32), pa.array(spelled, pa.string()))
        status, vectors = status_column(shard.layout, part.rows), vector_column(shard.vectors(part)[0])
        return pa.table([shard.rows.words[span], pieces, count.astype(np.int32), status, vectors], schema=schema)

    return Output(schema, dtype, lambda shard, parts: (table(shard, part) for part in parts))
