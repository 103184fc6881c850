"""The executor of a Ray driver. The driver records the job and publishes the table, and actors run the tasks."""

import contextlib
import logging
import posixpath
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from ....errors import WordtableError
from ....runtime.cores import count_cores
from ....runtime.progress import Progress
from ....runtime.roles import Role
from ....settings.schema import Settings, reads_key
from ....storage.store import Revoked, Store
from ...protocol.heartbeats import Heartbeats
from ...protocol.sums_folder import open_folder
from ...protocol.tasks import Computation, Executor, ShardTasks, Task, Value, Workspace
from .actor import Computations, Shards
from .cluster import choose_reservation, connect
from .environment import WorkerEnvironment
from .pool import Pool

log = logging.getLogger(__name__)


class RayExecutor(Executor):
    """Connects to the cluster only once there is a task for it."""

    def __init__(self, settings: Settings, store: Store, heartbeats: Heartbeats) -> None:
        workspace = Workspace(store, heartbeats.store, Role(), self._beat, count_cores, needs_weights=False)
        super().__init__(workspace, heartbeats)
        self._settings = settings
        self._opened = contextlib.ExitStack()
        self._logged: set[str] = set()

    def compute(self, computation: Computation[Value]) -> Value:
        name = "the task to load the model or read the corpus"
        values: list[Value] = self._run(Computations([computation]), [0], lambda _: name, 1, None)
        return values[0]

    def run(self, tasks: Sequence[Task], doing: str, title: str | None = None) -> None:
        missing = self._list_missing(tasks)
        if self.workspace.cache is not self.store:  # the table is read-only, so results stay in this process
            for task in missing:
                task.run(self.workspace)
        elif missing:
            batch = Computations([task.run for task in missing])
            progress = Progress(title, None, True) if title else None
            self._run(batch, range(len(missing)), lambda _: f"the task to {doing}", 2, progress)

    def make_shards(self, tasks: ShardTasks) -> None:
        folder = open_folder(self.store, tasks.job)
        missing = folder.list_missing()
        progress = Progress("Embedding", sum(tasks.sizes[number] for number in missing), True)
        began = time.monotonic()

        def name(number: int) -> str:
            return f"the shard {posixpath.basename(folder.name_shard(number))}"

        try:
            self._shards += sum(self._run(Shards(tasks), missing, name, self._pool.depth, progress))
        finally:
            self._seconds += time.monotonic() - began
            self._words += progress.words
        if folder.list_missing():
            folder.guard()
            raise Revoked("finished shards keep disappearing")

    def _describe_workers(self) -> str:
        return " on Ray"

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def _pool(self) -> Pool:
        settings = self._settings
        assert settings.ray.address
        self._opened.enter_context(connect(settings.ray.address))
        runs_model = reads_key(settings.stage, "model.name") and not (settings.table.path or settings.worker.plan_only)
        reservation = choose_reservation(settings.ray, runs_model and settings.model.device != "cpu")
        if runs_model and not reservation.gpus and (settings.model.device or "").startswith("cuda"):
            raise WordtableError(
                f"model.device={settings.model.device} needs a GPU, and the workers on Ray reserve none.\n"
                "Set ray.gpus=1 on a cluster that has GPUs, or leave model.device out."
            )
        log.info("Each worker on Ray reserves %g CPU and %g GPU.", reservation.cpus, reservation.gpus)
        self.heartbeats.beat_and_wait()  # nodes look for this heartbeat to check that they see the same folder
        pool = Pool(WorkerEnvironment.of(settings, self.heartbeats.name), reservation, settings.ray.workers, self._beat)
        return self._opened.enter_context(contextlib.closing(pool))

    def _run(
        self,
        batch: Computations | Shards,
        numbers: Sequence[int],
        name: Callable[[int], str],
        depth: int,
        progress: Progress | None,
    ) -> list[Any]:
        """Run a work batch and return its results. Log each distinct worker message once, and raise the first error."""
        values = []
        with contextlib.ExitStack() as stack:
            if progress:
                stack.callback(progress.close)
            for reply in stack.enter_context(contextlib.closing(self._pool.run(batch, numbers, name, depth))):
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
        self.heartbeats.beat()
