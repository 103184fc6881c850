"""The job that joins a table's small shards. It is an update that needs no corpus and no model."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...runtime.logs import pluralize
from ...runtime.progress import format_size
from ...settings.schema import Settings
from ...storage.ownership import DATA
from ...storage.store import Revoked, Store
from ...table.manifest import read_manifest
from ...table.records import COMPACT, JobRecord, Manifest, ShardEntry, Update
from ..protocol.folder import open_part
from ..protocol.recording import Draft
from ..protocol.reporting import format_now
from ..protocol.tasks import Executor, ShardFormat, ShardTasks
from .table_job import TableJob


@dataclass(frozen=True)
class CompactedTable:
    """Describes the table that is already in the folder, with its small shards joined up to this size."""

    max_bytes: int


class CompactionJob(TableJob):
    def __init__(self, settings: Settings, executor: Executor, kind: CompactedTable) -> None:
        super().__init__(settings, executor)
        self._max_bytes = kind.max_bytes

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> Draft | None:
        # Only tables of occurrences are compacted. Other tables already have shards of the full size.
        joined = _group_small_shards(base.shards, self._max_bytes) if base.has_occurrences else []
        if not joined:
            return None
        update = Update(run=uuid.uuid4().hex, mode=COMPACT, time=format_now())
        carried = {"shard_names_hash": base.hash_shard_names(), "document_index": base.index_path}
        return Draft(base.follow_with(update, joined=joined, **carried))

    def estimate(self, draft: Draft, missing: Sequence[int]) -> str:
        names = {name for names in draft.record.joined for name in names}
        size = format_size(sum(size for name, size in self._executor.store.list_sizes(DATA).items() if name in names))
        return f"Expect to join {pluralize(len(names), 'shard')} and {size} into {len(draft.record.joined):,}."


def list_compaction_tasks(store: Store, job: JobRecord) -> ShardTasks:
    """Describe a compaction, which has no planned shards. Any run can finish one, since it needs only the table."""
    base = read_manifest(store)
    if not base or base.run == job.run:
        raise Revoked("the table has moved on")
    with open_part(store, base.run, f"{DATA}/{job.joined[0][0]}") as shard:
        tasks = ShardTasks(job=job, format=ShardFormat(schema=shard.schema))
    if base.entries is None:
        return tasks
    return replace(tasks, entries=list(base.entries), found={name: one["found"] for name, one in base.entries.items()})


def _group_small_shards(shards: Sequence[ShardEntry], max_bytes: int) -> list[list[str]]:
    """Group consecutive small shards of one split. Shards of half the limit or more are not copied again."""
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
