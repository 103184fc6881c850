"""Making shards with a model: threads prepare the text ahead of it, and others write the files behind it."""

import contextlib
import logging
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...engine import Engine, VectorChunk
from ...pieces.layout import STATUSES
from ...pieces.preparer import Prepared, Preparer
from ...projection import Projection
from ...runtime.cores import count_cores, threads_are_fixed
from ...runtime.logs import pluralize
from ...runtime.progress import Progress, format_size
from ...runtime.threads import Writers
from ...settings.schema import WorkerSettings
from ...storage.store import Revoked
from ...table.records import Tally, join_names
from ..launch.claims import Claims
from ..protocol.folder import JobFolder
from ..table_job import ShardOutput, Shards

log = logging.getLogger(__name__)

_MOST_WRITERS = 6
# Bytes of vectors that may wait for a writer. Several writers are busy at once only if whole shards can wait.
_WAITING_BYTES = {"cuda": 2 << 30, "other": 64 << 20}


def count_own_cores(claims: Claims) -> int:
    return max(count_cores() // claims.heartbeats.count_on_these_cores(), 1)


def share_cores(worker: WorkerSettings, claims: Claims) -> None:
    """Give the model this worker's share of the cores, unless the user has fixed its threads."""
    threads = worker.threads or (None if threads_are_fixed() else count_own_cores(claims))
    if threads and threads != torch.get_num_threads():
        torch.set_num_threads(threads)
        log.info("The model now has %s.", pluralize(threads, "CPU thread"))


def count_preparers(worker: WorkerSettings, engine: Engine, claims: Claims, shards: int) -> int:
    """Count the processes that tokenize. Beside a GPU they get the cores that the model and the writers leave."""
    if worker.preparers is not None:
        return worker.preparers
    wanted = min((count_own_cores(claims) - 1) // 2, shards // 2, 12)
    return wanted if engine.device.type != "cpu" and wanted > 1 else 0


class ShardEmbedder:
    """The `ShardMaker` of a job with a model."""

    def __init__(
        self,
        engine: Engine,
        preparer: Preparer,
        preparers: int,
        shards: Shards,
        output: ShardOutput,
        projection: Projection | None,
        folder: JobFolder,
        claims: Claims,
        worker: WorkerSettings,
    ) -> None:
        self._engine, self._preparer, self._shards, self._output = engine, preparer, shards, output
        self._projection, self._folder, self._claims, self._worker = projection, folder, claims, worker
        self.sizes, self.seeks, self.read = shards.sizes, shards.seeks, shards.read
        # Where the model is not what takes the cores, preparing and writing get threads of their own.
        is_busy = engine.device.type == "cpu" and (engine.encoder or threads_are_fixed())
        self._threads = 1 if is_busy else min(count_own_cores(claims), _MOST_WRITERS)
        self.depth = preparers or min(self._threads, 4)
        self._unannounced = sum(self.sizes[number] for number in folder.list_missing())
        self.shards = self.words = 0

    def prepare(self, read: Any) -> Prepared:
        return self._shards.prepare(self._preparer, read)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        waiting = _WAITING_BYTES.get(self._engine.device.type, _WAITING_BYTES["other"])
        with contextlib.closing(Writers(self._threads, waiting, self._claims.heartbeat)) as self._writers:
            self._clock = time.monotonic()
            yield
            self._writers.drain()

    def make(self, number: int, prepared: Prepared, progress: Progress, release: Callable[[], None]) -> None:
        engine, size, words = self._engine, self.sizes[number], len(prepared.rows)
        if self._unannounced and words:
            self._announce_size(prepared, self._unannounced / size)
            self._unannounced = 0
        if engine.device.type == "cpu":
            share_cores(self._worker, self._claims)
        tally, shown = self._count(prepared), 0.0

        def advance(share: float) -> None:
            nonlocal shown
            progress.words += (share - shown) * words
            progress.advance((share - shown) * size)
            shown = share
            self._writers.check()

        def embed() -> Iterator[VectorChunk]:
            nonlocal tally
            for chunk in engine.embed(prepared, self._output.dtype, self._projection, advance=advance, pinned=True):
                tally = replace(tally, precision=join_names([tally.precision, chunk.precision]))
                yield chunk
            advance(1.0)
            before, self._clock = self._clock, time.monotonic()
            tally = replace(tally, seconds=round(self._clock - before, 4))

        self._writers.feed(lambda chunks: self._write(number, prepared, chunks, lambda: tally, release), embed())
        self.shards += 1
        self.words += words

    def _count(self, prepared: Prepared) -> Tally:
        statuses = np.bincount(prepared.layout.status, minlength=len(STATUSES)).tolist()
        entries, targets = {}, self._preparer.selection.targets
        if targets and prepared.rows.entry is not None:
            numbers, counts = np.unique(prepared.rows.entry, return_counts=True)
            entries = {targets.entries[at]: count for at, count in zip(numbers.tolist(), counts.tolist(), strict=True)}
        made = {
            "backend": self._engine.backend,
            "precision": self._engine.precision,
            "device": self._engine.device.type,
        }
        return Tally.from_json(
            {"status_counts": dict(zip(STATUSES, statuses, strict=True)), "entry_counts": entries, **made}
        )

    def _write(
        self,
        number: int,
        prepared: Prepared,
        chunks: Iterable[VectorChunk],
        tally: Callable[[], Tally],
        release: Callable[[], None],
    ) -> None:
        folder, output = self._folder, self._output
        try:
            options = output.merger.write_options if output.merger else {}
            folder.write(folder.name(number), output.schema, output.make_tables(prepared, chunks), tally, **options)
            if output.merger:
                output.merger.fold_above(folder, self._claims, number)
        except (FileExistsError, Revoked):  # this worker was taken for dead
            log.info("%s was taken over by another worker.", folder.name(number))
        finally:
            release()

    def _announce_size(self, first: Prepared, times: float) -> None:
        """Log what is left to do, which has `times` the text of this worker's first shard."""
        expected, store = self._output.estimate_bytes(first, times), self._folder.store
        log.info("Expect %s.", describe_size(len(first.rows) * times, expected, bool(self._output.merger)))
        if store.local and (free := shutil.disk_usage(store.root).free) < expected:
            can_halve = self._output.dtype == "float32" and not self._output.merger
            advice = ", or use output.dtype=float16" if can_halve else ""
            log.warning("The disk has only %s free. Make room%s.", format_size(free), advice)


def describe_size(rows: float, size: float, merged: bool) -> str:
    rounded = f"{float(f'{rows:.2g}'):,.0f}"
    if merged:
        return f"about {format_size(size)} of working files for {rounded} words, and a smaller table"
    return f"about {rounded} rows and {format_size(size)} in the shards still to do"
