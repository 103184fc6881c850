"""Planning a corpus's files, which all workers share. Each file's plan is stored until the file changes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...corpus.file_plan import FilePlan, FileTask, plan_file
from ...corpus.reader import Corpus
from ...runtime.progress import Progress
from ...storage.locations import RECORDS
from ...storage.store import Store
from ...table.records import FORMAT_VERSION
from ..launch.claims import Claims, hash_key

_PLANS = f"{RECORDS}/plans"
_WANTED = f"{RECORDS}/planning.json"  # while workers plan: the plans that they are after


class FilePlanner:
    def __init__(
        self, corpus: Corpus, shard_bytes: int, claims: Claims, recruit: Callable[[], None], bar: bool
    ) -> None:
        """`recruit` is called when there is work for several workers."""
        self._corpus, self._shard_bytes, self._claims, self._store = corpus, shard_bytes, claims, claims.store
        self._recruit, self._bar = recruit, bar
        reading = replace(
            corpus.settings, path=None, storage_options=None, max_bad_records=0, max_bad_files=0, limit=None
        )
        self.key = hash_key([FORMAT_VERSION, reading, corpus.columns.kept, shard_bytes])
        self._used: set[str] = set()
        self._unreadable: set[str] = set()

    def name(self, task: FileTask) -> str:
        source = task.source
        return f"{hash_key([self.key, source.name, source.stamp, task.known_digest, task.per_row, task.limit])}.json"

    def share(self, tasks: Sequence[FileTask]) -> None:
        """Block until each file has its plan, planning those that no other worker does."""
        names, present = {self.name(task): task for task in tasks}, set(self._store.list(_PLANS))
        self._used |= names.keys()
        if not (missing := {name: task for name, task in names.items() if name not in present}):
            return
        self._store.write_json(_WANTED, list(names), durable=False)
        if len(missing) > 1:
            self._recruit()
        with contextlib.closing(Progress("Planning", None, self._bar)) as progress:
            jobs = {f"{_PLANS}/{name}": partial(self._plan, task, progress) for name, task in missing.items()}
            self._claims.run_tasks(jobs, "plan a file")

    def read(self, tasks: Sequence[FileTask]) -> Iterator[FilePlan]:
        """Yield each file's plan."""
        for task in tasks:
            self._claims.heartbeat()
            self._used.add(name := self.name(task))
            while (stored := self._store.read_json(f"{_PLANS}/{name}")) is None:
                self.share([task])
            if stored["problem"]:
                self._unreadable.add(name)
            yield FilePlan.from_json(stored)

    def end_planning(self) -> None:
        """Stop showing as planning in the table's status."""
        self._store.remove(_WANTED)

    def forget_unreadable(self) -> None:
        """Have the next run try the files that could not be read again, since the cause may have passed."""
        for name in self._unreadable:
            self._store.remove(f"{_PLANS}/{name}")

    def remove_unused(self) -> None:
        """Remove the plans of files that have since changed or gone."""
        for name in set(self._store.list(_PLANS)) - self._used if self._used else ():
            self._store.remove(f"{_PLANS}/{name}")

    def _plan(self, task: FileTask, progress: Progress) -> None:
        def advance(size: int) -> None:
            progress.advance(size)
            self._claims.heartbeat()

        plan = plan_file(self._corpus, task, self._shard_bytes, advance)
        self._store.write_json(f"{_PLANS}/{self.name(task)}", plan.to_json(), replace=False)


def count_planned(store: Store) -> tuple[int, int] | None:
    """Count the files that are planned and those that are wanted, if planning has begun."""
    wanted = store.read_json(_WANTED)
    return None if wanted is None else (len(set(wanted) & set(store.list(_PLANS))), len(wanted))
