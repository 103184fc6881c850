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
from ...storage.locations import RECORDS
from ...storage.seals import read_cached, read_note, write_cached
from ...storage.store import Store
from ...table.records import FORMAT_VERSION
from ..protocol.tasks import Executor, Workspace, hash_key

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
        if missing := [PlanFile(self, task) for name, task in by_name.items() if name not in present]:
            cache.write_json(_WANTED, list(by_name), durable=False)
            executor.run(missing, "plan a file", "Planning")

    def read_plans(self, workspace: Workspace, tasks: Sequence[FileTask]) -> Iterator[FilePlan]:
        """Yield each file's plan. One that is not stored, such as a second pass, is made here."""
        for task in tasks:
            workspace.report_progress()
            while (plan := read_file_plan(workspace.cache, self.name(task))) is None:
                PlanFile(self, task).run(workspace)
            yield plan

    @cached_property
    def _key(self) -> str:
        reading = replace(self.corpus.settings, path=None, splits=None, storage_options=None, limit=None)
        reading = replace(reading, max_bad_records=0, max_bad_files=0)
        columns = self.corpus.columns
        layout = [FORMAT_VERSION, HASH_NAMES]
        return hash_key([layout, reading, columns.kept, columns.target, self.shard_bytes, self.weighs_kept])


@dataclass(frozen=True)
class PlanFile:
    planner: FilePlanner
    task: FileTask

    @cached_property
    def output(self) -> str:
        return f"{_PLANS}/{self.planner.name(self.task)}"

    def run(self, workspace: Workspace) -> None:
        planner = self.planner
        plan = plan_file(planner.corpus, self.task, planner.shard_bytes, workspace.report_progress, planner.weighs_kept)
        if plan.problem:
            workspace.cache.write(f"{_UNREADABLE}/{self.planner.name(self.task)}", b"")
        write_cached(workspace.cache, self.output, json.dumps(plan.to_json()).encode())


@dataclass(frozen=True)
class CutShards:
    """Puts the plan of a new table together from those of its files."""

    planner: FilePlanner
    sources: Sequence[Source]
    lent: Mapping[str, list[str]]  # the classes of from_table

    def compute(self, workspace: Workspace) -> dict[str, Any]:
        read_plans = partial(self.planner.read_plans, workspace)
        return plan_shards(self.planner.corpus, self.sources, self.planner.shard_bytes, read_plans, self.lent).to_json()


def read_file_plan(cache: Store, name: str) -> FilePlan | None:
    stored = read_cached(cache, f"{_PLANS}/{name}")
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
