"""Changing job.json, to record a new table or an update, or to undo either. Each change needs the lock."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_128_hexdigest

from ...errors import WordtableError
from ...projection import Projection
from ...runtime.logs import list_some, pluralize
from ...settings.schema import Settings
from ...settings.secrets import strip_credentials
from ...storage.ownership import CONFIG, DATA, DROPPED, JOB, MANIFEST, PARTIAL, PROJECTION, RUNS, SUMS
from ...storage.seals import is_seal_intact, read_note, seal_record
from ...storage.store import Guard, Store
from ...table.manifest import read_manifest, read_run
from ...table.reader import read_projection
from ...table.records import JobRecord, Manifest
from .folder import read_runs
from .heartbeats import Heartbeats
from .lock import hold_lock
from .publishing import BACKUP, find_projection_copy
from .sums_folder import open_folder

log = logging.getLogger(__name__)

_RECORDER = re.compile(rb'\{"recorded_by": "([^"]*)"')


@dataclass(frozen=True)
class Losses:
    """The rows that a run would remove from a table and not make again."""

    by_file: dict[str, int] = field(default_factory=dict)
    total: int = 0  # the count for the whole table
    unit: str = "row"  # what is counted. For a table of means it is the words that went into the means
    asked: list[str] = field(default_factory=list)  # the files that output.drop names

    def __bool__(self) -> bool:
        return any(self.by_file.values())

    @property
    def unasked_share(self) -> float:
        return sum(count for name, count in self.by_file.items() if name not in self.asked) / max(self.total, 1)

    def describe(self) -> str:
        """Say how many rows are lost and from which files, with the greatest loss first."""
        counts = sorted(self.by_file.items(), key=lambda item: (-item[1], item[0]))
        files = list_some([f"{name} ({count:,})" for name, count in counts if count], 50)
        return f"{sum(self.by_file.values()):,} of the table's {pluralize(self.total, self.unit)}, from {files}"


@dataclass(frozen=True)
class Draft:
    """A job that has been planned, with everything that is stored when it is recorded."""

    record: JobRecord
    plan: Any = None  # JSON values that tell any worker what each shard contains
    projection: Projection | None = None
    losses: Losses | None = None  # the rows that an update removes
    write_index: Callable[[JobRecord], None] | None = None  # writes the index of the table's documents


def record_job(
    store: Store,
    heartbeats: Heartbeats,
    settings: Settings | None,
    draft: Draft,
    before: JobRecord | None,
    reasons: Sequence[str] = (),
) -> None:
    """Write job.json, unless another worker has already recorded a job in place of `before`.

    A new table replaces the table of `before`, and `reasons` are logged. An update has that table as its base.
    `settings` are stored in config.json, and are None for a compaction.
    """
    job = draft.record
    expected = before.run if before else None

    def is_superseded() -> bool:
        runs = read_runs(store)
        return (runs.job or runs.manifest) != expected or (bool(job.generation) and runs.manifest != expected)

    with hold_lock(store, heartbeats, "set up the folder", is_superseded) as guard:
        if not guard:
            return
        if before:
            _refuse_foreign_shards(store, job, before)
        if before and not job.generation:
            log.info("Replacing the table in %s: %s.", store.url, "; ".join(reasons[:3]))
            _remove_table(store, before, guard)
        store.write_json(f"{RUNS}/{job.run}.json", seal_record({"recorded_by": heartbeats.name, "plan": draft.plan}))
        if draft.projection:
            store.write(f"{RUNS}/{job.run}.safetensors", draft.projection.to_bytes())
        if draft.write_index:
            draft.write_index(job)
        for name in {name for update in job.updates for name in update.dropped_by_name}:
            store.write(_name_drop_marker(name), b"")
        if settings:
            store.write_json(CONFIG, strip_credentials(settings), indent=1, guard=guard)
        _write_job(store, job, guard)
        if before:
            store.revoke_staged()


def was_dropped(store: Store, job: JobRecord, name: str) -> bool:
    """Tell whether output.drop has removed a file earlier. Older manifests list such files; now markers record them."""
    return any(name in update.dropped_by_name for update in job.updates) or store.exists(_name_drop_marker(name))


def _name_drop_marker(name: str) -> str:
    return f"{DROPPED}/{xxh3_128_hexdigest(ascii(name).encode())}"


def read_draft(store: Store, job: JobRecord) -> Draft:
    """Read the plan and the projection that were stored with a job."""
    return Draft(job, read_plan(store, job.run), read_job_projection(store, job))


def read_plan(store: Store, run: str) -> Any:
    """Read a job's plan. Return None if it is missing or damaged."""
    stored = read_note(store, f"{RUNS}/{run}.json")
    is_intact = isinstance(stored, dict) and (stored.keys() == {"recorded_by", "plan"} or is_seal_intact(stored))
    return stored["plan"] if is_intact else None


