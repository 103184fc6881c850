"""A table's folder as one job sees it: the names of the job's files, and guarded writes to them."""

import contextlib
import logging
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow as pa

from ...corpus.plan.shards import InputChanged
from ...errors import WordtableError
from ...settings.splits import TRAIN
from ...storage.ownership import DATA, JOB, MANIFEST, PARTIAL
from ...storage.store import STAGED, Revoked, Store
from ...table.manifest import find_lost_shards, read_run
from ...table.records import Footer, JobRecord, Manifest, ShardEntry, Tally
from ...table.shards import GROUP_BYTES, BadShard, ShardFile, open_shard, read_footer, shard_name, write_shard

log = logging.getLogger(__name__)

_PROBE_PAUSES = (0, 0.1, 0.5)  # seconds before each attempt to write


class Runs(NamedTuple):
    """The run ids in job.json and in the manifest. Recording or finishing a job changes one of them."""

    job: str | None
    manifest: str | None


def read_runs(store: Store) -> Runs:
    return Runs(read_run(store, JOB), read_run(store, MANIFEST))


def find_write_error(store: Store) -> WordtableError | None:
    """Try to write to the folder a few times, and return the error if every attempt fails."""
    probe = f"{STAGED}/{store.writer}.probe"
    for pause in _PROBE_PAUSES:
        time.sleep(pause)
        try:
            store.write(probe, b"", durable=False)
            store.remove(probe)
            return None
        except WordtableError as error:
            last_error = error
    return last_error


class JobFolder:
    """The files of a job whose planned shards become the table's shards, in the same order."""

    group_bytes = GROUP_BYTES  # the size of a row group in a planned shard

    def __init__(self, store: Store, job: JobRecord) -> None:
        self.store = store
        self.job = job
        self.staging = PARTIAL if job.generation else DATA  # an update's shards stay in partial/ until it is published
        self.shard_folder = self.staging  # where the planned shards go

    def name_shard(self, number: int) -> str:
        for split, count in (self.job.planned_splits or {TRAIN: self.job.planned_shards}).items():
            if number < count:
                return f"{self.shard_folder}/{shard_name(number, count, self.job.generation, split)}"
            number -= count
        raise IndexError(number)

    def name_shards(self) -> list[str]:
        return [self.name_shard(number) for number in range(self.job.planned_shards)]

    def list_done(self) -> dict[str, range]:
        """Map each finished file to the numbers of the planned shards that it holds, with one listing of the folder."""
        present = self.list_files(self.shard_folder)
        return {name: range(number, number + 1) for number, name in enumerate(self.name_shards()) if name in present}

    def list_missing(self) -> list[int]:
        """List the numbers of the planned shards that are still to be made."""
        done = {number for numbers in self.list_done().values() for number in numbers}
        return [number for number in range(self.job.planned_shards) if number not in done]

    def is_done(self, number: int) -> bool:
        return self.store.exists(self.name_shard(number))

    def list_lost(self, manifest: Manifest, sizes: Mapping[str, int] | None = None) -> list[str]:
        """List the paths of the table's files that are missing or have another size. `sizes` is a listing of data/."""
        return find_lost_shards(self.store, manifest, sizes)

    def can_update(self, manifest: Manifest | None) -> bool:
        """Tell whether the table can be updated. That requires each file's rows to be independent of other files."""
        return not (self.job.settings.get("corpus.limit") or self.job.settings.get("words.max_per_word"))

    def list_files(self, folder: str) -> set[str]:
        return {f"{folder}/{name}" for name in self.store.list(folder)}

    def is_finished(self) -> bool:
        return read_run(self.store, MANIFEST) == self.job.run

    def guard(self) -> None:
        """Raise Revoked if another worker has finished or replaced this job."""
        if self.is_finished() or read_run(self.store, JOB) != self.job.run:
            raise Revoked("the job is finished or replaced")

    def write(
        self,
        name: str,
        schema: pa.Schema,
        tables: Iterable[pa.Table],
        tally: Callable[[], Tally] | None = None,
        group_bytes: int = GROUP_BYTES,
    ) -> None:
        """Write a file of this job, or raise FileExistsError. `tally` is called once all of `tables` are written."""

        def describe() -> dict[str, Any]:
            return (tally().to_json() if tally else {}) | {"fingerprint": self.job.fingerprint, "run": self.job.run}

        write_shard(self.store, name, schema, tables, describe, self.guard, group_bytes)

    def write_planned(
        self, number: int, schema: pa.Schema, tables: Iterable[pa.Table], tally: Callable[[], Tally]
    ) -> None:
        """Write a planned shard, unless another worker has taken it over and finished first."""
        try:
            self.write(self.name_shard(number), schema, tables, tally, self.group_bytes)
        except (FileExistsError, Revoked):
            log.info("%s was taken over by another worker.", self.name_shard(number))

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

    @contextlib.contextmanager
    def open_own(self, name: str) -> Iterator[ShardFile]:
        """Open a file of this job. If it is missing or damaged, raise Revoked, so that it is made again."""
        try:
            with open_shard(self.store, name) as shard:
                yield shard
        except FileNotFoundError:
            raise Revoked(name) from None
        except BadShard as problem:
            self.discard(name, problem)
            raise Revoked(f"{posixpath.basename(name)} has to be done again") from None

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
    """Turn a failure to read a file of an update's base table into Revoked, or into an error with advice."""
    try:
        yield
    except FileNotFoundError:
        if read_run(store, MANIFEST) != base_run:
            raise Revoked("the table has moved on") from None
        raise InputChanged(f"{store.url}/{name} was removed during the update. Run the command again.") from None
    except (BadShard, pa.ArrowInvalid) as problem:
        raise WordtableError(
            f"{store.url}/{name} is damaged: {problem}.\nRestore it from a backup. Or remove it and run the "
            "command that made the table, which embeds the affected input files again."
        ) from None


@contextlib.contextmanager
def open_part(store: Store, base_run: str, path: str, entry: ShardEntry | None = None) -> Iterator[ShardFile]:
    """Open a part of the table that an update starts from."""
    with reading_base(store, base_run, path), open_shard(store, path, entry) as part:
        yield part
