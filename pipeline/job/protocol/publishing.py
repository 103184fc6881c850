"""Writing the manifest that completes a job, and removing what the table no longer needs. Both need the lock."""

from ...storage.ownership import CARD, DATA, MANIFEST, PARTIAL, PROJECTION, RUNS, SHARD_NAME, SUMS
from ...storage.store import Guard, Store
from ...table.card import renew_card
from ...table.records import Manifest
from .folder import read_runs
from .heartbeats import Heartbeats
from .lock import hold_lock
from .tasks import CACHED_RESULTS

MODEL_DIGESTS = "model"  # the one cached result that outlasts its job, so that a rerun does not hash the model
_MOST_INDENTED = 500  # inputs and shards. A larger manifest is written on one line


def publish_table(store: Store, manifest: Manifest, guard: Guard) -> None:
    """Put the shards in place, then the manifest. Readers that go by the manifest see one table or the other."""
    if manifest.generation:
        staged = set(store.list(PARTIAL))
        for name in (shard.name for shard in manifest.shards if shard.name in staged):
            store.copy(f"{PARTIAL}/{name}", f"{DATA}/{name}", guard)
    else:
        fitted = f"{RUNS}/{manifest.run}.safetensors"
        if store.exists(fitted):
            store.copy(fitted, PROJECTION, guard)
        _settle_data(store, manifest, guard)
    is_large = len(manifest.inputs) + len(manifest.shards) > _MOST_INDENTED
    store.write_json(MANIFEST, manifest.to_json(), indent=None if is_large else 1, guard=guard)
    _tidy(store, manifest, guard)


def tidy_table(store: Store, heartbeats: Heartbeats, manifest: Manifest) -> None:
    """Do what a worker that was killed just after writing the manifest has left undone."""

    def is_tidy_or_has_moved_on() -> bool:
        runs = read_runs(store)
        if runs.manifest != manifest.run or runs.job not in (None, manifest.run):
            return True
        card = store.read(CARD)
        has_leftovers = _list_leftovers(store, manifest) or list_strays(store.list(DATA), manifest)
        return not has_leftovers and card == renew_card(card, manifest)

    with hold_lock(store, heartbeats, "tidy up", is_tidy_or_has_moved_on) as guard:
        if guard:
            _tidy(store, manifest, guard)


def list_strays(names: list[str], manifest: Manifest) -> list[str]:
    """List those of the files in data/ that have a shard's name and are not part of the table."""
    listed = {shard.name for shard in manifest.shards}
    return [f"{DATA}/{name}" for name in names if name not in listed and SHARD_NAME.fullmatch(name)]


def _settle_data(store: Store, manifest: Manifest, guard: Guard) -> None:
    """Remove stray shards, and only then renew the card, or `datasets` could cache a mix under the new one."""
    store.remove_guarded(list_strays(store.list(DATA), manifest), guard)
    card = store.read(CARD)
    renewed = renew_card(card, manifest)
    if renewed != card:
        store.write(CARD, renewed, guard=guard)


def _tidy(store: Store, manifest: Manifest, guard: Guard) -> None:
    _settle_data(store, manifest, guard)
    guard()
    store.revoke_staged()
    cached = [name for name in store.list(CACHED_RESULTS) if not name.startswith(f"{MODEL_DIGESTS}-")]
    store.remove_guarded([*(f"{CACHED_RESULTS}/{name}" for name in cached), *_list_leftovers(store, manifest)], guard)


def _list_leftovers(store: Store, manifest: Manifest) -> list[str]:
    needed = {f"{SUMS}/{name}" for name in manifest.sum_files}
    needed |= {f"{RUNS}/{manifest.run}.json", f"{RUNS}/{manifest.run}.safetensors"}
    files = [f"{folder}/{name}" for folder in (SUMS, RUNS, PARTIAL) for name in store.list(folder)]
    return [file for file in files if file not in needed]
