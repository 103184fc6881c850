"""Sentence pairs to a table with one row for each link between two words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..corpus.columns.kept import KeptColumn
from ..job.kinds.corpus import CorpusTable
from ..job.run import make_table
from ..job.work.shards import RowBuilder, RowContext
from ..pieces.preparer import Prepared
from ..runtime.logs import say
from ..settings.schema import Settings
from ..table.records import Tally

if TYPE_CHECKING:
    from ..chunks import VectorChunk

_ROW = "each link between a word of a sentence and a word of its translation"
_COLUMNS = {
    "doc_index": pa.int64(),
    "doc_id": pa.string(),
    "source_index": pa.int32(),
    "target_index": pa.int32(),
    "source": pa.string(),
    "target": pa.string(),
    "score": pa.float32(),
}
_BYTES_A_WORD = 6  # of the file. About every two words have a link


def run(settings: Settings) -> None:
    say(make_table(settings, CorpusTable(_ROW, partial(_choose_builder, settings), list(_COLUMNS))))


def _choose_builder(settings: Settings, context: RowContext) -> RowBuilder:
    rows = _LinkRows(context.shards.kept[: len(settings.corpus.keep_columns)])
    return RowBuilder(
        schema=pa.schema([*_COLUMNS.items(), *((column.name, column.type) for column in rows.kept)]),
        dtype="float32",
        make_tables=rows.make_tables,
        estimate_bytes=_estimate_bytes,
        count_rows=_count_links,
        rows_a_word=0.5,
    )


@dataclass(frozen=True)
class _LinkRows:
    kept: Sequence[KeptColumn]

    def make_tables(self, prepared: Prepared, chunks: Iterable["VectorChunk"]) -> Iterator[pa.Table]:
        rows = prepared.rows
        for chunk in chunks:
            links = chunk.arrays()
            source, target = (links[side] + chunk.rows.start for side in ("source", "target"))
            numbers, pair = np.unique(rows.document[source], return_inverse=True)
            pairs = [prepared.documents[number] for number in numbers.tolist()]
            columns = [
                np.array([one.index for one in pairs], np.int64)[pair],
                pa.array([one.id for one in pairs], pa.string()).take(pair),
                *(rows.index[side].astype(np.int32) for side in (source, target)),
                *(rows.words.take(side) for side in (source, target)),
                links["score"],
                *(column.spread([one.kept[at] for one in pairs], pair, pair) for at, column in enumerate(self.kept)),
            ]
            if len(pair):
                yield pa.table(columns, names=[*_COLUMNS, *(column.name for column in self.kept)])


def _estimate_bytes(prepared: Prepared, times: float) -> float:
    return _BYTES_A_WORD * len(prepared.rows) * times


def _count_links(rows: pa.Table) -> Tally:
    return Tally(status_counts={"ok": len(rows)})
