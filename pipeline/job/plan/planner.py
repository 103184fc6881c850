"""Planning a corpus: one task per file, and one that divides the records into shards. File plans are cached."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ...corpus.plan.files import FilePlan, FileTask, plan_file
from ...corpus.plan.hashes import HASH_NAMES
from ...corpus.reader import Corpus
from ...storage.cache import CacheEntry, hash_key
from ...storage.locations import RECORDS
from ...storage.seals import read_note
from ...storage.store import Store
from ...table.records import FORMAT_VERSION
from ..protocol.tasks import Executor, Task, Workspace

_PLANS = f"{RECORDS}/plans"
_UNREADABLE = f"{RECORDS}/unreadable"  # a marker for the plan of each unreadable file
_WANTED = f"{RECORDS}/planning.json"  # lists the plans that are needed, while workers are planning


@dataclass(frozen=True)
class FilePlanner:
    corpus: Corpus
    shard_bytes: int
    weighs_kept: bool = True  # kept values and overlapping spans count toward a shard's size

    def name(self, task: FileTask) -> str:
        """Return the cache name of a file's plan, which is a hash of everything that the plan depends on."""
        source = task.source
        return hash_key(
            [
                self._key,
                source.name,
                source.stamp,
                replace(source.reading, split=""),
                bool(source.problem),
                task.known_digest,
                task.known_ends,
                task.per_row,
                task.limit,
            ]
        )

    def plan_files(self, executor: Executor, tasks: Sequence[FileTask]) -> None:
        """Block until each file has its plan."""
        cache = executor.workspace.cache
        by_name = {self.name(task): task for task in tasks}
        present = set(cache.list(_PLANS))
        if missing := [name for name in by_name if name not in present]:
            cache.write_json(_WANTED, list(by_name), durable=False)
            plans = [Task(f"{_PLANS}/{name}", partial(self._write_plan, by_name[name])) for name in missing]
            executor.run(plans, "plan a file", "Planning")

    def read_plans(self, workspace: Workspace, tasks: Sequence[FileTask]) -> Iterator[FilePlan]:
        """Yield each file's plan from the cache. A plan that is not cached is made in this process."""
        for task in tasks:
            workspace.report_progress()
            while (plan := read_file_plan(workspace.cache, self.name(task))) is None:
                self._write_plan(task, f"{_PLANS}/{self.name(task)}", workspace)
            yield plan

    def _write_plan(self, task: FileTask, output: str, workspace: Workspace) -> None:
        plan = plan_file(self.corpus, task, self.shard_bytes, workspace.report_progress, self.weighs_kept)
        if plan.problem:
            workspace.cache.write(f"{_UNREADABLE}/{self.name(task)}", b"")
        CacheEntry(workspace.cache, output).write(plan.to_bytes())

    @cached_property
    def _key(self) -> str:
        reading = replace(self.corpus.settings, path=None, splits=None, storage_options=None, limit=None)
        reading = replace(reading, max_bad_records=0, max_bad_files=0)
        columns = self.corpus.columns
        layout = [FORMAT_VERSION, HASH_NAMES]
        return hash_key(
            [layout, reading, columns.kept, columns.target, columns.shaping, self.shard_bytes, self.weighs_kept]
        )


def read_file_plan(cache: Store, name: str) -> FilePlan | None:
    stored = CacheEntry(cache, f"{_PLANS}/{name}").read()
    return None if stored is None else replace(FilePlan.from_bytes(stored), name=name)


def is_planning(store: Store) -> bool:
    """Tell whether a run has started to plan files, and no run has completed since."""
    return store.exists(_WANTED)


def count_planned(store: Store) -> tuple[int, int] | None:
    """Return how many files are planned and how many are needed, or None if no planning is in progress."""
    wanted = read_note(store, _WANTED)
    return (len(set(wanted) & set(store.list(_PLANS))), len(wanted)) if wanted else None


def forget_unreadable(store: Store) -> None:
    """Remove the cached plans of unreadable files, so that the next run tries those files again."""
    for name in store.list(_UNREADABLE):
        store.remove(f"{_PLANS}/{name}")
        store.remove(f"{_UNREADABLE}/{name}")


def end_planning(store: Store, used: set[str]) -> None:
    """Remove planning.json, and the stale file plans: if this run has `used` any plans, all others are stale."""
    forget_unreadable(store)
    if used:
        for name in set(store.list(_PLANS)) - used:
            store.remove(f"{_PLANS}/{name}")
    store.remove(_WANTED)