def read_recorder(store: Store, run: str) -> str:
    """Name the worker that recorded a job, without reading its plan. The name is empty if that is not known."""
    found = _RECORDER.match(store.read(f"{RUNS}/{run}.json", 200) or b"")
    return found[1].decode(errors="replace") if found else ""


def read_job_projection(store: Store, job: JobRecord) -> Projection | None:
    """Read a job's projection: the one that was recorded with it, or else the table's."""
    name = f"{RUNS}/{job.run}.safetensors"
    content = store.read(name) if job.projection else None
    if not (job.projection and content is not None):
        copy = find_projection_copy(store, job)
        return Projection.from_bytes(copy) if copy else read_projection(store, job)
    if xxh3_128_hexdigest(content) != job.projection["digest"]:
        raise WordtableError(
            f"{store.url}/{name} is damaged.\nPut a copy of {PROJECTION} in its place, or start again in a new folder."
        )
    return Projection.from_bytes(content)


def reopen_table(store: Store, heartbeats: Heartbeats, manifest: Manifest) -> None:
    """Turn a table with lost files back into an unfinished job, by removing its manifest and the damaged files."""

    def is_superseded() -> bool:
        return read_run(store, MANIFEST) != manifest.run

    with hold_lock(store, heartbeats, "reopen the table", is_superseded) as guard:
        if (
            guard
            and (lost := open_folder(store, manifest).list_lost(manifest))
            and read_run(store, JOB) in (None, manifest.run)
        ):
            _write_job(store, manifest, guard)
            store.remove_guarded([MANIFEST, *lost], guard)


def abandon_update(store: Store, heartbeats: Heartbeats, job: JobRecord) -> None:
    """Cancel an unfinished update, by recording its base table as the current job again."""

    def is_superseded() -> bool:
        runs = read_runs(store)
        return runs.job != job.run or runs.manifest == job.run

    with hold_lock(store, heartbeats, "call the update off", is_superseded) as guard:
        if guard and (base := read_manifest(store)):
            _write_job(store, base, guard)
            store.revoke_staged()


def _refuse_foreign_shards(store: Store, job: JobRecord, before: JobRecord) -> None:
    """Refuse a job with a new split if data/ has files that are named like that split's shards but are not ours."""
    for name in store.list(DATA) if set(job.splits) - set(before.splits) else ():
        if job.is_shard_name(name) and not before.is_shard_name(name):
            raise WordtableError(
                f"output.dir={store.url} has a {DATA}/{name} that is not part of its table, and is named like a shard "
                "of a new split.\nMove it away, or name another folder."
            )


def _write_job(store: Store, job: JobRecord, guard: Guard) -> None:
    store.write_json(JOB, seal_record(JobRecord(**job.job_fields()).to_json()), guard=guard)


def _remove_table(store: Store, job: JobRecord, guard: Guard) -> None:
    """Remove a table's files, the manifest first. job.json stays, so that a kill leaves the old job, unfinished.

    The card also stays, with any text that the user has added, until the new table updates it.
    """
    if not store.exists(JOB):
        _write_job(store, job, guard)
    shards = [f"{DATA}/{name}" for name in store.list(DATA) if job.is_shard_name(name)]
    work = [f"{folder}/{name}" for folder in (PARTIAL, SUMS, DROPPED) for name in store.list(folder)]
    backups = [f"{RUNS}/{name}" for name in store.list(RUNS) if name.endswith(BACKUP)]
    projection = [PROJECTION] if job.projection else []
    store.remove_guarded([*backups, MANIFEST, *shards, *work, *projection], guard)
