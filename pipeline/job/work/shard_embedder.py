"""Making shards with a model: threads prepare the text ahead of it, and others write the files behind it."""

import contextlib
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...chunks import VectorChunk
from ...engine import Engine
from ...pieces.layout import STATUSES
from ...pieces.preparer import Prepared, Preparer
from ...projection import Projection
from ...runtime.cores import threads_are_fixed
from ...runtime.logs import pluralize
from ...runtime.progress import format_size
from ...runtime.threads import Writers
from ...settings.schema import Settings
from ...storage.store import Revoked
from ...table.records import JobRecord, Tally, join_names
from ..finish.assembly import list_missing
from ..finish.finisher import open_assembly
from ..protocol.tasks import Task, Workspace
from .estimates import scale_up
from .models import load_engine, set_threads
from .preparers import start_preparers
from .shards import ShardOutput, Shards

log = logging.getLogger(__name__)

_MOST_PREPARERS = 12
_MOST_WRITERS = 6
_TEXT_AHEAD = 5_000_000  # bytes that threads prepare at one time, at up to 100 bytes of memory for each
# Bytes of vectors that may wait for a writer. Several writers are busy at once only if whole shards can wait.
_WAITING_BYTES = {"cuda": 2 << 30, "other": 64 << 20}


@dataclass(frozen=True)
class EmbedSample:
    """Embeds a sample of the text, to fit a projection on. It is a `VectorSample`."""

    settings: Settings
    shards: Shards

    def draw(self, workspace: Workspace, rows: int) -> Iterator[dict[str, np.ndarray]]:
        engine = load_engine(workspace, self.settings)
        for prepared in self.shards.draw(engine.make_preparer(self.shards.selection), rows):
            workspace.report_progress()
            for chunk in engine.embed(prepared, advance=lambda _: workspace.report_progress()):
                arrays = chunk.arrays()
                yield {name: arrays[name] for readout in engine.readouts for name in readout.vector_names}


