"""The executor without Ray. All workers ask for the same tasks, and divide them through claims."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from functools import partial

from ...runtime import signals
from ...runtime.cores import count_cores
from ...runtime.progress import Progress
from ...runtime.roles import find_role
from ...settings.schema import Settings
from ...storage.cache import hash_key
from ...storage.store import Store
from ..protocol.heartbeats import Heartbeats
from ..protocol.sums_folder import open_folder
from ..protocol.tasks import Computation, Executor, ShardTasks, Task, Value, Workspace
from .claims import Claims, should_relist
from .processes import count_processes, start_workers
from .worker import Worker


class FolderExecutor(Executor):
    """Runs its share of the tasks in this process."""

    def __init__(self, settings: Settings, store: Store, heartbeats: Heartbeats) -> None:
        role = find_role(settings.worker)
        workspace = Workspace(store, heartbeats.store, role, self._report_progress, self._count_cores)
        workspace.allow_steps_of = heartbeats.allow_steps_of
        super().__init__(workspace, heartbeats)
        self._settings = settings
        self._claims = Claims(heartbeats)
        self._children: contextlib.ExitStack | None = None
        self._progress: Progress | None = None

    def compute(self, computation: Computation[Value]) -> Value:
        return computation(self.workspace)

    def run(self, tasks: Sequence[Task], doing: str, title: str | None = None) -> None:
        missing = self._list_missing(tasks)
        if title and len(missing) > 1:
            self._start_children(None, uses_model=True)
        with self._show_progress(title, None) if title and missing else contextlib.nullcontext():
            while missing:
                if not self._run_round(missing):
                    self.heartbeats.wait(partial(self._is_done_or_free, missing[0]), doing)
                missing = self._list_missing(missing)

    def make_shards(self, tasks: ShardTasks) -> None:
        folder = open_folder(self.store, tasks.job)
        self._start_children(len(folder.list_missing()), uses_model=tasks.uses_model)
        with tasks.open(self.workspace) as maker:
            role = self.workspace.role
            worker = Worker(tasks, maker, folder, self._claims, role, self._show_progress, self._try_task)
            began = time.monotonic()
            try:
                worker.run()
            finally:
                self._shards += worker.made
                self._seconds += time.monotonic() - began

    def _describe_workers(self) -> str:
        role = self.workspace.role
        return "" if role.count == 1 else f" by worker {role.rank} of {role.count}"

    def close(self) -> None:
        self._claims.release_all()
        self.workspace.loaded.clear()
        if self._children:
            self._children.close()

    def _run_round(self, tasks: Sequence[Task]) -> bool:
        """Try each task, starting at an offset given by this worker's rank. Return whether any is now done."""
        role = self.workspace.role
        start = len(tasks) * role.rank // role.count
        found_done = 0
        has_run_some = False
        for task in [*tasks[start:], *tasks[:start]]:
            signals.check()
            if self._is_done(task):
                found_done += 1
                if should_relist(found_done, len(tasks)):
                    break
            elif self._try_task(task):
                has_run_some = True
        return has_run_some or found_done > 0

    def _try_task(self, task: Task) -> bool:
        """Run a task and return True, unless another worker has claimed it."""
        claim = hash_key(task.output)
        if not self._claims.take(claim):
            return False
        try:
            task.run(self.workspace)
            return True
        finally:
            self._claims.release(claim)

    def _is_done(self, task: Task) -> bool:
        return self.workspace.cache.exists(task.output)

    def _is_done_or_free(self, task: Task) -> bool:
        return self._is_done(task) or not self._claims.is_taken(hash_key(task.output))

    def _start_children(self, tasks: int | None, *, uses_model: bool) -> None:
        """Start this command's other worker processes, unless they are running. Start no more than there are tasks."""
        if self._children:
            return
        processes = count_processes(self._settings, self.workspace.role, uses_model=uses_model)
        processes = processes if tasks is None else min(processes, tasks)
        if processes > 1:
            self._children = contextlib.ExitStack()
            started = start_workers(self._settings, self.workspace.role, processes)
            self.workspace.role = self._children.enter_context(started)

    @contextlib.contextmanager
    def _show_progress(self, title: str, total: int | None) -> Iterator[Progress]:
        progress = self._progress = Progress(title, total, self.workspace.role.local_rank == 0)
        try:
            yield progress
        finally:
            self._progress = None
            progress.close()

    def _report_progress(self, size: float = 0, words: float = 0) -> None:
        self.heartbeats.beat()
        self._words += words
        if self._progress and size:
            self._progress.words += words
            self._progress.advance(size)

    def _count_cores(self) -> int:
        return max(count_cores() // self.heartbeats.count_on_these_cores(), 1)
