"""How a job's shards become a finished table, or part of one."""

import logging
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from ...storage.ownership import CARD, DATA, JOB, MANIFEST, PARTIAL, PROJECTION, RUNS, SHARD_NAME, SUMS
from ...storage.store import Guard, Revoked, Store
from ...table.card import renew_card
from ...table.manifest import describe_columns, list_versions, read_manifest, read_run
from ...table.records import Manifest, ShardEntry, Tally
from ...table.vectors import VECTORS
from ..launch.claims import ANSWERS, Claims
from ..protocol.folder import JobFolder
from ..protocol.lock import hold_lock
from .dropping import Remainder, drop_rows

if TYPE_CHECKING:
    from .merging import Merged, Merger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finisher:
    folder: JobFolder
    claims: Claims
    schema: pa.Schema  # of the planned shards
    merger: "Merger | None" = None
    count_rows: Callable[[pa.Table], Tally] | None = None
    entries: Sequence[str] | None = None  # of words.only
    found: Mapping[str, int] | None = None  # their occurrences, where the rows are a sample

    def finish(self) -> None:
        """Share what is left after the last shard, then have one worker publish. Raise Revoked if work is missing."""
        folder, store = self.folder, self.folder.store
        base = read_manifest(store) if folder.job.generation else None
        folder.guard()
        if folder.job.generation and not base:
            raise Revoked("the table to update is gone")
        remainder = drop_rows(folder, self.claims, base, self.count_rows)
        merged = self.merger.merge(folder, self.claims, base, remainder.affected) if self.merger else None
        with hold_lock(store, self.claims.heartbeats, "write the manifest", folder.is_finished) as guard:
            if guard:
                folder.guard()
                self._publish(self._make_manifest(base, remainder, merged), guard)

    def _make_manifest(self, base: Manifest | None, remainder: Remainder, merged: "Merged | None") -> Manifest:
        folder, job, heartbeat = self.folder, self.folder.job, self.claims.heartbeat

        def describe(names: Sequence[str]) -> tuple[list[ShardEntry], list[Tally]]:
            footers = folder.read_footers(names, heartbeat)
            return list(map(ShardEntry.of, map(posixpath.basename, names), footers)), list(footers)

        planned, tallies = describe(
            [] if merged and not job.keeps_sums else list(map(folder.name, range(folder.total)))
        )
        kept, before = remainder.describe(folder, heartbeat, keep_one=not planned)
        tally = Tally.add_up([before, *([merged.tally] if merged else tallies)])
        shards, schema = (describe(merged.shards)[0], merged.schema) if merged else ([*kept, *planned], self.schema)
        totals = [entry.name for entry in describe(merged.totals)[0]] if merged else []
        rows, entries = sum(shard.rows for shard in shards), None
        if self.entries is not None and not job.began_in_format_1 and not (base and base.entries is None):
            counts = tally.entry_counts
            found = counts if self.found is None else self.found
            entries = {entry: {"found": found.get(entry, 0), "kept": counts.get(entry, 0)} for entry in self.entries}
        updates = [*job.updates[:-1], *(replace(one, rows=rows) for one in job.updates[-1:])]
        return Manifest(
            **replace(job, updates=updates).hide_paths().job_fields(),
            rows=rows,
            dim=schema.field(VECTORS).type.list_size,
            status_counts=tally.status_counts,
            entries=entries,
            columns=describe_columns(schema),
            backend=tally.backend,
            precision=tally.precision,
            device=tally.device,
            versions=list_versions(),
            shards=shards,
            sums=[*kept, *planned] if merged else [],
            totals=totals,
        )

    def _publish(self, manifest: Manifest, guard: Guard) -> None:
        """Put the shards in place, then the manifest. Readers that go by the manifest see one table or the other."""
        store, job = self.folder.store, self.folder.job
        if job.generation:
            staged = set(store.list(PARTIAL))
            for name in (shard.name for shard in manifest.shards if shard.name in staged):
                store.copy(f"{PARTIAL}/{name}", f"{DATA}/{name}", guard)
        else:
            if store.exists(fitted := f"{RUNS}/{job.run}.safetensors"):
                store.copy(fitted, PROJECTION, guard)
            store.remove_guarded(list_strays(store, manifest), guard)
            store.write(CARD, renew_card(store.read(CARD), manifest), guard=guard)
        store.write_json(
            MANIFEST,
            manifest.to_json(),
            indent=None if len(manifest.inputs) + len(manifest.shards) > 500 else 1,
            guard=guard,
        )
        _clear_up(store, manifest, guard)


def list_strays(store: Store, manifest: Manifest) -> list[str]:
    """List the files in data/ that have a shard's name and are not part of the table."""
    listed = {shard.name for shard in manifest.shards}
    return [f"{DATA}/{name}" for name in store.list(DATA) if name not in listed and SHARD_NAME.fullmatch(name)]


def clear_up_table(store: Store, claims: Claims, manifest: Manifest) -> None:
    """Do what a worker that was killed just after writing the manifest left undone, and renew a format 1 card."""

    def is_needless() -> bool:
        if read_run(store, MANIFEST) != manifest.run or read_run(store, JOB) not in (None, manifest.run):
            return True
        return not (_list_leftovers(store, manifest) or list_strays(store, manifest) or _is_card_stale(store, manifest))

    with hold_lock(store, claims.heartbeats, "clear up", is_needless) as guard:
        if guard:
            _clear_up(store, manifest, guard)


def _clear_up(store: Store, manifest: Manifest, guard: Guard) -> None:
    store.remove_guarded(list_strays(store, manifest), guard)
    if _is_card_stale(store, manifest):  # after the shards, or `datasets` could cache a mix under the new card
        store.write(CARD, renew_card(store.read(CARD), manifest), guard=guard)
    guard()
    store.revoke_staged()
    answers = [f"{ANSWERS}/{name}" for name in store.list(ANSWERS) if not name.startswith("model-")]
    store.remove_guarded([*answers, *_list_leftovers(store, manifest)], guard)


def _list_leftovers(store: Store, manifest: Manifest) -> list[str]:
    needed = {f"{SUMS}/{name}" for name in [*(entry.name for entry in manifest.sums), *manifest.totals]}
    needed |= {f"{RUNS}/{manifest.run}.json", f"{RUNS}/{manifest.run}.safetensors"}
    files = [f"{folder}/{name}" for folder in (SUMS, RUNS, PARTIAL) for name in store.list(folder)]
    return [file for file in files if file not in needed]


def _is_card_stale(store: Store, manifest: Manifest) -> bool:
    card = store.read(CARD)
    return card != renew_card(card, manifest)
