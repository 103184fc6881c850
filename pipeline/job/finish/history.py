"""Writing the history of an update: a digest of each document's rows before it and after it. See `table/changes.py`."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ...arrays import Ranges, is_among, is_in, mix_hashes
from ...storage.ownership import find_shard_split
from ...storage.store import Revoked
from ...table.changes import HISTORY_SCHEMA, name_history
from ...table.records import JobRecord, overlaps
from ...table.shards import BadShard, ShardFile, open_shard, write_shard
from ...table.vectors import vectors_of
from ...vector_columns import list_vector_columns
from ..protocol.folder import JobFolder, open_part
from ..protocol.tasks import Executor, Task, Workspace, find_cached_result
from .rewriting import Remainder, narrow_ranges


def write_history(executor: Executor, job: JobRecord, remainder: Remainder, new_shards: Sequence[str]) -> None:
    """Have the rows that the update removes and adds digested, and store the digests that do not cancel out."""
    assert remainder.base
    dropped = np.array(job.dropped, np.int64)
    digestions = {}
    for path in remainder.rewritten:
        ranges = None if job.retyped else narrow_ranges(dropped, remainder.parts[path])
        digestions[path] = partial(_digest_old, job, remainder.base.run, path, ranges)
    before = len(digestions)
    for path in [*(remainder.rewritten.values() if job.retyped else ()), *new_shards]:
        digestions[path] = partial(_digest_new, job, path)
    outputs = [find_cached_result(executor.workspace, "digests", [job.run, path]).path for path in digestions]
    executor.run(list(map(Task, outputs, digestions.values())), "digest a shard")
    combining = partial(_combine, job, outputs[:before], outputs[before:])
    executor.run([Task(name_history(job.run), combining)], "write the history")


def _digest_old(
    job: JobRecord, base_run: str, path: str, ranges: Ranges | None, output: str, workspace: Workspace
) -> None:
    with open_part(workspace.store, base_run, path) as shard:
        digests = _digest_documents(shard, path, ranges, False, workspace)
    write_shard(workspace.cache, output, HISTORY_SCHEMA, [digests], lambda: {"fingerprint": job.fingerprint})


def _digest_new(job: JobRecord, path: str, output: str, workspace: Workspace) -> None:
    with JobFolder(workspace.store, job).open_own(path) as shard:
        digests = _digest_documents(shard, path, None, True, workspace)
    write_shard(workspace.cache, output, HISTORY_SCHEMA, [digests], lambda: {"fingerprint": job.fingerprint})


def _digest_documents(
    shard: ShardFile, path: str, ranges: Ranges | None, is_added: bool, workspace: Workspace
) -> pa.Table:
    """Add up the hashes of each document's rows, for the documents in `ranges`, or else for all."""
    split = find_shard_split(posixpath.basename(path)) or ""
    bounds = enumerate(shard.list_bounds("doc_index"))
    groups = [number for number, (first, last) in bounds if ranges is None or overlaps(first, last, ranges)]
    sums = [HISTORY_SCHEMA.empty_table().select(["doc_index", "doc_id", "digest"])]
    for rows in shard.read_groups(None, groups):
        workspace.report_progress()
        rows = rows if ranges is None else rows.filter(is_among(rows["doc_index"], ranges))
        doc_index, starts = np.unique(rows["doc_index"].to_numpy(), return_index=True)
        hashes = mix_hashes(np.full(len(rows), xxh3_64_intdigest(split.encode()), np.uint64), *_hash_columns(rows))
        sums.append(
            pa.table([doc_index, rows["doc_id"].take(starts), np.add.reduceat(hashes, starts)], sums[0].column_names)
        )
    found = pa.concat_tables(sums).group_by(["doc_index", "doc_id"], use_threads=False).aggregate([("digest", "sum")])
    constants = [pa.repeat(value, len(found)) for value in (split, is_added)]
    return pa.table([found["doc_index"], found["doc_id"], found["digest_sum"], *constants], schema=HISTORY_SCHEMA)


def _hash_columns(rows: pa.Table) -> Iterator[np.ndarray]:
    """Yield the hashes of the values in each column but doc_index."""
    vector_names = {column.name for column in list_vector_columns(rows.schema)}
    for name in rows.drop_columns("doc_index").column_names:
        column = rows[name].combine_chunks()
        if name in vector_names:
            yield np.fromiter(map(xxh3_64_intdigest, vectors_of(rows, name)), np.uint64, len(rows))
        elif pa.types.is_nested(column.type) or pa.types.is_float16(column.type):
            yield _hash_values(column)
        else:
            coded = column.dictionary_encode(null_encoding="encode")
            yield _hash_values(coded.dictionary)[coded.indices.to_numpy()]


def _hash_values(values: pa.Array) -> np.ndarray:
    return np.array([xxh3_64_intdigest(ascii(value).encode()) for value in values.to_pylist()], np.uint64)


def _combine(job: JobRecord, removed: Sequence[str], added: Sequence[str], output: str, workspace: Workspace) -> None:
    """Write the history. A digest covers the document's id, so one that is both removed and added is no change."""

    def read(paths: Sequence[str]) -> Iterator[pa.Table]:
        for path in paths:
            workspace.report_progress()
            try:
                with open_shard(workspace.cache, path) as digests:
                    yield from digests.read_groups()
            except (FileNotFoundError, BadShard):
                workspace.cache.remove(path)
                raise Revoked("the digests of a shard have to be computed again") from None

    def read_digests(paths: Sequence[str]) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.uint64), *(rows["digest"].to_numpy() for rows in read(paths))])

    before, after = read_digests(removed), read_digests(added)
    is_changed = ~np.concatenate([is_in(before, after), is_in(after, before)])

    def keep_changed(groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
        start = 0
        for rows in groups:
            yield rows.filter(is_changed[start : start + len(rows)])
            start += len(rows)

    JobFolder(workspace.store, job).write(output, HISTORY_SCHEMA, keep_changed(read([*removed, *added])))