@dataclass(frozen=True)
class EmbedShards:
    """What a worker needs to make a job's shards with a model. It is a `ShardTasks`."""

    job: JobRecord
    settings: Settings
    shards: Shards
    output: ShardOutput
    projection: Projection | None
    uses_model = True

    @property
    def sizes(self) -> list[int]:
        return self.shards.sizes

    @property
    def seeks(self) -> bool:
        return self.shards.seeks

    @contextlib.contextmanager
    def open(self, workspace: Workspace) -> Iterator["ShardEmbedder"]:
        engine = load_engine(workspace, self.settings)
        missing = list_missing(open_assembly(workspace.store, self.job))
        planned = f"{format_size(sum(self.sizes))} of text in {pluralize(len(self.sizes), 'shard')}"
        log.info(f"{planned}, {len(missing):,} still to do.")
        worker = f"Worker {workspace.role.rank} of {workspace.role.count}"
        model = f"{self.settings.model.name} on {engine.device}"
        log.info("%s runs %s: %s backend, %s.", worker, model, engine.backend, engine.precision)
        preparers = self._count_preparers(workspace, engine, len(missing))
        with start_preparers(engine.make_preparer(self.shards.selection), preparers) as preparer:
            yield ShardEmbedder(self, workspace, engine, preparer, preparers, sum(self.sizes[at] for at in missing))

    def _count_preparers(self, workspace: Workspace, engine: Engine, shards: int) -> int:
        """Count the processes that tokenize. They get the cores that the model and the writers leave."""
        if self.settings.worker.preparers is not None:
            return self.settings.worker.preparers
        wanted = min((workspace.count_cores() - 1) // 2, shards // 2, _MOST_PREPARERS)
        has_spare_cores = engine.device.type != "cpu" or (engine.source.splitter.holds_lock and not engine.encoder)
        return wanted if has_spare_cores and wanted > 1 else 0


class ShardEmbedder:
    """Reads, embeds and writes shards in one process. It is a `ShardMaker`."""

    def __init__(
        self, tasks: EmbedShards, workspace: Workspace, engine: Engine, preparer: Preparer, preparers: int, size: int
    ) -> None:
        """`size` is that of the text which is still to do."""
        self._tasks = tasks
        self._workspace = workspace
        self._engine = engine
        self._preparer = preparer
        self._assembly = open_assembly(workspace.store, tasks.job)
        self._size_to_announce = size
        self._round = threading.local()
        # Where the model is not what takes the cores, preparing and writing get threads of their own.
        takes_the_cores = engine.device.type == "cpu" and (engine.encoder or threads_are_fixed())
        self._threads = 1 if takes_the_cores else min(workspace.count_cores(), _MOST_WRITERS)
        self.depth = preparers or max(min(self._threads, 4, _TEXT_AHEAD // max(tasks.sizes, default=1)), 1)

    def read(self, number: int) -> Any:
        return self._tasks.shards.read(number)

    def prepare(self, read: Any) -> Prepared:
        return self._tasks.shards.prepare(self._preparer, read)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        waiting = _WAITING_BYTES.get(self._engine.device.type, _WAITING_BYTES["other"])
        self._round.writers = Writers(self._threads, waiting, self._workspace.report_progress)
        self._round.last_shard_end = time.monotonic()
        with contextlib.closing(self._round.writers):
            yield
            self._round.writers.drain()

    def make(self, number: int, prepared: Prepared, on_done: Callable[[], None]) -> None:
        size = self._tasks.sizes[number]
        if self._size_to_announce and len(prepared.rows):
            self._announce_size(prepared, self._size_to_announce / size)
            self._size_to_announce = 0
        if self._engine.device.type == "cpu":
            set_threads(self._workspace, self._tasks.settings.worker)
        tally = self._count(prepared)
        reported = 0.0

        def advance(share: float) -> None:
            nonlocal reported
            self._workspace.report_progress((share - reported) * size, (share - reported) * prepared.count_words())
            reported = share
            self._round.writers.check()

        def embed() -> Iterator[VectorChunk]:
            nonlocal tally
            dtype = self._tasks.output.dtype
            yield from self._engine.embed(prepared, dtype, self._tasks.projection, advance=advance, pinned=True)
            advance(1.0)
            now = time.monotonic()
            tally = replace(tally, seconds=round(now - self._round.last_shard_end, 4))
            self._round.last_shard_end = now

        self._round.writers.feed(partial(self._write, number, prepared, lambda: tally, on_done), embed())

    def list_follow_ups(self, number: int) -> Iterator[Task]:
        return self._assembly.list_follow_ups(number, self._tasks.output)

    def _count(self, prepared: Prepared) -> Tally:
        statuses = np.bincount(prepared.layout.status, minlength=len(STATUSES)).tolist()
        targets = self._preparer.selection.targets
        entries = {}
        if targets and prepared.rows.entry is not None:
            numbers, counts = np.unique(prepared.rows.entry, return_counts=True)
            entries = {targets.entries[at]: count for at, count in zip(numbers.tolist(), counts.tolist(), strict=True)}
        return Tally(
            status_counts=dict(zip(STATUSES, statuses, strict=True)),
            entry_counts=entries,
            backend=self._engine.backend,
            precision=self._engine.precision,
            device=self._engine.device.type,
            words=prepared.count_words(),
        )

    def _write(
        self,
        number: int,
        prepared: Prepared,
        tally: Callable[[], Tally],
        on_done: Callable[[], None],
        chunks: Iterable[VectorChunk],
    ) -> None:
        output = self._tasks.output
        name = self._assembly.name_shard(number)
        precisions = []
        written: list[Tally] = []

        def settle(chunk: VectorChunk) -> VectorChunk:
            settled = chunk.settle()
            precisions.append(settled.precision)
            return settled

        def count_written(table: pa.Table) -> pa.Table:
            if output.rows_a_word != 1 and output.count_rows:
                written.append(output.count_rows(table))
            return table

        def count() -> Tally:
            counted = tally()
            if output.rows_a_word != 1:
                counted = replace(counted, status_counts=Tally.add_up(written).status_counts)
            return replace(counted, precision=join_names(precisions)) if precisions else counted

        try:
            tables = map(count_written, output.make_tables(prepared, map(settle, chunks)))
            self._assembly.folder.write(name, output.schema, tables, count, **self._assembly.write_options)
        except (FileExistsError, Revoked):  # this worker was taken for dead
            log.info("%s was taken over by another worker.", name)
        finally:
            on_done()

    def _announce_size(self, first: Prepared, times: float) -> None:
        """Log what is left to do, which has `times` the text of this worker's first shard."""
        output = self._tasks.output
        store = self._workspace.store
        expected = scale_up(first, output, times)
        log.info("Expect %s.", expected.describe(output))
        if not store.local:
            return
        free = shutil.disk_usage(store.root).free
        if free < expected.bytes:
            can_halve = output.dtype == "float32" and not output.grouping
            advice = ", or use output.dtype=float16" if can_halve else ""
            log.warning("The disk has only %s free. Make room%s.", format_size(free), advice)
