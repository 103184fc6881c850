"""The model's vocabulary, or a word list, to a table with one row for each word, without context."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..arrays import offsets, ranges
from ..job.embedding import EmbeddingJob
from ..job.plan.word_source import WordSource
from ..job.run import make_table
from ..job.table_job import ShardOutput, Shards
from ..settings.schema import Settings
from ..table.occurrences import status_column
from ..table.records import JobRecord
from ..table.vectors import vector_column, vector_fields

if TYPE_CHECKING:
    from ..engine import VectorChunk
    from ..model.source import ModelSource

_ROW = "each word of a vocabulary, without context"


def run(settings: Settings) -> None:
    make_output = partial(_make_output, settings.output.dtype)
    make_table(settings, lambda team: EmbeddingJob(settings, team, WordSource(settings), make_output, _ROW))


def _make_output(dtype: str, shards: Shards, model: "ModelSource", dim: int, job: JobRecord | None) -> ShardOutput:
    fields = [
        ("word", pa.string()),
        ("pieces", pa.list_(pa.string())),
        ("n_pieces", pa.int32()),
        ("status", pa.string()),
    ]
    schema = pa.schema([*fields, *vector_fields(dtype, dim)])

    def make_rows(chunk: "VectorChunk") -> pa.Table:
        prepared, span, arrays = chunk.prepared, slice(chunk.rows.start, chunk.rows.stop), chunk.arrays()
        alignment = prepared.layout.alignment
        count = alignment.count[span]
        spelled = model.splitter.spell(prepared.layout.ids[alignment.solid[ranges(alignment.first[span], count)]])
        pieces = pa.ListArray.from_arrays(offsets(count).astype(np.int32), pa.array(spelled, pa.string()))
        columns = [prepared.rows.words[span], pieces, count.astype(np.int32), status_column(prepared, chunk.rows)]
        return pa.table([*columns, vector_column(arrays.pop("embedding")), *arrays.values()], schema=schema)

    row_bytes = dim * np.dtype(dtype).itemsize + 20
    return ShardOutput(
        schema,
        dtype,
        lambda _, chunks: map(make_rows, chunks),
        lambda prepared, times: len(prepared.rows) * times * row_bytes,
    )
