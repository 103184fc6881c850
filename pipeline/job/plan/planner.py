"""Planning a corpus: a task for each file, and one that cuts the shards. A file's plan is kept until it changes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from ...corpus.plan.files import FilePlan, FileTask, plan_file
from ...corpus.plan.hashes import HASH_NAMES
from ...corpus.plan.shards import plan_shards
from ...corpus.reader import Corpus
from ...corpus.sources import Source
from ...storage.cache import CacheEntry, hash_key
from ...storage.locations import RECORDS
from ...storage.seals import read_note
from ...storage.store import Store
from ...table.records import FORMAT_VERSION
from ..protocol.tasks import Executor, Task, Workspace

_PLANS = f"{RECORDS}/plans"
_UNREADABLE = f"{RECORDS}/unreadable"  # an empty file for each plan that only says why its file cannot be read
_WANTED = f"{RECORDS}/planning.json"  # while workers plan: the plans that they are after


@dataclass(frozen=True)
class FilePlanner:
    corpus: Corpus
    shard_bytes: int
    weighs_kept: bool = True  # kept values and overlapping spans count toward a shard's size

    def name(self, task: FileTask) -> str:
        """Name a file's plan after all that decides it."""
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
        """Yield each file's plan. One that is not stored, such as a second pass, is made here."""
        for task in tasks:
            workspace.report_progress()
            while (plan := read_file_plan(workspace.cache, self.name(task))) is None:
                self._write_plan(task, f"{_PLANS}/{self.name(task)}", workspace)
            yield plan

    def cut_shards(self, sources: Sequence[Source], lent: Mapping[str, list[str]], workspace: Workspace) -> Any:
        """Combine the plans of the files into the plan of a new table. `lent` has the classes of from_table."""
        return plan_shards(self.corpus, sources, self.shard_bytes, partial(self.read_plans, workspace), lent).to_json()

    def _write_plan(self, task: FileTask, output: str, workspace: Workspace) -> None:
        plan = plan_file(self.corpus, task, self.shard_bytes, workspace.report_progress, self.weighs_kept)
        if plan.problem:
            workspace.cache.write(f"{_UNREADABLE}/{self.name(task)}", b"")
        CacheEntry(workspace.cache, output).write(plan.to_json())

    @cached_property
    def _key(self) -> str:
        reading = replace(self.corpus.settings, path=None, splits=None, storage_options=None, limit=None)
        reading = replace(reading, max_bad_records=0, max_bad_files=0)
        columns = self.corpus.columns
        layout = [FORMAT_VERSION, HASH_NAMES]
        return hash_key([layout, reading, columns.kept, columns.target, self.shard_bytes, self.weighs_kept])


def read_file_plan(cache: Store, name: str) -> FilePlan | None:
    stored = CacheEntry(cache, f"{_PLANS}/{name}").read()
    return None if stored is None else replace(FilePlan.from_json(json.loads(stored)), name=name)


def is_planning(store: Store) -> bool:
    """Tell whether a run has begun to plan files, and has not ended well since."""
    return store.exists(_WANTED)


def count_planned(store: Store) -> tuple[int, int] | None:
    """Count the files that are planned and those that are wanted, if planning has begun and not ended."""
    wanted = read_note(store, _WANTED)
    return (len(set(wanted) & set(store.list(_PLANS))), len(wanted)) if wanted else None


def forget_unreadable(store: Store) -> None:
    """Have the next run try the files that could not be read again, since the cause may have passed."""
    for name in store.list(_UNREADABLE):
        store.remove(f"{_PLANS}/{name}")
        store.remove(f"{_UNREADABLE}/{name}")


def end_planning(store: Store, used: set[str]) -> None:
    """Stop showing as planning. If this run has `used` any plans, the others are of files that have changed or gone."""
    forget_unreadable(store)
    if used:
        for name in set(store.list(_PLANS)) - used:
            store.remove(f"{_PLANS}/{name}")
    store.remove(_WANTED)
