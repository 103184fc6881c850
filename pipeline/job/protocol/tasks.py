"""The pieces of a job's work, and the interface of whatever runs them.

A task is a picklable value. It gets all that belongs to one process from a `Workspace`, so it runs alike wherever an
executor sends it. Its result is a file that appears whole or not at all, so running it twice is harmless.
"""

import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from xxhash import xxh3_128_hexdigest

from ...runtime.roles import Role
from ...storage.locations import RECORDS
from ...storage.seals import read_cached, write_cached
from ...storage.store import Store
from ...table.records import JobRecord

CACHED_RESULTS = f"{RECORDS}/answers"
_FEW_TASKS = 4  # with fewer, asking for each output costs less than a listing

Value = TypeVar("Value", covariant=True)


class ReportProgress(Protocol):
    def __call__(self, size: float = 0, words: float = 0) -> None:
        """Tell the executor that the task advances, by so many bytes of text and so many words if it counts those."""


@dataclass
class Workspace:
    """What one process offers to the tasks that it runs."""

    store: Store  # the table's folder
    cache: Store  # holds plans and cached results. It is the same folder, unless that cannot be written
    role: Role
    report_progress: ReportProgress
    count_cores: Callable[[], int]  # that the process may use just now
    loaded: dict[Any, Any] = field(default_factory=dict)  # what a task leaves for later ones, such as the model
    needs_weights: bool = True  # a driver that runs no model needs only its config and tokenizer


class Task(Protocol):
    @property
    def output(self) -> str:
        """Name the file whose presence says that the task is done."""

    def run(self, workspace: Workspace) -> None:
        """Write the output. Raise FileExistsError if another was first, and Revoked if it is no longer wanted."""


class Computation(Protocol[Value]):
    """A task that gives a value instead of a file."""

    def compute(self, workspace: Workspace) -> Value: ...


class ShardMaker(Protocol):
    """Makes planned shards in three steps, so that an executor can run the first two ahead of the third."""

    depth: int  # how many shards are worth preparing ahead

    def read(self, number: int) -> Any:
        """Read a shard. One thread calls this."""

    def prepare(self, read: Any) -> Any:
        """Prepare what was read. Several threads call this at once."""

    def make(self, number: int, prepared: Any, on_done: Callable[[], None]) -> None:
        """Begin to make a shard. Call `on_done`, on any thread, when its file is written or is given up."""

    def writing(self) -> AbstractContextManager[None]:
        """Enclose a round of calls to `make`, and wait at its end for their files. Each thread has its own round."""

    def list_follow_ups(self, number: int) -> Iterator[Task]:
        """Yield the tasks that a finished shard has made possible. Each needs the one before it."""


class ShardTasks(Protocol):
    """The task of making each planned shard. They share a model, so a process opens them together."""

    @property
    def job(self) -> JobRecord: ...

    @property
    def sizes(self) -> list[int]:
        """List the bytes to read for each shard."""

    @property
    def seeks(self) -> bool:
        """Tell whether shards can be read in any order at no cost."""

    @property
    def uses_model(self) -> bool: ...

    def open(self, workspace: Workspace) -> AbstractContextManager[ShardMaker]: ...


class Executor(Protocol):
    """Runs a job's tasks, in this process or in others."""

    workspace: Workspace  # this process's own

    def compute(self, computation: Computation[Value]) -> Value:
        """Run a computation for this caller alone."""

    def run(self, tasks: Sequence[Task], doing: str, title: str | None = None) -> None:
        """Block until the outputs of some tasks exist. They lie in one folder.

        `doing` says what one task does. A `title` marks a pass over the corpus, which is worth a progress bar and
        every worker.
        """

    def make_shards(self, tasks: ShardTasks) -> None:
        """Block until no planned shard is missing. Raise Revoked if the folder moves on."""

    def tidy(self) -> None:
        """Remove what the executor keeps in the folder, once the table is complete."""

    def describe_speed(self) -> str | None:
        """Say how many shards were made here and how fast, or return None if there were none."""

    def close(self) -> None:
        """Let go of all that it holds. A second call does nothing."""


@dataclass(frozen=True)
class CacheResult:
    """Stores what a computation gives: bytes as they are, and plain values as JSON."""

    output: str
    computation: Computation[Any]

    def run(self, workspace: Workspace) -> None:
        result = self.computation.compute(workspace)
        content = result if isinstance(result, bytes) else json.dumps(result).encode()
        write_cached(workspace.cache, self.output, content)


def compute_once(
    executor: Executor, computation: Computation[Any], name: str, key: Any, doing: str, title: str | None = None
) -> bytes:
    """Have one worker run a computation. Whoever gives the same name and key, now or later, reads its result."""
    task = CacheResult(f"{CACHED_RESULTS}/{name}-{hash_key(key)}", computation)
    while (result := read_cached(executor.workspace.cache, task.output)) is None:
        executor.run([task], doing, title)
    return result


def compute_here(workspace: Workspace, computation: Computation[Any], name: str, key: Any) -> bytes:
    """Do as `compute_once` does, in this process."""
    task = CacheResult(f"{CACHED_RESULTS}/{name}-{hash_key(key)}", computation)
    while (result := read_cached(workspace.cache, task.output)) is None:
        task.run(workspace)
    return result


def list_missing_tasks(store: Store, tasks: Sequence[Task]) -> list[Task]:
    """List the tasks whose outputs, which lie in one folder, do not exist."""
    if len(tasks) < _FEW_TASKS:
        return [task for task in tasks if not store.exists(task.output)]
    present = set(store.list(posixpath.dirname(tasks[0].output)))
    return [task for task in tasks if posixpath.basename(task.output) not in present]


def hash_key(key: Any) -> str:
    return xxh3_128_hexdigest(ascii(key).encode())[:24]
