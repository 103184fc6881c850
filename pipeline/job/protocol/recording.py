"""Changing job.json: for a new table, for an update, and to take either back. Each change needs the lock."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...projection import Projection
from ...settings.schema import Settings
from ...settings.secrets import strip_credentials
from ...storage.ownership import CONFIG, DATA, JOB, MANIFEST, PARTIAL, PROJECTION, RUNS, SHARD_NAME, SUMS
from ...storage.store import Guard, Store
from ...table.manifest import find_lost_shards, read_manifest, read_run
from ...table.reader import read_projection
from ...table.records import JobRecord, Manifest
from .folder import read_runs
from .heartbeats import Heartbeats
from .lock import hold_lock

log = logging.getLogger(__name__)

_RECORDER = re.compile(rb'\{"recorded_by": "([^"]*)"')


@dataclass(frozen=True)
class Draft:
    """A planned job."""

    record: JobRecord
    plan: Any = None  # plain values, from which any worker can read the job's shards
    projection: Projection | None = None


def record_job(
    store: Store,
    heartbeats: Heartbeats,
    settings: Settings,
    draft: Draft,
    before: JobRecord | None,
    reasons: Sequence[str] = (),
) -> None:
    """Write job.json, unless the folder has moved on from `before`. The first worker to get here decides for all.

    A new table replaces that of `before`, for the `reasons` given. An update starts from it.
    """
    job = draft.record
    expected = before.run if before else None

    def has_moved_on() -> bool:
        runs = read_runs(store)
        return (runs.job or runs.manifest) != expected or (bool(job.generation) and runs.manifest != expected)

    with hold_lock(store, heartbeats, "set up the folder", has_moved_on) as guard:
        if not guard:
            return
        if before and not job.generation:
            log.info("Replacing the table in %s: %s.", store.url, "; ".join(reasons[:3]))
            _remove_table(store, before, guard)
        store.write_json(f"{RUNS}/{job.run}.json", {"recorded_by": heartbeats.name, "plan": draft.plan})
        if draft.projection:
            store.write(f"{RUNS}/{job.run}.safetensors", draft.projection.to_bytes())
        store.write_json(CONFIG, strip_credentials(settings), indent=1, guard=guard)
        store.write_json(JOB, job.to_json(), guard=guard)
        if before:
            store.revoke_staged()


def read_plan(store: Store, run: str) -> Any:
    """Read a job's plan. Return None if the folder does not have it."""
    return (store.read_json(f"{RUNS}/{run}.json") or {}).get("plan")


def read_recorder(store: Store, run: str) -> str:
    """Name the worker that recorded a job, without reading its plan. The name is empty if that is not known."""
    found = _RECORDER.match(store.read(f"{RUNS}/{run}.json", 200) or b"")
    return found[1].decode() if found else ""


def read_job_projection(store: Store, job: JobRecord) -> Projection | None:
    content = store.read(f"{RUNS}/{job.run}.safetensors") if job.projection else None
    return Projection.from_bytes(content) if content else read_projection(store, job)


def reopen_table(store: Store, heartbeats: Heartbeats, manifest: Manifest) -> None:
    """Make a table that has lost shards an unfinished one again."""

    def has_moved_on() -> bool:
        return read_run(store, MANIFEST) != manifest.run

    with hold_lock(store, heartbeats, "reopen the table", has_moved_on) as guard:
        if guard and find_lost_shards(store, manifest) and read_run(store, JOB) in (None, manifest.run):
            store.write_json(JOB, JobRecord(**manifest.job_fields()).to_json(), guard=guard)
            store.remove_guarded([MANIFEST], guard)


def abandon_update(store: Store, heartbeats: Heartbeats, job: JobRecord) -> None:
    """Go back to the table that an unfinished update began from."""

    def has_moved_on() -> bool:
        runs = read_runs(store)
        return runs.job != job.run or runs.manifest == job.run

    with hold_lock(store, heartbeats, "call the update off", has_moved_on) as guard:
        if guard and (base := read_manifest(store)):
            store.write_json(JOB, JobRecord(**base.job_fields()).to_json(), guard=guard)
            store.revoke_staged()


def _remove_table(store: Store, job: JobRecord, guard: Guard) -> None:
    """Remove the manifest first and keep the job record, so that a kill leaves an unfinished table of the old kind.

    The card stays, with whatever its owner has added, until the new table renews it.
    """
    if not store.exists(JOB):
        store.write_json(JOB, job.to_json(), guard=guard)
    shards = [f"{DATA}/{name}" for name in store.list(DATA) if SHARD_NAME.fullmatch(name)]
    work = [f"{folder}/{name}" for folder in (PARTIAL, SUMS) for name in store.list(folder)]
    projection = [PROJECTION] if job.projection else []
    store.remove_guarded([MANIFEST, *shards, *work, *projection], guard)
