"""Writing the manifest that completes a job, and removing what the table no longer needs. Both need the lock."""

from collections.abc import Iterable

from ...settings.schema import CardSettings
from ...storage.ownership import CARD, DATA, HISTORY, MANIFEST, PARTIAL, PROJECTION, RUNS, SUMS
from ...storage.seals import seal_record
from ...storage.store import Guard, Store
from ...storage.swap import can_swap, swap_folder
from ...table.card import renew_card
from ...table.changes import name_history
from ...table.manifest import DamagedRecord, read_manifest
from ...table.reader import read_sound_projection
from ...table.records import JobRecord, Manifest
from .folder import read_runs
from .heartbeats import Heartbeats
from .lock import hold_lock
from .tasks import CACHED_RESULTS

MODEL_DIGESTS = "model"  # the only cached result that is kept after a job, so that a rerun need not hash the model
_MOST_MODEL_DIGESTS = 16  # each copy of the model has its own cache entry
_MOST_INDENTED = 500  # a manifest with more inputs and shards than this is written without indentation
BACKUP = ".manifest.json"  # the suffix of the manifest's backup in runs/


def publish_table(store: Store, manifest: Manifest, guard: Guard) -> None:
    """Write the manifest, and make data/ match it. A reader of the manifest sees either the old or the new table.

    An update swaps data/ atomically after writing the manifest. If the storage cannot do that, the new shards are
    copied in before the manifest is written, and the card lists the table's files by name.
    """
    if not manifest.generation:
        _restore_projection(store, manifest, guard)
        _sync_data(store, manifest, guard)
    elif not can_swap(store, DATA):
        for name in _list_waiting(store, manifest):
            store.copy(f"{PARTIAL}/{name}", f"{DATA}/{name}", guard)
    _write_manifest(store, _name_backup(manifest), manifest, guard)
    _write_manifest(store, MANIFEST, manifest, guard)
    _tidy(store, manifest, guard)


def tidy_table(store: Store, heartbeats: Heartbeats, manifest: Manifest, own: CardSettings) -> None:
    """Finish the cleanup if a worker was killed after writing the manifest, and apply the card.* settings."""

    def is_tidy_or_superseded() -> bool:
        runs = read_runs(store)
        if runs.manifest != manifest.run or runs.job not in (None, manifest.run):
            return True
        if _list_leftovers(store, manifest) or list_strays(store.list(DATA), manifest):
            return False
        if _list_projections_to_restore(store, manifest):
            return False
        card = store.read(CARD)
        is_current = card == renew_card(card, manifest, not can_swap(store, DATA), own)
        return is_current and store.exists(_name_backup(manifest))

    with hold_lock(store, heartbeats, "tidy up", is_tidy_or_superseded) as guard:
        if guard:
            if not store.exists(_name_backup(manifest)):
                _write_manifest(store, _name_backup(manifest), manifest.hide_paths(), guard)
            _tidy(store, manifest, guard, own)


def read_backup(store: Store, job: JobRecord) -> Manifest | None:
    """Read the backup of an update's manifest, or of its base's manifest if the update is unfinished."""
    found = {}
    for name in (name for name in store.list(RUNS) if name.endswith(BACKUP)):
        try:
            backup = read_manifest(store, f"{RUNS}/{name}")
        except DamagedRecord:
            return None
        if backup and (backup.run == job.run or backup.generation == job.generation - 1):
            found[backup.generation] = backup
    return found[max(found)] if found else None


def restore_manifest(store: Store, heartbeats: Heartbeats, job: JobRecord) -> None:
    """Restore an updated table's lost manifest from its backup."""
    with hold_lock(store, heartbeats, "restore the manifest", lambda: read_runs(store) != (job.run, None)) as guard:
        if guard and (backup := read_backup(store, job)):
            _write_manifest(store, MANIFEST, backup, guard)


def find_projection_copy(store: Store, job: JobRecord) -> bytes | None:
    """Read an intact copy of a job's projection from runs/. In an unfinished update it has the base's run id."""
    names = [f"{RUNS}/{name}" for name in store.list(RUNS) if name.endswith(".safetensors")] if job.projection else []
    return next(filter(None, (read_sound_projection(store, job, name) for name in names)), None)


