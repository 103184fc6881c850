"""The model's vocabulary, or a word list, to a table with one row for each word, without context."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..arrays import offsets, ranges
from ..job.kinds.word_list import WordListTable
from ..job.run import make_table
from ..job.work.shards import RowBuilder, RowContext
from ..pieces.preparer import Prepared
from ..pieces.splitter import Splitter
from ..readouts.kinds import list_readouts, plan_vector_columns
from ..runtime.logs import say
from ..settings.schema import Settings
from ..table.occurrences import make_status_column
from ..table.vectors import vector_column
from ..vector_columns import list_vector_columns

if TYPE_CHECKING:
    from ..chunks import VectorChunk

_ROW = "each word of a vocabulary, without context"
_COLUMNS = {"word": pa.string(), "pieces": pa.list_(pa.string()), "n_pieces": pa.int32(), "status": pa.string()}
_BYTES_BESIDE_VECTOR = 20


def run(settings: Settings) -> None:
    say(make_table(settings, WordListTable(_ROW, partial(_choose_builder, settings))))


def _choose_builder(settings: Settings, context: RowContext) -> RowBuilder:
    vector_columns = plan_vector_columns(settings.output, list_readouts(settings, context.model.layers), context.dim)
    schema = pa.schema([*_COLUMNS.items(), *(field for column in vector_columns for field in column.fields)])
    vector_bytes = sum(column.row_bytes for column in vector_columns)
    rows = _Rows(schema, context.model.splitter, vector_bytes + _BYTES_BESIDE_VECTOR)
    return RowBuilder(
        schema=schema,
        dtype=settings.output.stored_dtype,
        make_tables=rows.make_tables,
        estimate_bytes=rows.estimate_bytes,
    )


@dataclass(frozen=True)
class _Rows:
    schema: pa.Schema
    splitter: Splitter
    row_bytes: int

    def make_tables(self, prepared: Prepared, chunks: Iterable["VectorChunk"]) -> Iterator[pa.Table]:
        alignment = prepared.layout.alignment
        for chunk in chunks:
            span = slice(chunk.rows.start, chunk.rows.stop)
            count = alignment.count[span]
            spelled = self.splitter.spell(prepared.layout.ids[alignment.solid[ranges(alignment.first[span], count)]])
            pieces = pa.ListArray.from_arrays(offsets(count).astype(np.int32), pa.array(spelled, pa.string()))
            columns = [
                prepared.rows.words[span],
                pieces,
                count.astype(np.int32),
                make_status_column(prepared, chunk.rows),
            ]
            arrays = chunk.arrays()
            for column in list_vector_columns(self.schema):
                columns.append(vector_column(arrays[column.name]))
                if column.scale:
                    columns.append(arrays[column.scale])
            yield pa.table(columns, schema=self.schema)

    def estimate_bytes(self, prepared: Prepared, times: float) -> float:
        return len(prepared.rows) * times * self.row_bytes
