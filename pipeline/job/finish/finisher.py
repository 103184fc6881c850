"""What follows a job's last planned shard: rewriting old parts, assembling the table, and its manifest."""

import posixpath
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...storage.store import Revoked
from ...table.card import describe_features
from ...table.changes import name_history
from ...table.manifest import describe_columns, list_versions, read_manifest
from ...table.records import JobRecord, Manifest, ShardEntry, Tally
from ...vector_columns import find_dim
from ..protocol.folder import JobFolder
from ..protocol.lock import hold_lock
from ..protocol.publishing import publish_table
from ..protocol.recording import read_recorder
from ..protocol.reporting import format_time
from ..protocol.sums_folder import SumsFolder, open_folder
from ..protocol.tasks import Executor, ShardTasks, Task, Workspace, find_cached_result
from .history import write_history
from .merge_sums import NewFiles, merge_sums
from .rewriting import Remainder, rewrite_parts


def finish_job(executor: Executor, tasks: ShardTasks) -> None:
    """Run a job's final tasks and publish the table, unless another worker does. Raise Revoked if files are missing."""
    store = executor.store
    heartbeats = executor.heartbeats
    job = tasks.job
    folder = open_folder(store, job)
    base = read_manifest(store) if job.generation else None
    folder.guard()
    if job.generation and not base:
        raise Revoked("the table to update is gone")
    remainder = rewrite_parts(executor, folder, tasks.format, base)
    if isinstance(folder, SumsFolder) and tasks.format.grouping:
        new = merge_sums(executor, folder, tasks.format.grouping, remainder)
    else:
        new = NewFiles(folder.name_shards(), folder.name_shards(), [], [])
    if base:
        # Verify rewritten parts, since they replace what may be the only copy of their rows. In a resumed job, verify
        # the new files too, since they may have been damaged while the job was stopped.
        is_resumed = not heartbeats.is_alive(read_recorder(store, job.run))
        others = [*new.shards, *new.sums, *new.totals] if is_resumed else []
        checks = [
            Task(find_cached_result(executor.workspace, "checked", [job.run, path]).path, partial(_check, job, path))
            for path in [*dict.fromkeys(remainder.rewritten.values()), *others]
        ]
        executor.run(checks, "check a shard")
    if job.keeps_history:
        write_history(executor, job, remainder, new.shards)
    with hold_lock(store, heartbeats, "write the manifest", folder.is_finished) as guard:
        if guard:
            folder.guard()
            publish_table(store, _make_manifest(folder, tasks, remainder, new, heartbeats.beat), guard)


def _check(job: JobRecord, path: str, output: str, workspace: Workspace) -> None:
    """Verify the checksum of a file of a job. A damaged file is removed, so that it is made again."""
    with JobFolder(workspace.store, job).open_own(path) as shard:
        shard.check_all()
    workspace.cache.write(output, b"", durable=False)


def _make_manifest(
    folder: JobFolder, tasks: ShardTasks, remainder: Remainder, new: NewFiles, beat: Callable[[], None]
) -> Manifest:
    job = tasks.job
    schema = (tasks.format.grouping or tasks.format).schema
    names = list(dict.fromkeys([*new.tallied, *new.sums, *new.shards, *new.totals]))
    footers = dict(zip(names, folder.read_footers(names, beat), strict=True))
    remaining, old_tally = remainder.describe(folder, beat)
    made = Tally.add_up(footers[name] for name in new.tallied)
    tally = Tally.add_up([old_tally, made])

    def list_entries(paths: Sequence[str]) -> list[ShardEntry]:
        return [ShardEntry.of(posixpath.basename(path), footers[path]) for path in paths]

    old_shards, old_sums = ([], remaining) if job.merged else (remaining, [])
    shards = sorted([*old_shards, *list_entries(new.shards)], key=lambda shard: job.splits.index(shard.split))
    rows = sum(shard.rows for shard in shards)
    if job.keeps_history:
        has_changes = any(history.rows for history in folder.read_footers([name_history(job.run)], beat))
    else:
        has_new_rows = any(footers[name].rows for name in new.tallied)
        has_changes = bool(job.generation and not job.joined and (has_new_rows or remainder.rewritten or job.lost))
    version = job.version + has_changes
    finished = [replace(last, rows=rows, version=version if has_changes else None) for last in job.updates[-1:]]
    return Manifest(
        **replace(job, updates=[*job.updates[:-1], *finished], version=version).hide_paths().job_fields(),
        rows=rows,
        dim=find_dim(schema),
        status_counts=tally.status_counts,
        entries=_count_entries(tasks, tally, remainder.base),
        columns=describe_columns(schema),
        backend=tally.backend,
        precision=tally.precision,
        device=tally.device,
        versions=list_versions(),
        runs=[*(remainder.base.runs if remainder.base else ()), *_describe_run(job, made)],
        features=describe_features(schema, job.classes),
        shards=shards,
        sums=[*old_sums, *list_entries(new.sums)],
        totals=list_entries(new.totals),
    )


def _count_entries(tasks: ShardTasks, tally: Tally, base: Manifest | None) -> dict[str, dict[str, int]] | None:
    """Count the matches of each entry of words.only. Return None if some shards do not have these counts."""
    if tasks.entries is None or not tasks.job.counts_entries or (base and base.entries is None):
        return None
    kept = tally.entry_counts
    found = kept if tasks.found is None else tasks.found
    return {entry: {"found": found.get(entry, 0), "kept": kept.get(entry, 0)} for entry in tasks.entries}


def _describe_run(job: JobRecord, made: Tally) -> list[dict[str, Any]]:
    """Return the job's timing for the manifest's `runs`, or nothing if its start time is unknown."""
    if job.began is None:
        return []
    seconds = max(time.time() - job.began, 1e-3)
    words = made.count_words()
    facts = {"began": format_time(job.began), "seconds": round(seconds, 3), "worker_seconds": made.seconds}
    return [facts | {"words": words, "words_per_second": round(words / seconds, 1)}]