def drop_cached_results(store: Store) -> None:
    """Remove the cached results of a finished run. A worker that still needs a result computes it again."""
    for name in _list_cached_results(store):
        store.remove(name)


def list_strays(names: Iterable[str], manifest: Manifest) -> list[str]:
    """List the files in data/ that are named like shards but are not in the manifest."""
    listed = {shard.name for shard in manifest.shards}
    return [f"{DATA}/{name}" for name in names if name not in listed and manifest.is_shard_name(name)]


def _write_manifest(store: Store, name: str, manifest: Manifest, guard: Guard) -> None:
    is_large = len(manifest.inputs) + len(manifest.shards) > _MOST_INDENTED
    store.write_json(name, seal_record(manifest.to_json()), indent=None if is_large else 1, guard=guard)


def _name_backup(manifest: Manifest) -> str:
    return f"{RUNS}/{manifest.run}{BACKUP}"


def _list_waiting(store: Store, manifest: Manifest) -> list[str]:
    staged = set(store.list(PARTIAL))
    return [shard.name for shard in manifest.shards if shard.name in staged]


def _list_projections_to_restore(store: Store, manifest: Manifest) -> dict[str, bytes]:
    """Map the path of the projection or of its backup, if it is missing or damaged, to the intact content."""
    if not manifest.projection:
        return {}
    names = [PROJECTION, f"{RUNS}/{manifest.run}.safetensors"]
    found = {name: read_sound_projection(store, manifest, name) for name in names}
    intact = found[PROJECTION] or find_projection_copy(store, manifest)
    return {name: intact for name in names if not found[name]} if intact else {}


def _restore_projection(store: Store, manifest: Manifest, guard: Guard) -> None:
    for name, content in _list_projections_to_restore(store, manifest).items():
        store.write(name, content, guard=guard)


def _sync_data(store: Store, manifest: Manifest, guard: Guard, own: CardSettings | None = None) -> None:
    """Make data/ hold exactly the manifest's shards, and update the card.

    The card must always match the files that it selects, or `datasets` could cache one table under another's card.
    """
    names = store.list(DATA)
    strays = set(list_strays(names, manifest))
    waiting = set(_list_waiting(store, manifest)) - set(names)
    swaps = can_swap(store, DATA)
    if swaps and (strays or waiting):
        files = {name: f"{DATA}/{name}" for name in names if f"{DATA}/{name}" not in strays}
        swap_folder(store, DATA, files | {name: f"{PARTIAL}/{name}" for name in waiting}, guard)
    elif waiting:
        for name in sorted(waiting):
            store.copy(f"{PARTIAL}/{name}", f"{DATA}/{name}", guard)
    card = store.read(CARD)
    renewed = renew_card(card, manifest, not swaps, own)
    if renewed != card:
        store.write(CARD, renewed, guard=guard)
    if not swaps:
        store.remove_guarded(sorted(strays), guard)


def _tidy(store: Store, manifest: Manifest, guard: Guard, own: CardSettings | None = None) -> None:
    _restore_projection(store, manifest, guard)
    _sync_data(store, manifest, guard, own)
    guard()
    store.revoke_staged()
    store.remove_guarded([*_list_cached_results(store), *_list_leftovers(store, manifest)], guard)


def _list_cached_results(store: Store) -> list[str]:
    names = store.list(CACHED_RESULTS)
    digests = {name for name in names if name.startswith(f"{MODEL_DIGESTS}-")}
    kept = digests if len(digests) <= _MOST_MODEL_DIGESTS else set()
    return [f"{CACHED_RESULTS}/{name}" for name in names if name not in kept]


def _list_leftovers(store: Store, manifest: Manifest) -> list[str]:
    needed = {f"{SUMS}/{entry.name}" for entry in (*manifest.sums, *manifest.totals)}
    needed |= {f"{RUNS}/{manifest.run}.json", f"{RUNS}/{manifest.run}.safetensors", _name_backup(manifest)}
    needed |= {manifest.index_path, manifest.dropped_ids_path}
    needed |= {name_history(update.run) for update in manifest.updates if update.version}
    files = [f"{folder}/{name}" for folder in (SUMS, RUNS, PARTIAL, HISTORY) for name in store.list(folder)]
    return [file for file in files if file not in needed]
