"""A snapshot of a table's folder. This is the only module that determines a job's phase."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ..storage.ownership import DATA, PROJECTION
from ..storage.store import Store
from ..table.manifest import read_job, read_manifest
from ..table.reader import read_sound_projection
from ..table.records import JobRecord, Manifest
from .plan.planner import is_planning
from .protocol.folder import Runs, read_runs
from .protocol.heartbeats import Heartbeats
from .protocol.publishing import find_projection_copy, list_strays, read_backup
from .protocol.sums_folder import open_folder


class Phase(Enum):
    EMPTY = auto()  # no job is recorded
    EMBEDDING = auto()  # planned shards are missing
    FINISHING = auto()  # all planned shards exist, and the job's manifest is not written yet
    ORPHANED = auto()  # an update is recorded, and the manifest that it starts from is gone
    DAMAGED = auto()  # the manifest is this job's, and lists files that are missing or have another size
    UNTIDY = auto()  # the manifest is this job's, but data/ does not match it or a file needs restoring
    PLANNING = auto()  # the table is whole, and a worker is comparing the corpus with it
    COMPLETE = auto()

    @property
    def is_published(self) -> bool:
        """Tell whether the manifest is that of the recorded job."""
        return self in (Phase.DAMAGED, Phase.UNTIDY, Phase.PLANNING, Phase.COMPLETE)


@dataclass(frozen=True)
class Snapshot:
    phase: Phase
    runs: Runs
    job: JobRecord | None = None
    manifest: Manifest | None = None  # during an update, the manifest of the base table
    done: Mapping[str, range] = field(default_factory=dict)  # each finished file, with its planned shards
    lost: tuple[str, ...] = ()  # the paths of the manifest's files that are missing or truncated
    has_backup: bool = False  # the manifest is gone, and a backup of it exists
    can_update: bool = False
    restorable: tuple[str, ...] = ()  # files that are missing or damaged, and that tidying restores from a copy

    @property
    def shards_done(self) -> int:
        return sum(map(len, self.done.values()))

    def is_current(self, store: Store) -> bool:
        """Tell whether the folder still has this snapshot's job and manifest. It costs two small reads."""
        return read_runs(store) == self.runs


def read_snapshot(store: Store, heartbeats: Heartbeats) -> Snapshot:
    """Take a consistent snapshot of the folder, retrying if a job is recorded or finished while it is read."""
    while True:
        snapshot = _read_once(store, heartbeats, read_runs(store))
        found = Runs(snapshot.runs.job and _run_of(snapshot.job), _run_of(snapshot.manifest))
        if found == snapshot.runs and snapshot.is_current(store):
            return snapshot


def _read_once(store: Store, heartbeats: Heartbeats, runs: Runs) -> Snapshot:
    manifest = read_manifest(store) if runs.manifest else None
    # A manifest contains its whole job record, so it serves even if .wordtable/ is lost.
    job = manifest if runs.job in (None, runs.manifest) else read_job(store)
    if not job:
        return Snapshot(Phase.EMPTY, runs)
    folder = open_folder(store, job)
    snapshot = Snapshot(Phase.EMBEDDING, runs, job, manifest, can_update=folder.can_update(manifest))
    if manifest and manifest is job:
        return _read_published(store, heartbeats, snapshot, manifest)
    snapshot = replace(snapshot, done=folder.list_done())
    if job.generation and not manifest:
        return replace(snapshot, phase=Phase.ORPHANED, has_backup=bool(read_backup(store, job)))
    return snapshot if snapshot.shards_done < job.planned_shards else replace(snapshot, phase=Phase.FINISHING)


def _read_published(store: Store, heartbeats: Heartbeats, snapshot: Snapshot, manifest: Manifest) -> Snapshot:
    sizes = store.list_sizes(DATA)
    lost = tuple(open_folder(store, manifest).list_lost(manifest, sizes))
    if manifest.projection and not read_sound_projection(store, manifest):
        if find_projection_copy(store, manifest):
            snapshot = replace(snapshot, restorable=(PROJECTION,))
        else:
            lost = (PROJECTION, *lost)
    if lost:
        return replace(snapshot, phase=Phase.DAMAGED, lost=lost)
    is_waiting = any(shard.name not in sizes for shard in manifest.shards)
    if snapshot.restorable or is_waiting or list_strays(sizes, manifest):
        return replace(snapshot, phase=Phase.UNTIDY)
    if is_planning(store) and any(heartbeats.find_alive()):
        return replace(snapshot, phase=Phase.PLANNING)
    return replace(snapshot, phase=Phase.COMPLETE)


def _run_of(record: JobRecord | None) -> str | None:
    return record.run if record else None
