"""A worker on Ray. It runs the tasks that the driver sends, and writes directly to the storage.

Each call runs on its own thread, so one shard is prepared and another is written while the model embeds a third.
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
from typing import Any

from ....errors import WordtableError
from ....runtime import logs
from ....runtime.cores import limit_spinning
from ....runtime.roles import Role
from ....settings.secrets import find_secrets
from ....storage.store import Revoked
from ...finish.merge_sums import list_follow_ups
from ...protocol.sums_folder import open_folder
from ...protocol.tasks import Computation, ShardTasks, Workspace
from .environment import WorkerEnvironment


@dataclass
class Reply:
    value: Any = None
    error: Exception | None = None
    size: float = 0  # bytes of text processed since the last reply
    words: float = 0
    logged: list[tuple[int, str]] = field(default_factory=list)  # levels and messages


class Computations:
    """A work batch whose items are computations."""

    def __init__(self, computations: Sequence[Computation[Any]]) -> None:
        self._computations = computations

    def open(self, workspace: Workspace, stack: contextlib.ExitStack) -> None:
        self._workspace = workspace

    def begin(self, number: int) -> Any:
        return self._computations[number](self._workspace)

    def finish(self, number: int, begun: Any) -> Any:
        return begun


class Shards:
    """A work batch whose items are a job's planned shards. Each result says whether this worker made the shard."""

    def __init__(self, tasks: ShardTasks) -> None:
        self._tasks = tasks

    def open(self, workspace: Workspace, stack: contextlib.ExitStack) -> None:
        self._workspace = workspace
        self._folder = open_folder(workspace.store, self._tasks.job)
        self._maker = stack.enter_context(self._tasks.open(workspace))
        self._device = threading.Lock()

    def begin(self, number: int) -> Any:
        if self._folder.is_done(number):  # a worker may have finished the shard and died before replying
            return None
        self._folder.guard()
        return [self._maker.read(number)]

    def finish(self, number: int, begun: Any) -> bool:
        if not begun:
            return False
        prepared = self._maker.prepare(begun.pop())
        with contextlib.ExitStack() as writing, self._device:  # release the device before waiting for the write
            writing.enter_context(self._maker.writing())
            self._maker.make(number, prepared, lambda: None)
        with contextlib.suppress(Revoked):  # another worker has done the task, or the job has ended
            for task in list_follow_ups(self._folder, number, self._tasks.format):
                task.run(self._workspace)
        return True


# A batch is sent to each worker once. `begin` runs in the order of the driver's calls, and `finish` runs concurrently.
WorkBatch = Computations | Shards


class Actor:
    def __init__(self, environment: WorkerEnvironment, cores: int) -> None:
        environment.set_variables()  # now, because unpickling the first work batch imports huggingface_hub
        limit_spinning()
        self._environment = environment
        self._cores = cores
        self._workspace: Workspace | None = None
        self._opened = contextlib.ExitStack()
        self._turn = 0
        self._turn_changed = threading.Condition()
        self._counting = threading.Lock()
        self._size = 0.0
        self._words = 0.0
        self._failure: Exception | None = None  # the error from opening the current batch
        self._logged: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logger = logging.getLogger("wordtable")
        logger.handlers = [logging.handlers.QueueHandler(self._logged)]
        logger.setLevel(logging.INFO)
        logger.propagate = False

    def greet(self) -> None:
        """Do nothing. The reply tells the driver that Ray has started this actor."""

    def work(self, turn: int, batch: WorkBatch | None, number: int) -> Reply:
        """Process one item of a work batch. `batch` is sent with the first item, and is None for later ones."""
        try:
            with self._take_turn(turn):
                if batch:
                    self._open(batch)
                if self._failure:
                    raise self._failure
                current = self._batch
                begun = current.begin(number)
            return self._add_progress(Reply(current.finish(number, begun)))
        except Exception as error:
            return self._add_progress(Reply(error=make_portable(error)))

    def _open(self, batch: WorkBatch) -> None:
        self._failure = None
        try:
            self._opened.close()
            if not self._workspace:
                store = self._environment.enter()
                logs.hide(find_secrets(self._environment.settings))
                self._workspace = Workspace(store, store, Role(), self._count, lambda: self._cores)
            batch.open(self._workspace, self._opened)
            self._batch = batch
        except Exception as error:
            self._failure = error

    @contextlib.contextmanager
    def _take_turn(self, turn: int) -> Iterator[None]:
        """Run the enclosed blocks in the order of the driver's calls, since a compressed file is only read forwards."""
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

    def _add_progress(self, reply: Reply) -> Reply:
        with self._counting:
            reply.size, reply.words = self._size, self._words
            self._size = self._words = 0
            while not self._logged.empty():
                record = self._logged.get()
                reply.logged.append((record.levelno, logs.safe(record.getMessage())))
        return reply


def check_node(environment: WorkerEnvironment) -> Exception | None:
    """Return the error that prevents this node from working on the job, or None."""
    try:
        environment.enter()
    except Exception as error:
        return make_portable(error)
    return None


def make_portable(error: Exception) -> Exception:
    """Convert an error into one that can be sent to the driver. An unexpected error is sent as its traceback."""
    if isinstance(error, WordtableError | Revoked):
        return pickle.loads(pickle.dumps(error))
    if isinstance(error, OSError):
        return OSError(logs.safe(str(error)))
    return RuntimeError(logs.safe("A worker on Ray failed:\n" + "".join(traceback.format_exception(error))))
