"""The planned shards of one job: where they go, which are done, and how they are written."""

import logging
import posixpath
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from ...storage.ownership import DATA, JOB, MANIFEST, PARTIAL, SUMS
from ...storage.store import Revoked, Store
from ...table.manifest import read_run
from ...table.records import Footer, JobRecord, Tally
from ...table.shards import BadShard, read_footer, shard_name, write_shard
from ..finish.folds import FoldTree

log = logging.getLogger(__name__)


class JobFolder:
    def __init__(self, store: Store, job: JobRecord) -> None:
        self.store, self.job, self.total = store, job, job.planned_shards
        self.staging = PARTIAL if job.generation else DATA  # an update's shards enter the table together, at the end
        self.place = SUMS if job.keeps_sums else PARTIAL if job.merged else self.staging
        self.tree = FoldTree(f"fold-{job.run[:12]}", self.total, self.name)
        self._is_folded_away = job.merged and not job.keeps_sums

    def name(self, number: int) -> str:
        return f"{self.place}/{shard_name(number, self.total, self.job.generation)}"

    def list_files(self, folder: str) -> set[str]:
        return {f"{folder}/{name}" for name in self.store.list(folder)}

    def list_done(self) -> dict[str, range]:
        """Map each file of finished work to the shards that it holds. It costs one listing."""
        present = self.list_files(self.place)
        if self._is_folded_away:
            return {self.tree.name(node): node.leaves for node, is_present in self.tree.walk(present) if is_present}
        return {
            name: range(number, number + 1) for number in range(self.total) if (name := self.name(number)) in present
        }

    def list_missing(self) -> list[int]:
        done = {number for numbers in self.list_done().values() for number in numbers}
        return [number for number in range(self.total) if number not in done]

    def is_done(self, number: int) -> bool:
        names = map(self.tree.name, self.tree.list_path(number)) if self._is_folded_away else [self.name(number)]
        return any(map(self.store.exists, names))

    def is_finished(self) -> bool:
        return read_run(self.store, MANIFEST) == self.job.run

    def guard(self) -> None:
        """Raise Revoked unless the folder still waits for this job's work."""
        if self.is_finished() or read_run(self.store, JOB) != self.job.run:
            raise Revoked("the job is finished or replaced")

    def write(
        self,
        name: str,
        schema: pa.Schema,
        tables: Iterable[pa.Table],
        tally: Callable[[], Tally] | None = None,
        **options: Any,
    ) -> None:
        """Write a file of this job, or raise FileExistsError. `tally` is called after the last table."""

        def describe() -> dict[str, Any]:
            return (tally().to_json() if tally else {}) | {"fingerprint": self.job.fingerprint, "run": self.job.run}

        write_shard(self.store, name, schema, tables, describe, self.guard, **options)

    def read_footers(self, names: Sequence[str], heartbeat: Callable[[], None]) -> list[Footer]:
        """Read the footers of this job's files. If any is missing or bad, remove it and raise Revoked."""
        footers = []
        with ThreadPoolExecutor(16) as pool:
            for footer in (map if self.store.local else pool.map)(self._try_footer, names):
                heartbeat()
                footers.append(footer)
        if None in footers:
            raise Revoked(f"{posixpath.basename(names[footers.index(None)])} has to be done again")
        return list(filter(None, footers))

    def discard(self, name: str, problem: BadShard) -> None:
        self.store.remove_guarded([name], self.guard)
        log.warning("%s is done again, because %s.", name, problem)

    def _try_footer(self, name: str) -> Footer | None:
        try:
            footer = read_footer(self.store, name)
            if footer.run != self.job.run:
                raise BadShard("it belongs to another table")
        except FileNotFoundError:
            return None
        except BadShard as problem:
            self.discard(name, problem)
            return None
        return footer
