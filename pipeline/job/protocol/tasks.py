"""The units of a job's work, and the base class of the executors that run them.

A task is picklable. Everything that belongs to one process reaches it through a `Workspace`, so it behaves the same
wherever an executor runs it. Its output is a file that is written atomically, so running a task twice is harmless.
"""

import contextlib
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ...aggregate.means import Grouping
from ...runtime.logs import pluralize
from ...runtime.roles import Role
from ...storage.cache import CacheEntry
from ...storage.locations import RECORDS
from ...storage.store import Store
from ...table.records import JobRecord, Tally
from .heartbeats import Heartbeats

CACHED_RESULTS = f"{RECORDS}/answers"
_FEW_TASKS = 4  # with fewer tasks, checking each output costs less than listing their folder

Value = TypeVar("Value")


@dataclass
class Workspace:
    """The resources that one process offers to the tasks that it runs."""

    store: Store  # the table's folder
    cache: Store  # holds plans and cached results. It is the same folder, unless that one is read-only
    role: Role
    report_progress: Callable[..., None]  # takes the bytes of text and the words done since the last call, if known
    count_cores: Callable[[], int]  # returns how many cores the process may use at the moment
    loaded: dict[Any, Any] = field(default_factory=dict)  # objects that later tasks reuse, such as the model
    needs_weights: bool = True  # a Ray driver runs no model, and needs only its config and tokenizer
    # Takes the most seconds that may pass between two calls of `report_progress` while the process is not hung.
    allow_steps_of: Callable[[float], None] = lambda _: None


# A picklable function that returns a value and writes no file, usually a `partial`.
Computation = Callable[[Workspace], Value]


@dataclass(frozen=True)
class Task:
    """Writes one file. The task is done when that file exists."""

    output: str
    write: Callable[[str, Workspace], None]  # takes the output's name, and raises Revoked if it is no longer wanted

    def run(self, workspace: Workspace) -> None:
        if not workspace.cache.exists(self.output):
            with contextlib.suppress(FileExistsError):  # another worker has finished the task first
                self.write(self.output, workspace)


@dataclass(frozen=True, kw_only=True)
class ShardFormat:
    """Describes the contents of a job's planned shards."""

    schema: pa.Schema
    count_rows: Callable[[pa.Table], Tally] | None = None  # recounts a shard from which an update removes rows
    grouping: Grouping | None = None  # is set if the shards hold sums, which are merged into a table of means


class ShardMaker(ABC):
    """Makes planned shards in three steps, so that an executor can run the first two ahead of the third."""

    depth = 1  # how many shards to prepare ahead

    def read(self, number: int) -> Any:
        """Read the input of a shard. Only one thread calls this."""
        return None

    def prepare(self, read: Any) -> Any:
        """Prepare what `read` returned. Several threads call this at once."""
        return read

    @abstractmethod
    def make(self, number: int, prepared: Any, on_done: Callable[[], None]) -> None:
        """Start making a shard. Call `on_done`, on any thread, when its file is written or abandoned."""

    def writing(self) -> AbstractContextManager[None]:
        """Enclose one thread's calls to `make`, and wait on exit until their files are written."""
        return contextlib.nullcontext()


@dataclass(frozen=True, kw_only=True)
class ShardTasks:
    """The tasks that make a job's planned shards. They may share a model, so a process opens them together."""

    job: JobRecord
    format: ShardFormat
    sizes: Sequence[int] = ()  # the bytes of input for each shard
    open: Callable[[Workspace], AbstractContextManager[Any]] = contextlib.nullcontext  # gives a `ShardMaker`
    seeks: bool = True  # the shards can be read in any order at no extra cost
    uses_model: bool = False
    entries: Sequence[str] | None = None  # the entries of words.only
    found: dict[str, int] | None = None  # how often each entry occurs, if words.max_per_word samples the rows


class Executor(ABC):
    """Runs a job's tasks, in this process or in others."""

    def __init__(self, workspace: Workspace, heartbeats: Heartbeats) -> None:
        self.workspace = workspace  # the workspace of this process
        self.store = workspace.store
        self.heartbeats = heartbeats
        self._shards = 0
        self._words = 0.0
        self._seconds = 0.0

    @abstractmethod
    def compute(self, computation: Computation[Value]) -> Value:
        """Run a computation whose result only this caller needs."""

    @abstractmethod
    def run(self, tasks: Sequence[Task], doing: str, title: str | None = None) -> None:
        """Block until the outputs of the tasks exist. All outputs must be in one folder.

        `doing` describes one task for the log. A `title` marks a pass over the corpus, which gets a progress bar and
        all workers.
        """

    @abstractmethod
    def make_shards(self, tasks: ShardTasks) -> None:
        """Block until no planned shard is missing. Raise Revoked if the job is finished or replaced meanwhile."""

    @abstractmethod
    def close(self) -> None:
        """Release all claims, processes and models. A second call does nothing."""

    def compute_once(
        self, computation: Computation[Any], name: str, key: Any, doing: str, title: str | None = None
    ) -> bytes:
        """Have one worker run a computation. All callers with the same name and key read its cached result."""
        entry = find_cached_result(self.workspace, name, key)
        while (result := entry.read()) is None:
            self.run([Task(entry.path, partial(cache_result, computation))], doing, title)
        return result

    def describe_speed(self) -> str | None:
        """Say how many shards this executor has made and how fast, or return None if it has made none."""
        if not self._shards:
            return None
        done = f"{pluralize(self._shards, 'shard')} in {self._seconds:.1f} s"
        return f"{self._words / self._seconds:,.0f} words a second{self._describe_workers()} ({done})"

    @abstractmethod
    def _describe_workers(self) -> str:
        """Return a phrase for `describe_speed` that names the workers, such as " on Ray"."""

    def _list_missing(self, tasks: Sequence[Task]) -> list[Task]:
        cache = self.workspace.cache
        if len(tasks) < _FEW_TASKS:
            return [task for task in tasks if not cache.exists(task.output)]
        present = set(cache.list(posixpath.dirname(tasks[0].output)))
        return [task for task in tasks if posixpath.basename(task.output) not in present]


def find_cached_result(workspace: Workspace, name: str, key: Any) -> CacheEntry:
    return CacheEntry.of(workspace.cache, f"{CACHED_RESULTS}/{name}-", key)


def cache_result(computation: Computation[Any], path: str, workspace: Workspace) -> None:
    CacheEntry(workspace.cache, path).write(computation(workspace))
