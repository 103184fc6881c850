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
from ...table.records import JobRecord, Tally, join_names
from ..protocol.sums_folder import open_folder
from ..protocol.tasks import ShardMaker, Workspace
from .estimates import scale_up
from .models import load_engine, set_threads
from .preparers import start_preparers
from .reuse import RowCopier
from .shards import RowBuilder, Shards

log = logging.getLogger(__name__)

_MOST_PREPARERS = 12
_MOST_WRITERS = 6
_TEXT_AHEAD = 5_000_000  # the most bytes of text in preparation at once. Each takes up to 100 bytes of memory
# Bytes of vectors that may wait for a writer. Several writers are busy at once only if whole shards can wait.
_WAITING_BYTES = {"cuda": 2 << 30, "other": 64 << 20}


def embed_sample(
    settings: Settings, shards: Shards, rows: int, workspace: Workspace
) -> Iterator[dict[str, np.ndarray]]:
    """Embed a seeded sample of about `rows` rows, to fit a projection on. Yield its vectors by column."""
    engine = load_engine(workspace, settings)
    for prepared in shards.draw(engine.make_preparer(shards.selection), rows):
        workspace.report_progress()
        for chunk in engine.embed(prepared, advance=lambda _: workspace.report_progress()):
            arrays = chunk.arrays()
            yield {name: arrays[name] for readout in engine.readouts for name in readout.vector_names}


@dataclass(frozen=True)
class EmbedShards:
    """Everything that a worker needs to make a job's shards with a model."""

    job: JobRecord
    settings: Settings
    shards: Shards
    builder: RowBuilder
    projection: Projection | None

    @contextlib.contextmanager
    def open(self, workspace: Workspace) -> Iterator["ShardEmbedder"]:
        engine = load_engine(workspace, self.settings)
        missing = open_folder(workspace.store, self.job).list_missing()
        sizes = self.shards.sizes
        planned = f"{format_size(sum(sizes))} of text in {pluralize(len(sizes), 'shard')}"
        log.info(f"{planned}, {len(missing):,} still to do.")
        worker = f"Worker {workspace.role.rank} of {workspace.role.count}"
        model = f"{self.settings.model.name} on {engine.device}"
        log.info("%s runs %s: %s backend, %s.", worker, model, engine.backend, engine.precision)
        preparers = self._count_preparers(workspace, engine, len(missing))
        with start_preparers(engine.make_preparer(self.shards.selection), preparers) as preparer:
            yield ShardEmbedder(self, workspace, engine, preparer, preparers, sum(sizes[at] for at in missing))

    def _count_preparers(self, workspace: Workspace, engine: Engine, shards: int) -> int:
        """Choose the number of tokenizing processes, from the cores that the model and the writers do not need."""
        if self.settings.worker.preparers is not None:
            return self.settings.worker.preparers
        wanted = min((workspace.count_cores() - 1) // 2, shards // 2, _MOST_PREPARERS)
        has_spare_cores = engine.device.type != "cpu" or (engine.source.splitter.holds_lock and not engine.encoder)
        return wanted if has_spare_cores and wanted > 1 else 0


class ShardEmbedder(ShardMaker):
    """Reads, embeds and writes shards in one process."""

    def __init__(
        self, tasks: EmbedShards, workspace: Workspace, engine: Engine, preparer: Preparer, preparers: int, size: int
    ) -> None:
        """`size` is the bytes of text in the shards that are still missing."""
        self._tasks = tasks
        self._workspace = workspace
        self._engine = engine
        self._preparer = preparer
        self._folder = open_folder(workspace.store, tasks.job)
        kept = tasks.shards.kept[: len(tasks.settings.corpus.keep_columns)]
        self._copier = RowCopier(workspace, tasks.job, tasks.builder.schema, kept, tasks.shards.list_origins())
        self._size_to_announce = size
        self._round = threading.local()
        # If the model does not occupy the CPU cores, preparing and writing get several threads.
        takes_the_cores = engine.device.type == "cpu" and (engine.encoder or threads_are_fixed())
        self._threads = 1 if takes_the_cores else min(workspace.count_cores(), _MOST_WRITERS)
        self.depth = preparers or max(min(self._threads, 4, _TEXT_AHEAD // max(tasks.shards.sizes, default=1)), 1)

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
        size = self._tasks.shards.sizes[number]
        if self._size_to_announce and len(prepared.rows) and not prepared.reused:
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
            dtype = self._tasks.builder.dtype
            yield from self._engine.embed(prepared, dtype, self._tasks.projection, advance=advance, pinned=True)
            advance(1.0)
            now = time.monotonic()
            tally = replace(tally, seconds=round(now - self._round.last_shard_end, 4))
            self._round.last_shard_end = now

        self._round.writers.feed(partial(self._write, number, prepared, lambda: tally, on_done), embed())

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
        builder = self._tasks.builder
        precisions = []
        # The rows are counted as they are written, if they are not just those of the prepared words.
        count_rows = builder.count_rows if builder.rows_a_word != 1 or prepared.reused else None
        written = [count_rows(builder.schema.empty_table())] if count_rows else []

        def settle(chunk: VectorChunk) -> VectorChunk:
            settled = chunk.settle()
            precisions.append(settled.precision)
            return settled

        def count_written(table: pa.Table) -> pa.Table:
            if count_rows:
                written.append(count_rows(table))
            return table

        def count() -> Tally:
            counted = replace(tally(), precision=join_names(precisions)) if precisions else tally()
            if prepared.reused:
                base = self._copier.base
                counted = Tally.add_up(
                    [counted, Tally(backend=base.backend, precision=base.precision, device=base.device)]
                )
            if count_rows:
                total = Tally.add_up(written)
                counted = replace(counted, status_counts=total.status_counts, entry_counts=total.entry_counts)
            return counted

        try:
            tables = builder.make_tables(prepared, map(settle, chunks))
            tables = self._copier.merge(tables, prepared.reused) if prepared.reused else tables
            self._folder.write_planned(number, builder.schema, map(count_written, tables), count)
        finally:
            on_done()

    def _announce_size(self, first: Prepared, times: float) -> None:
        """Log the expected size of `times` shards like `first`, and warn if the disk is too small for them."""
        builder = self._tasks.builder
        store = self._workspace.store
        expected = scale_up(first, builder, times)
        log.info("Expect %s.", expected.describe(builder))
        if not store.local:
            return
        free = shutil.disk_usage(store.root).free
        if free < expected.bytes:
            can_halve = builder.dtype == "float32" and not builder.grouping
            advice = ", or use output.dtype=float16" if can_halve else ""
            log.warning("The disk has only %s free. Make room%s.", format_size(free), advice)
