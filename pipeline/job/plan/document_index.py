"""The index of a table's documents: a Parquet file with the doc_index and the hashes of each document.

Every job writes a new one when it is recorded. A table of an earlier release has none, and a damaged one counts as
absent, so a reader must expect that some documents are not in it.
"""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ...arrays import Ranges, is_among
from ...corpus.plan.files import FilePlan
from ...corpus.plan.hashes import BAD_RECORD, HASH_NAMES
from ...corpus.plan.shards import Segment
from ...storage.store import Store
from ...table.records import JobRecord
from ...table.shards import BadShard, open_shard, write_shard
from ..protocol.tasks import Workspace
from .planner import read_file_plan

log = logging.getLogger(__name__)

SCHEMA = pa.schema([("doc_index", pa.int64()), *((name, pa.uint64()) for name in HASH_NAMES)])


def index_records(file: FilePlan, first: int = 0, end: int | None = None, doc_index: int = 0) -> pa.Table:
    """Return index entries for a file's valid records from `first` to `end`. `doc_index` is that of `first`."""
    hashes = file.record_hashes[first:end]
    is_good = hashes[:, 0] != BAD_RECORD
    return pa.table([doc_index + np.flatnonzero(is_good), *hashes[is_good].T], schema=SCHEMA)


def read_index(store: Store, table: JobRecord, ranges: Ranges) -> pa.Table:
    """Read the entries of the documents that lie in some ranges of doc_index."""
    parts = (part.filter(is_among(part["doc_index"], ranges)) for part in _read_parts(store, table))
    return pa.concat_tables([SCHEMA.empty_table(), *parts])


def write_index(workspace: Workspace, base: JobRecord | None, segments: Iterable[Segment], job: JobRecord) -> None:
    """Write a job's document index: the entries of `base` that are not dropped, then those of the new segments."""

    def list_parts() -> Iterator[pa.Table]:
        for part in _read_parts(workspace.store, base) if base else ():
            yield part.filter(~is_among(part["doc_index"], job.dropped))
        for segment in segments:
            workspace.report_progress()
            if file := read_file_plan(workspace.cache, segment.plan_name):
                yield index_records(file, segment.first, segment.end, segment.doc_index)

    assert job.document_index
    write_shard(workspace.store, job.document_index, SCHEMA, list_parts(), lambda: {"fingerprint": job.fingerprint})


def _read_parts(store: Store, table: JobRecord) -> Iterator[pa.Table]:
    if not table.document_index:
        return
    try:
        with open_shard(store, table.document_index) as index:
            yield from index.read_groups()
    except (FileNotFoundError, BadShard):
        log.warning("The index of the table's documents is missing or damaged. The update does without it.")
