"""The job that joins a table's small shards. It is an update that needs no corpus and no model."""

import uuid
from collections.abc import Sequence

from ...runtime.logs import pluralize
from ...runtime.progress import format_size
from ...storage.ownership import DATA
from ...storage.store import Revoked, Store
from ...table.manifest import read_manifest
from ...table.records import COMPACT, JobRecord, Manifest, ShardEntry, Update
from ...table.shards import open_shard
from ..finish.assembly import ShardFormat
from ..finish.finisher import Finisher
from ..protocol.folder import reading_base
from ..protocol.recording import Draft
from ..protocol.reporting import format_now
from ..protocol.tasks import Executor


class CompactionJob:
    """A `TableChange`."""

    def __init__(self, max_bytes: int, executor: Executor) -> None:
        self._max_bytes = max_bytes
        self._store = executor.workspace.store

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> Draft | None:
        # The shards of any other table are as large as they can be.
        joined = _group_small_shards(base.shards, self._max_bytes) if base.has_occurrences else []
        if not joined:
            return None
        update = Update(run=uuid.uuid4().hex, mode=COMPACT, time=format_now(), documents_embedded=0)
        return Draft(base.follow_with(update, joined=joined, shard_names_hash=base.hash_shard_names()))

    def make_finisher(self, job: JobRecord) -> Finisher:
        return make_compaction_finisher(self._store, job)

    def estimate(self, draft: Draft | None) -> str:
        base = read_manifest(self._store)
        assert draft
        assert base
        names = {name for names in draft.record.joined for name in names}
        size = format_size(sum(shard.bytes for shard in base.shards if shard.name in names))
        return f"Expect to join {pluralize(len(names), 'shard')} and {size} into {len(draft.record.joined):,}."

    def conclude(self, manifest: Manifest) -> None:
        """Do nothing: every row is as it was."""


def make_compaction_finisher(store: Store, job: JobRecord) -> Finisher:
    """Make the finisher of a compaction, which takes the columns and the counts from the table."""
    base = read_manifest(store)
    if not base or base.run == job.run:
        raise Revoked("the table has moved on")
    path = f"{DATA}/{job.joined[0][0]}"
    with reading_base(store, base.run, path), open_shard(store, path) as shard:
        shards = ShardFormat(schema=shard.schema)
    if base.entries is None:
        return Finisher(job, shards)
    return Finisher(job, shards, list(base.entries), {entry: count["found"] for entry, count in base.entries.items()})


def _group_small_shards(shards: Sequence[ShardEntry], max_bytes: int) -> list[list[str]]:
    """Group consecutive shards of one split. One of half the size is left alone, lest it be copied every night."""
    groups: list[list[ShardEntry]] = []
    room = 0
    for shard in shards:
        if shard.bytes >= max_bytes / 2:
            room = 0
        elif shard.bytes <= room and shard.split == groups[-1][0].split:
            groups[-1].append(shard)
            room -= shard.bytes
        else:
            groups.append([shard])
            room = max_bytes - shard.bytes
    return [[shard.name for shard in group] for group in groups if len(group) > 1]
