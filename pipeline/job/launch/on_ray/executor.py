"""The executor of a driver, which records the job and publishes the table, and has Ray's workers do all else."""

import contextlib
import logging
import posixpath
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ....runtime.cores import count_cores
from ....runtime.logs import pluralize
from ....runtime.progress import Progress
from ....runtime.roles import Role
from ....settings.schema import Settings, reads_key
from ....storage.store import Revoked, Store
from ...finish.assembly import list_missing
from ...finish.finisher import open_assembly
from ...protocol.heartbeats import Heartbeats
from ...protocol.tasks import Computation, ShardTasks, Task, Value, Workspace, list_missing_tasks
from ..claims import CLAIMS
from .actor import Batch, Shards, Tasks
from .briefing import Briefing
from .cluster import choose_reservation, connect
from .pool import Pool

log = logging.getLogger(__name__)


class RayExecutor:
    """An `Executor` that connects to the cluster only once there is a task for it."""

    def __init__(self, settings: Settings, store: Store, heartbeats: Heartbeats) -> None:
        self.workspace = Workspace(store, heartbeats.store, Role(), self._beat, count_cores, needs_weights=False)
        self._settings = settings
        self._heartbeats = heartbeats
        self._opened = contextlib.ExitStack()
        self._logged: set[str] = set()
        self._shards = 0
        self._words = 0.0
        self._seconds = 0.0

    def compute(self, computation: Computation[Value]) -> Value:
        values: list[Value] = self._run(Tasks([computation], "load the model or read the corpus"), [0], 1, None)
        return values[0]

    def run(self, tasks: Sequence[Task], doing: str, title: str | None = None) -> None:
        missing = list_missing_tasks(self.workspace.cache, tasks)
        if self.workspace.cache is not self.workspace.store:  # a read-only table, whose findings stay in this process
            for task in missing:
                task.run(self.workspace)
        elif missing:
            self._run(Tasks(missing, doing), range(len(missing)), 2, Progress(title, None, True) if title else None)

    def make_shards(self, tasks: ShardTasks) -> None:
        assembly = open_assembly(self.workspace.store, tasks.job)
        missing = list_missing(assembly)
        names = [posixpath.basename(assembly.name_shard(number)) for number in range(tasks.job.planned_shards)]
        progress = Progress("Embedding", sum(tasks.sizes[number] for number in missing), True)
        began = time.monotonic()
        try:
            self._shards += sum(self._run(Shards(tasks, names), missing, self._pool.depth, progress))
        finally:
            self._seconds += time.monotonic() - began
            self._words += progress.words
        if list_missing(assembly):
            assembly.folder.guard()
            raise Revoked("finished shards keep disappearing")

    def describe_speed(self) -> str | None:
        if not self._shards:
            return None
        done = f"{pluralize(self._shards, 'shard')} in {self._seconds:.1f} s"
        return f"{self._words / self._seconds:,.0f} words a second on Ray ({done})"

    def tidy(self) -> None:
        """Remove the claims of workers that began the job under another launcher."""
        self.workspace.cache.clear(CLAIMS)

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def _pool(self) -> Pool:
        settings = self._settings
        assert settings.ray.address
        self._opened.enter_context(connect(settings.ray.address))
        runs_model = reads_key(settings.stage, "model.name") and not (settings.table.path or settings.worker.plan_only)
        reservation = choose_reservation(settings.ray, runs_model and settings.model.device != "cpu")
        log.info("Each worker on Ray reserves %g CPU and %g GPU.", reservation.cpus, reservation.gpus)
        self._heartbeats.beat_and_wait()  # by which the nodes know the folder
        pool = Pool(Briefing.of(settings, self._heartbeats.name), reservation, settings.ray.workers, self._beat)
        return self._opened.enter_context(contextlib.closing(pool))

    def _run(self, batch: Batch, numbers: Sequence[int], depth: int, progress: Progress | None) -> list[Any]:
        """Run a batch, and return its values. Log each of the workers' messages once, and raise their first error."""
        values = []
        with contextlib.ExitStack() as stack:
            if progress:
                stack.callback(progress.close)
            for reply in stack.enter_context(contextlib.closing(self._pool.run(batch, numbers, depth))):
                for level, message in reply.logged:
                    if message not in self._logged:
                        self._logged.add(message)
                        log.log(level, "%s", message)
                if reply.error:
                    raise reply.error
                if progress:
                    progress.words += reply.words
                    progress.advance(reply.size)
                values.append(reply.value)
        return values

    def _beat(self, size: float = 0, words: float = 0) -> None:
        self._heartbeats.beat()
