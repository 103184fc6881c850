"""One worker: its own share of the shards, then whatever is left, until the table is finished."""

import logging
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import psutil
import torch

from ..engine import Engine, Prepared
from ..errors import WordtableError
from ..messages import counted
from ..pieces.layout import STATUSES
from ..pooling.vectors import Part
from ..table.manifest import joined
from ..table.shards import write_shard
from . import signals
from .folder import Folder
from .launch import Role
from .peers import Peers
from .progress import Progress, size_text
from .recipe import Recipe
from .threads import Writers, ahead

log = logging.getLogger(__name__)

# A worker lists the shards anew after finding this part of its round, and at least so many, done by others.
# Each listing then leaves a shorter round, so their number grows only with the logarithm of the shards.
_STALE_PART, _STALE_LEAST = 8, 50


class Worker:
    def __init__(self, recipe: Recipe, engine: Engine, folder: Folder, peers: Peers, role: Role) -> None:
        self._feed, self._output, self._threads = recipe.feed, recipe.output(engine), recipe.settings.worker.threads
        self._engine, self._folder, self._peers, self._role = engine, folder, peers, role
        self._cores = _cores()
        # Where the model is not what takes the cores, preparing and writing get threads of their own.
        runner = engine.runner
        self._depth = 4 if runner.device.type != "cpu" else min(self._cores or 1, 4) if runner.static else 1
        self._stale = False
        self.shards = self.words = 0

    def run(self) -> None:
        folder, peers = self._folder, self._peers
        with closing(Writers(self._depth, 2 * self._depth, peers.beat)) as self._writers:
            missing, share = folder.missing(), self._role.share(folder.total)
            self._unsized = sum(self._feed.sizes[number] for number in missing)
            self._round("Embedding", [number for number in missing if number in share])
            while not folder.is_finished():
                folder.still_ours()
                if missing := folder.missing():
                    self._take_over(missing)
                else:
                    with peers.turn("finish", "write the manifest", folder.is_finished) as ours:
                        if ours:
                            folder.finish(self._output, peers)

    def _take_over(self, missing: list[int]) -> None:
        # Workers start at different points of what is left. A stream is read from its start in any case.
        start = len(missing) * self._role.rank // self._role.count if self._feed.seeks else 0
        before = self.shards
        self._round("Taking over", missing[start:] + missing[:start])
        if self.shards == before and not self._stale:  # all are in other hands: watch, in case one of those dies
            for number in missing:
                self._peers.wait(lambda: not self._peers.is_taken(str(number)))  # noqa: B023
                if not self._folder.is_done(number):
                    break

    def _round(self, doing: str, numbers: list[int]) -> None:
        sizes, self._stale = self._feed.sizes, False
        total = sum(sizes[number] for number in numbers)
        with closing(Progress(doing, total, self._role.local_rank == 0)) as progress:
            read = ((number, self._feed.read(number)) for number in self._free(numbers, progress))
            self._clock = time.monotonic()
            with closing(ahead(read, lambda item: (item[0], self._feed.prepare(item[1])), self._depth)) as ready:
                for number, prepared in ready:
                    signals.check()
                    # Claimed only now, so that reading ahead keeps no shard from an idle worker.
                    if self._peers.take(str(number)) and not self._folder.is_done(number):
                        self._embed(number, prepared, progress)
                    else:
                        self._peers.release(str(number))
                        progress.skip(sizes[number])
            self._writers.drain()

    def _free(self, numbers: list[int], progress: Progress) -> Iterator[int]:
        found_done = 0
        for number in numbers:
            done = self._folder.is_done(number)
            found_done += done
            if self._feed.seeks and found_done > max(len(numbers) // _STALE_PART, _STALE_LEAST):
                self._stale = True
                return
            if done or self._peers.is_taken(str(number)):
                progress.skip(self._feed.sizes[number])
            else:
                yield number

    def _embed(self, number: int, prepared: Prepared, progress: Progress) -> None:
        size, words, runner = self._feed.sizes[number], len(prepared.layout.status), self._engine.runner
        if self._unsized:
            self._announce_size(prepared, self._unsized / size)
            self._unsized = 0
        self._share_cores()
        counts = np.bincount(prepared.layout.status, minlength=len(STATUSES)).tolist()
        facts: dict[str, Any] = {
            "status_counts": dict(zip(STATUSES, counts, strict=True)),
            "backend": runner.backend,
            "precision": runner.precision,
            "device": runner.device.type,
        }
        shown = 0.0

        def advance(share: float) -> None:
            nonlocal shown
            progress.words += (share - shown) * words
            progress.advance((share - shown) * size)
            shown = share
            self._writers.check()

        def parts() -> Iterator[Part]:
            for part in self._engine.embed(prepared, self._output.dtype, advance):
                facts["precision"] = joined([facts["precision"], part.precision])
                yield part
            advance(1.0)
            facts["seconds"], self._clock = round(time.monotonic() - self._clock, 4), time.monotonic()

        self._writers.feed(lambda done: self._write(number, prepared, done, facts), parts())
        self.shards += 1
        self.words += words

    def _write(self, number: int, prepared: Prepared, parts: Iterable[Part], facts: dict[str, Any]) -> None:
        folder, name = self._folder, self._folder.name(number)
        try:
            tables = self._output.tables(prepared, parts)
            write_shard(folder.store, name, self._output.schema, tables, lambda: facts | folder.still_ours())
        except (FileExistsError, WordtableError) as error:
            # A worker that was taken for dead finds its shard done, or its unfinished file removed.
            if not isinstance(error.__cause__, FileNotFoundError) and not folder.is_done(number):
                raise
            log.info("%s was taken over by another worker.", name)
        finally:
            self._peers.release(str(number))

    def _announce_size(self, first: Prepared, times: float) -> None:
        """What is left to do has `times` the text of this worker's first shard."""
        kind, store = self._output.schema.field("embedding").type, self._folder.store
        row_bytes = kind.list_size * kind.value_type.byte_width + 12
        if self._output.merge:  # a sum for each distinct word of each shard, and a copy while they are merged
            expected = 2 * len(set(first.rows.words)) * times * row_bytes
            log.info("Expect about %s of working files. The table will be smaller.", size_text(expected))
        else:
            rows = float(f"{len(first.layout.status) * times:.2g}")
            expected = rows * row_bytes
            log.info("Expect about %s rows and %s in the shards still to do.", f"{rows:,.0f}", size_text(expected))
        if store.local and (free := shutil.disk_usage(store.root).free) < expected:
            halve = ", or use output.dtype=float16" * (self._output.dtype == "float32" and not self._output.merge)
            log.warning("The disk has only %s free. Make room%s.", size_text(free), halve)

    def _share_cores(self) -> None:
        if self._engine.runner.device.type != "cpu":
            return
        threads = self._threads or (self._cores and max(self._cores // self._peers.on_these_cores(), 1))
        if threads and threads != torch.get_num_threads():
            torch.set_num_threads(threads)
            log.info("The model now has %s.", counted(threads, "CPU thread"))


def _cores() -> int | None:
    """The cores to share with other workers, or None where the user has set the threads. torchrun sets them to 1."""
    chosen = os.environ.get("OMP_NUM_THREADS")
    if chosen and not (chosen == "1" and "TORCHELASTIC_RUN_ID" in os.environ):
        return None
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
