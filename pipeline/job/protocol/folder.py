"""A table's folder as one job sees it: writing its files while it is wanted, and reading their footers."""

import contextlib
import logging
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from ...corpus.plan.shards import InputChanged
from ...errors import WordtableError
from ...storage.ownership import DATA, JOB, MANIFEST, PARTIAL
from ...storage.store import Revoked, Store
from ...table.manifest import read_run
from ...table.records import Footer, JobRecord, Tally
from ...table.shards import BadShard, read_footer, write_shard

log = logging.getLogger(__name__)


class Runs(NamedTuple):
    """The runs that job.json and the manifest are of. Every change of a job changes one of them."""

    job: str | None
    manifest: str | None


def read_runs(store: Store) -> Runs:
    return Runs(read_run(store, JOB), read_run(store, MANIFEST))


@dataclass(frozen=True)
class JobFolder:
    store: Store
    job: JobRecord

    @property
    def staging(self) -> str:
        """Name the folder for the table's new shards. Those of an update wait aside, and enter the table together."""
        return PARTIAL if self.job.generation else DATA

    def list_files(self, folder: str) -> set[str]:
        return {f"{folder}/{name}" for name in self.store.list(folder)}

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

    def read_footers(self, names: Sequence[str], report_progress: Callable[[], None]) -> list[Footer]:
        """Read the footers of this job's files. If any is missing or bad, remove it and raise Revoked."""
        footers = []
        with ThreadPoolExecutor(16) as pool:
            for footer in (map if self.store.local else pool.map)(self._try_footer, names):
                report_progress()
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


@contextlib.contextmanager
def reading_base(store: Store, base_run: str, name: str) -> Iterator[None]:
    """Explain a failure to read a file of the table that an update starts from."""
    try:
        yield
    except FileNotFoundError:
        if read_run(store, MANIFEST) != base_run:
            raise Revoked("the table has moved on") from None
        raise InputChanged(f"{store.url}/{name} was removed during the update. Run the command again.") from None
    except (BadShard, pa.ArrowInvalid) as problem:
        raise WordtableError(
            f"{store.url}/{name} is damaged: {problem}.\nPut a sound copy in its place. Or remove it and run the "
            "command that made the table, which redoes the files that had rows in it."
        ) from None
