"""Making shards of sums from the shards of a finished table, without a model."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...aggregate.means import Grouping
from ...aggregate.sums import Sums
from ...projection import Projection
from ...storage.store import Revoked
from ...table.occurrences import count_rows
from ...table.reader import Table, choose_vector_column, read_shard, record_of
from ...table.records import JobRecord, Tally
from ...table.vectors import restore_vectors
from ...vector_columns import VECTORS, VectorColumn
from ..finish.assembly import ShardFormat
from ..finish.finisher import open_assembly
from ..protocol.tasks import Task, Workspace

_MOST_DRAWN = 32  # shards that a projection is fitted on


@dataclass(frozen=True)
class StoredSample:
    """Reads a sample of a table's vectors, to fit a projection on. It is a `VectorSample`."""

    table: Table

    def draw(self, workspace: Workspace, rows: int) -> Iterator[dict[str, np.ndarray]]:
        random = np.random.default_rng(0)
        column = choose_vector_column(self.table)
        shards = record_of(self.table).shards
        with_rows = [
            number for number, shard in enumerate(shards) if shard.rows and shard.split == shards[0].split
        ]  # train
        numbers = sorted(random.permutation(with_rows)[:_MOST_DRAWN].tolist())
        for number in numbers:
            share = rows / sum(shards[other].rows for other in numbers)
            for group in read_shard(self.table, number, column.stored_names):
                yield {VECTORS: restore_vectors(group, column)[random.random(len(group)) < share]}


@dataclass(frozen=True)
class SumShards:
    """The `ShardTasks` of a table of means that is made from a table: one for each shard of that."""

    job: JobRecord
    table: Table
    grouping: Grouping
    projection: Projection | None
    sizes: list[int]
    seeks = True
    uses_model = False

    @property
    def format(self) -> ShardFormat:
        return ShardFormat(schema=self.grouping.sums_schema(), grouping=self.grouping)

    def open(self, workspace: Workspace) -> contextlib.nullcontext["ShardSummer"]:
        return contextlib.nullcontext(ShardSummer(self, workspace))


class ShardSummer:
    """A `ShardMaker` that does all its work in `make`, since a shard of the table need not fit in memory."""

    depth = 1

    def __init__(self, tasks: SumShards, workspace: Workspace) -> None:
        self._tasks = tasks
        self._workspace = workspace
        self._assembly = open_assembly(workspace.store, tasks.job)

    def read(self, number: int) -> None:
        return None

    def prepare(self, read: None) -> None:
        return None

    def writing(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def make(self, number: int, prepared: None, on_done: Callable[[], None]) -> None:
        sums, tally = self._sum_shard(number)
        name = self._assembly.name_shard(number)
        with contextlib.suppress(FileExistsError, Revoked):  # another worker has taken it over
            self._assembly.folder.write(
                name, self._tasks.format.schema, [sums], lambda: tally, **self._assembly.write_options
            )
        on_done()
        self._workspace.report_progress(self._tasks.sizes[number], sum(tally.status_counts.values()))

    def list_follow_ups(self, number: int) -> Iterator[Task]:
        return self._assembly.list_follow_ups(number, self._tasks.format)

    def _sum_shard(self, number: int) -> tuple[pa.Table, Tally]:
        began = time.monotonic()
        table = self._tasks.table
        grouping = self._tasks.grouping
        record = record_of(table)
        column = choose_vector_column(table)
        columns = list(dict.fromkeys([*grouping.keys, "n_pieces", "status", *column.stored_names]))
        sums = Sums(grouping.sums_schema())
        tallies = [Tally(backend=record.backend, precision=record.precision, device=record.device)]
        for rows in read_shard(table, number, columns):
            sums.add(grouping.make_occurrences(rows.column, {VECTORS: self._read_vectors(rows, column)}))
            tallies.append(count_rows(rows["status"], None))
            self._workspace.report_progress()
        return sums.total(), replace(Tally.add_up(tallies), seconds=round(time.monotonic() - began, 4))

    def _read_vectors(self, rows: pa.Table, column: VectorColumn) -> np.ndarray:
        vectors = restore_vectors(rows, column).astype(np.float32, copy=False)
        return self._tasks.projection.apply(vectors) if self._tasks.projection else vectors
