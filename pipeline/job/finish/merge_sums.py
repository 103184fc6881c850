"""Merging the sums in a job's planned shards into a table of means.

While shards are being made, their sums are added in pairs ("folded"). The remaining files are then merged by ranges of
the keys' hashes, which gives one sorted file ("run") per range. Each shard of the table takes a slice of every run.
"""

import json
import posixpath
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ...aggregate.means import Grouping
from ...storage.ownership import PARTIAL, SUMS
from ...table.shards import BadShard, shard_name
from ..protocol.folder import JobFolder
from ..protocol.sums_folder import FoldTree, Node, SumsFolder
from ..protocol.tasks import Executor, ShardFormat, Task
from .merge_tasks import Merge
from .rewriting import Remainder

TOTALS = f"{SUMS}/totals-"  # the path prefix of the files that hold the sums over all shards
_MOST_RUNS = 128


class NewFiles(NamedTuple):
    """The names of the shards and files of sums that this job has written, as opposed to those of the base table."""

    shards: list[str]
    tallied: list[str]  # the files whose footers together count each of the job's words once
    sums: list[str]
    totals: list[str]


def list_follow_ups(folder: JobFolder, number: int, shards: ShardFormat) -> Iterator[Task]:
    """Yield the tasks that add pairs of sums and that a finished shard has made possible. Run them in order."""
    if isinstance(folder, SumsFolder) and shards.grouping:
        for node in folder.tree.list_path(number)[1:]:
            if not all(folder.store.exists(folder.tree.name(child)) for child in node.children):
                return
            yield _plan_fold(Merge(folder.job, shards.grouping), folder.tree, node)


def merge_sums(executor: Executor, folder: SumsFolder, grouping: Grouping, remainder: Remainder) -> NewFiles:
    """Add the job's sums to the remaining sums of the base table, and write the shards of the table of means."""
    job = folder.job
    added = _fold_to_roots(executor, Merge(job, grouping), folder.tree)
    merge, old = _collect_old_sums(executor, folder, grouping, remainder)
    files = [*added, *old]
    with merge.open(executor.workspace, files) as opened:
        ranges = merge.split_hashes(opened, _MOST_RUNS)
    labels = [f"{job.run[:12]}-{number}-of-{len(ranges)}.parquet" for number in range(len(ranges))]
    runs = [f"{PARTIAL}/run-{label}" for label in labels]
    totals = {run: f"{TOTALS}{label}" for run, label in zip(runs, labels, strict=True) if job.keeps_sums}
    reductions = [
        Task(run, partial(merge.reduce, files, hashes, len(runs), totals.get(run)))
        for run, hashes in zip(runs, ranges, strict=True)
    ]
    executor.run(reductions, "merge sums")
    cuts = json.loads(executor.compute_once(partial(merge.find_cuts, runs), "cuts", runs, "order the words"))
    gatherings = []
    for number, (starts, ends) in enumerate(pairwise(cuts)):
        name = f"{folder.staging}/{shard_name(number, len(cuts) - 1, job.generation)}"
        gatherings.append(Task(name, partial(merge.gather, runs, starts, ends)))
    executor.run(gatherings, "write a shard")
    for run, path in totals.items():
        if not folder.store.exists(path):
            folder.discard(run, BadShard(f"{posixpath.basename(path)} is missing"))
    sums = folder.name_shards() if job.keeps_sums else []
    return NewFiles([task.output for task in gatherings], added, sums, list(totals.values()))


def _collect_old_sums(
    executor: Executor, folder: SumsFolder, grouping: Grouping, remainder: Remainder
) -> tuple[Merge, list[str]]:
    """Return a `Merge` and the files whose sums add up to what the update keeps of the base table.

    Normally these are the base's totals, minus the rows that are dropped from its parts. If the totals cannot be used,
    all remaining parts are added up again.
    """
    job = folder.job
    base = remainder.base
    if not base:
        return Merge(job, grouping), []
    has_lost_sums = any(posixpath.dirname(path) == SUMS for path in job.lost) or folder.list_lost_sums(base.totals)
    if has_lost_sums or job.retyped:
        files = remainder.list_files()
        merge = Merge(job, grouping, base.run, remainder.parts)
        return merge, _fold_to_roots(executor, merge, FoldTree(f"old-{job.run[:12]}", len(files), files.__getitem__))
    totals = {f"{SUMS}/{entry.name}": entry for entry in base.totals}
    shrunk = list(remainder.rewritten)
    merge = Merge(job, grouping, base.run, remainder.parts, totals, frozenset(shrunk))
    dropped = FoldTree(f"drop-{job.run[:12]}", len(shrunk), shrunk.__getitem__)
    return merge, [*_fold_to_roots(executor, merge, dropped), *totals]


def _fold_to_roots(executor: Executor, merge: Merge, tree: FoldTree) -> list[str]:
    """Run the missing additions of a fold tree, level by level, and return the paths of its roots."""
    for level in range(1, tree.height + 1):
        nodes = tree.walk({f"{PARTIAL}/{name}" for name in executor.store.list(PARTIAL)})
        missing = [node for node, is_present in nodes if node.level == level and not is_present]
        executor.run([_plan_fold(merge, tree, node) for node in missing], "fold sums")
    return list(map(tree.name, tree.list_roots()))


def _plan_fold(merge: Merge, tree: FoldTree, node: Node) -> Task:
    return Task(tree.name(node), partial(merge.fold, [tree.name(child) for child in node.children]))
