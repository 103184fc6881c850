"""The index of a table's documents: a Parquet file with the doc_index and the hashes of each document in the table.

A job writes its index when it is recorded. In memory, the entries are a structured array in order of doc_index.
"""

import logging
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ...arrays import Flags, is_among, mix_hashes
from ...corpus.plan.files import FilePlan
from ...corpus.plan.hashes import BAD_RECORD, HAS_OWN_ID, HASH_NAMES
from ...corpus.plan.shards import SKIP, Plan
from ...storage.store import Revoked, Store
from ...table.records import JobRecord
from ...table.shards import BadShard, open_shard, write_shard
from ..protocol.tasks import Workspace
from .dropped_ids import DroppedIds
from .planner import read_file_plan

log = logging.getLogger(__name__)

ENTRY = np.dtype([("doc_index", "i8"), ("id_hash", "u8"), ("text_hash", "u8"), ("values_hash", "u8"), ("item", "u4")])
UNKNOWN_TEXT = 0  # the text_hash of a document whose rows cannot be reused
_SCHEMA = pa.schema([(name, pa.from_numpy_dtype(ENTRY[name])) for name in ("doc_index", *HASH_NAMES)])


def index_records(file: FilePlan, dropped_ids: DroppedIds) -> np.ndarray:
    """Return an entry for each record of a file, bad ones too, with the record's number as its doc_index.

    The model reads a group of corpus.context together, so each member's text_hash covers the group and its place in it.
    """
    entries = np.empty(len(file), ENTRY)
    entries["doc_index"] = np.arange(len(file))
    for place, name in enumerate(HASH_NAMES):
        entries[name] = file.record_hashes[:, place]
    if file.continues.any():
        members = np.flatnonzero(~np.isin(entries["id_hash"], dropped_ids.hashes))
        group = np.cumsum(~file.continues)[members]
        _, starts, owner, sizes = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
        own = entries["text_hash"][members]
        placed = mix_hashes(own, np.arange(len(members)) - starts[owner])
        whole = mix_hashes(placed, np.add.reduceat(placed, starts)[owner])
        entries["text_hash"][members] = np.where(sizes[owner] > 1, whole, own)
    return entries


def has_own_id(entries: np.ndarray) -> Flags:
    return (entries["id_hash"] & HAS_OWN_ID).astype(bool)


def find_record_starts(entries: np.ndarray) -> Flags:
    """Tell for each entry whether it begins a record. Only a record with several items has several entries."""
    is_start = np.ones(len(entries), bool)
    is_start[1:] = (entries["item"][1:] <= entries["item"][:-1]) | (entries["id_hash"][1:] != entries["id_hash"][:-1])
    return is_start


def count_ids(portions: Iterable[np.ndarray]) -> dict[str, int]:
    """Count the ids that several records have, and the documents without an id, as fields of a job record."""
    missing = 0
    ids = [np.zeros(0, np.uint64)]
    for entries in portions:
        missing += int((~has_own_id(entries) & (entries["id_hash"] != BAD_RECORD)).sum())
        ids.append(entries["id_hash"][has_own_id(entries) & find_record_starts(entries)])
    ordered = np.sort(np.concatenate(ids))
    return {"repeated_ids": len(np.unique(ordered[1:][ordered[1:] == ordered[:-1]])), "missing_ids": missing}


def read_index(workspace: Workspace, table: JobRecord) -> np.ndarray:
    return np.concatenate([np.empty(0, ENTRY), *_read_portions(workspace, table)])


def write_index(workspace: Workspace, base: JobRecord | None, plan: Plan, ids: DroppedIds, job: JobRecord) -> None:
    """Write a job's dropped ids, and its index: the entries that it leaves of `base`, and those of its plan."""

    @lru_cache(1)
    def index_file(plan_name: str) -> np.ndarray:
        if (file := read_file_plan(workspace.cache, plan_name)) is None:
            raise Revoked("the plan of a file was removed")
        return index_records(file, ids)

    def list_portions() -> Iterator[np.ndarray]:
        dropped = np.array(job.dropped, np.int64)
        for entries in _read_portions(workspace, base) if base else ():
            yield entries[~is_among(entries["doc_index"], dropped)]
        for number in range(len(plan.shards)):
            workspace.report_progress()
            entries = np.concatenate([index_file(one.plan_name)[one.first : one.end] for _, one in plan.divide(number)])
            entries["doc_index"] = plan.first_doc_index(number) + np.arange(len(entries))
            yield entries[(entries["id_hash"] != BAD_RECORD) & (plan.shards[number].read_origins() != SKIP)]

    if job.dropped_ids:
        workspace.store.write(job.dropped_ids_path, ids.hashes.tobytes())
    store_index(workspace.store, job, list_portions())


def store_index(store: Store, job: JobRecord, portions: Iterable[np.ndarray]) -> None:
    tables = (pa.table([entries[name] for name in _SCHEMA.names], schema=_SCHEMA) for entries in portions)
    write_shard(store, job.index_path, _SCHEMA, tables, lambda: {"fingerprint": job.fingerprint})


def _read_portions(workspace: Workspace, table: JobRecord) -> Iterator[np.ndarray]:
    """Read a table's index. A damaged one is removed, so that the run's next attempt builds it again."""
    store = workspace.cache if workspace.cache.exists(table.index_path) else workspace.store
    try:
        with open_shard(store, table.index_path) as index:
            for rows in index.read_groups():
                workspace.report_progress()
                entries = np.empty(len(rows), ENTRY)
                for name in _SCHEMA.names:
                    entries[name] = rows[name].to_numpy()
                yield entries
    except FileNotFoundError:
        raise Revoked("the index of the table's documents was removed") from None
    except BadShard:
        log.warning("The index of the table's documents is damaged, and is built again.")
        store.remove(table.index_path)
        raise Revoked("the index of the table's documents was damaged") from None
