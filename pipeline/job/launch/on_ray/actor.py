"""A worker on Ray. It runs what the driver sends, and writes straight to the storage.

Each call has a thread of its own, so one shard is prepared and another is written while the model is at a third.
"""

import contextlib
import logging
import logging.handlers
import pickle
import threading
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Protocol

from ....errors import WordtableError
from ....runtime import logs
from ....runtime.cores import limit_spinning
from ....runtime.roles import Role
from ....settings.secrets import find_secrets
from ....storage.store import Revoked
from ...finish.finisher import open_assembly
from ...protocol.tasks import Computation, ShardTasks, Task, Workspace
from .environment import Briefing


@dataclass
class Reply:
    value: Any = None
    error: Exception | None = None
    size: float = 0  # the progress since the last reply
    words: float = 0
    logged: list[tuple[int, str]] = field(default_factory=list)  # levels and messages


class Batch(Protocol):
    """Numbered pieces of work. It is sent to each worker once."""

    def open(self, workspace: Workspace, stack: contextlib.ExitStack) -> None: ...

    def begin(self, number: int) -> Any:
        """Do the part of a piece that has to be done in the order of the calls."""

    def finish(self, number: int, begun: Any) -> Any: ...

    def name(self, number: int) -> str: ...


class Tasks:
    """A `Batch` of tasks and computations."""

    def __init__(self, tasks: Sequence[Task | Computation[Any]], doing: str) -> None:
        self._tasks = tasks
        self._doing = doing

    def open(self, workspace: Workspace, stack: contextlib.ExitStack) -> None:
        self._workspace = workspace

    def begin(self, number: int) -> Any:
        task: Any = self._tasks[number]
        if hasattr(task, "compute"):
            return task.compute(self._workspace)
        return _run_unless_done(task, self._workspace)

    def finish(self, number: int, begun: Any) -> Any:
        return begun

    def name(self, number: int) -> str:
        return f"the task to {self._doing}"


class Shards:
    """The `Batch` of a job's planned shards. Each gives whether it was made here."""

    def __init__(self, tasks: ShardTasks, names: Sequence[str]) -> None:
        self._tasks = tasks
        self._names = names

    def __getstate__(self) -> dict[str, Any]:
        return {"_tasks": self._tasks}  # only the driver names shards

    def open(self, workspace: Workspace, stack: contextlib.ExitStack) -> None:
        self._workspace = workspace
        self._assembly = open_assembly(workspace.store, self._tasks.job)
        self._maker = stack.enter_context(self._tasks.open(workspace))
        self._device = threading.Lock()

    def begin(self, number: int) -> Any:
        if self._assembly.is_done(number):  # by a worker that was lost before it could say so
            return None
        self._assembly.folder.guard()
        return [self._maker.read(number)]

    def finish(self, number: int, begun: Any) -> bool:
        if not begun:
            return False
        prepared = self._maker.prepare(begun.pop())
        with contextlib.ExitStack() as writing, self._device:  # the device is let go before the file is waited for
            writing.enter_context(self._maker.writing())
            self._maker.make(number, prepared, lambda: None)
        with contextlib.suppress(Revoked):  # another worker has done it, or the driver will see why
            for task in self._maker.list_follow_ups(number):
                _run_unless_done(task, self._workspace)
        return True

    def name(self, number: int) -> str:
        return f"the shard {self._names[number]}"


class Actor:
    def __init__(self, briefing: Briefing, cores: int) -> None:
        limit_spinning()
        self._briefing = briefing
        self._cores = cores
        self._workspace: Workspace | None = None
        self._opened = contextlib.ExitStack()
        self._turn = 0
        self._turn_changed = threading.Condition()
        self._counting = threading.Lock()
        self._size = 0.0
        self._words = 0.0
        self._failure: Exception | None = None  # to open the batch
        self._logged: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logger = logging.getLogger("wordtable")
        logger.handlers = [logging.handlers.QueueHandler(self._logged)]
        logger.setLevel(logging.INFO)
        logger.propagate = False

    def greet(self) -> None:
        """Answer, which shows that Ray has found room for this worker."""

    def work(self, turn: int, batch: Batch | None, number: int) -> Reply:
        """Do one piece of a batch. A batch comes only with its first piece."""
        try:
            with self._take_turn(turn):
                if batch:
                    self._open(batch)
                if self._failure:
                    raise self._failure
                current = self._batch
                begun = current.begin(number)
            return self._add_news(Reply(current.finish(number, begun)))
        except Exception as error:
            return self._add_news(Reply(error=make_portable(error)))

    def _open(self, batch: Batch) -> None:
        self._failure = None
        try:
            self._opened.close()
            if not self._workspace:
                store = self._briefing.enter()
                logs.hide(find_secrets(self._briefing.settings))
                self._workspace = Workspace(store, store, Role(), self._count, lambda: self._cores)
            batch.open(self._workspace, self._opened)
            self._batch = batch
        except Exception as error:
            self._failure = error

    @contextlib.contextmanager
    def _take_turn(self, turn: int) -> Iterator[None]:
        """Keep to the order in which the driver called, since a compressed file can only be read forwards."""
        with self._turn_changed:
            self._turn_changed.wait_for(lambda: self._turn == turn)
            try:
                yield
            finally:
                self._turn += 1
                self._turn_changed.notify_all()

    def _count(self, size: float = 0, words: float = 0) -> None:
        with self._counting:
            self._size += size
            self._words += words

    def _add_news(self, reply: Reply) -> Reply:
        with self._counting:
            reply.size, reply.words = self._size, self._words
            self._size = self._words = 0
            while not self._logged.empty():
                record = self._logged.get()
                reply.logged.append((record.levelno, logs.safe(record.getMessage())))
        return reply


def check_node(briefing: Briefing) -> Exception | None:
    """Return why this node cannot do the job, if it cannot."""
    try:
        briefing.enter()
    except Exception as error:
        return make_portable(error)
    return None


def make_portable(error: Exception) -> Exception:
    """Return an error as the driver is to raise it. One that is not ours becomes its traceback."""
    if isinstance(error, WordtableError | Revoked):
        return pickle.loads(pickle.dumps(error))
    if isinstance(error, OSError):
        return OSError(logs.safe(str(error)))
    return RuntimeError(logs.safe("A worker on Ray failed:\n" + "".join(traceback.format_exception(error))))


def _run_unless_done(task: Task, workspace: Workspace) -> None:
    if not workspace.cache.exists(task.output):
        with contextlib.suppress(FileExistsError):
            task.run(workspace)
