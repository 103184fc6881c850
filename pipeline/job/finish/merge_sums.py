"""A table of means, whose planned shards hold sums.

Sums are folded pairwise while the run goes on. What is left at its end is merged by ranges of the keys' hashes into
sorted runs, and each shard of the table is then put together from a slice of each run.
"""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ...aggregate.means import Grouping
from ...storage.ownership import PARTIAL, SUMS
from ...table.manifest import find_lost_shards
from ...table.migrate import UNKNOWN_SIZE
from ...table.records import Manifest, ShardEntry
from ...table.shards import BadShard, shard_name
from ..protocol.folder import JobFolder
from ..protocol.sums_folder import FoldTree, Node
from ..protocol.tasks import Executor, Task, compute_once
from .assembly import REDOES_FILES, Assembled, ShardFormat
from .merge_tasks import GROUP_BYTES, FindCuts, Fold, Gather, Merge, Reduce
from .remainder import Remainder

_MOST_RUNS = 128
_TOTALS = "totals-"


class MergeSums:
    """An `Assembly`. Only a job that keeps its sums has parts. In any other, a fold removes the sums below it."""

    parts_folder = SUMS
    last_phase = "merging"

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self._job = folder.job
        self.shard_folder = SUMS if self._job.keeps_sums else PARTIAL
        self.write_options: dict[str, Any] = {"group_bytes": GROUP_BYTES}
        self._tree = FoldTree(f"fold-{self._job.run[:12]}", self._job.planned_shards, self.name_shard)

    def name_shard(self, number: int) -> str:
        return f"{self.shard_folder}/{shard_name(number, self._job.planned_shards, self._job.generation)}"

    def list_done(self) -> dict[str, range]:
        present = self.folder.list_files(self.shard_folder)
        if self._job.keeps_sums:
            nodes = [Node(0, number) for number in range(self._job.planned_shards)]
        else:
            nodes = [node for node, _ in self._tree.walk(present)]
        return {self._tree.name(node): node.leaves for node in nodes if self._tree.name(node) in present}

    def is_done(self, number: int) -> bool:
        nodes = [Node(0, number)] if self._job.keeps_sums else self._tree.list_path(number)
        return any(self.folder.store.exists(self._tree.name(node)) for node in nodes)

    def list_follow_ups(self, number: int, shards: ShardFormat) -> Iterator[Task]:
        """Yield the fold of each node above a shard, for as long as both of its halves are there."""
        assert shards.grouping
        merge = Merge(self._job, shards.grouping)
        for node in self._tree.list_path(number)[1:]:
            fold = _plan_fold(merge, self._tree, node)
            if not all(map(self.folder.store.exists, fold.halves)):
                return
            yield fold

    def assemble(self, executor: Executor, shards: ShardFormat, remainder: Remainder) -> Assembled:
        """Add this job's sums to those that remain."""
        assert shards.grouping
        added = self._fold_to_roots(executor, Merge(self._job, shards.grouping), self._tree)
        merge, old = self._collect_old_sums(executor, shards.grouping, remainder)
        reductions = self._plan_reductions(executor, merge, [*added, *old])
        executor.run(reductions, "merge sums")
        table = self._gather_shards(executor, merge, [reduction.output for reduction in reductions])
        for reduction in reductions:
            if reduction.totals and not self.folder.store.exists(reduction.totals):
                self.folder.discard(reduction.output, BadShard(f"{posixpath.basename(reduction.totals)} is missing"))
        sums = list(map(self.name_shard, range(self._job.planned_shards))) if self._job.keeps_sums else []
        totals = [reduction.totals for reduction in reductions if reduction.totals]
        return Assembled(shards.grouping.schema, shards=table, tallied=added, sums=sums, totals=totals)

    def list_parts(self, manifest: Manifest) -> dict[str, ShardEntry]:
        return {f"{SUMS}/{entry.name}": entry for entry in manifest.sums}

    def list_lost(self, manifest: Manifest, sizes: Mapping[str, int]) -> list[str]:
        """A table that was copied without its sums has lost none: it is whole, and cannot be updated."""
        lost = find_lost_shards(self.folder.store, manifest, sizes)
        return [*lost, *self._list_lost_sums([*manifest.sums, *manifest.totals])] if self.can_update(manifest) else lost

    def can_update(self, manifest: Manifest | None) -> bool:
        return self._job.keeps_sums and (not manifest or bool(self.folder.store.list(SUMS)))

    def describe_repair(self, path: str) -> str:
        if not self._job.keeps_sums:
            return "That embeds the whole corpus again: the sums are not kept."
        is_part = posixpath.dirname(path) == SUMS and not posixpath.basename(path).startswith(_TOTALS)
        return REDOES_FILES if is_part else "That merges the sums again."

    def _list_lost_sums(self, entries: Sequence[ShardEntry]) -> list[str]:
        sizes = self.folder.store.list_sizes(SUMS)
        lost = [one for one in entries if one.name not in sizes or one.bytes not in (sizes[one.name], UNKNOWN_SIZE)]
        return [f"{SUMS}/{entry.name}" for entry in lost]

    def _collect_old_sums(
        self, executor: Executor, grouping: Grouping, remainder: Remainder
    ) -> tuple[Merge, list[str]]:
        """Find the files that add up to what remains of the table before, and the merge that knows how to read them.

        Those are its totals, less the rows that its parts lose. Without sound totals they are all its parts.
        """
        job = self._job
        base = remainder.base
        if not base:
            return Merge(job, grouping), []
        has_lost_sums = any(posixpath.dirname(path) == SUMS for path in job.lost) or self._list_lost_sums(base.totals)
        if has_lost_sums or job.retyped:
            files = remainder.list_files()
            merge = Merge(job, grouping, base.run, remainder.parts)
            return merge, self._fold_to_roots(
                executor, merge, FoldTree(f"old-{job.run[:12]}", len(files), files.__getitem__)
            )
        totals = {f"{SUMS}/{entry.name}": entry for entry in base.totals}
        shrunk = list(remainder.rewritten)
        merge = Merge(job, grouping, base.run, remainder.parts, totals, frozenset(shrunk))
        dropped = FoldTree(f"drop-{job.run[:12]}", len(shrunk), shrunk.__getitem__)
        return merge, [*self._fold_to_roots(executor, merge, dropped), *totals]

    def _fold_to_roots(self, executor: Executor, merge: Merge, tree: FoldTree) -> list[str]:
        """Fold whatever is still unfolded, and return the roots."""
        for level in range(1, tree.height + 1):
            nodes = tree.walk(self.folder.list_files(PARTIAL))
            missing = [node for node, is_present in nodes if node.level == level and not is_present]
            executor.run([_plan_fold(merge, tree, node) for node in missing], "fold sums")
        return list(map(tree.name, tree.list_roots()))

    def _plan_reductions(self, executor: Executor, merge: Merge, files: list[str]) -> list[Reduce]:
        with merge.open(executor.workspace, files) as opened:
            ranges = merge.split_hashes(opened, _MOST_RUNS)
        reductions = []
        for number, hashes in enumerate(ranges):
            label = f"{self._job.run[:12]}-{number}-of-{len(ranges)}.parquet"
            totals = f"{SUMS}/{_TOTALS}{label}" if self._job.keeps_sums else None
            reductions.append(Reduce(f"{PARTIAL}/run-{label}", merge, files, hashes, len(ranges), totals))
        return reductions

    def _gather_shards(self, executor: Executor, merge: Merge, runs: list[str]) -> list[str]:
        cuts = json.loads(compute_once(executor, FindCuts(merge, runs), "cuts", runs, "order the words"))
        tasks = []
        for number, (starts, ends) in enumerate(pairwise(cuts)):
            name = shard_name(number, len(cuts) - 1, self._job.generation)
            tasks.append(Gather(f"{self.folder.staging}/{name}", merge, runs, starts, ends))
        executor.run(tasks, "write a shard")
        return [task.output for task in tasks]


def _plan_fold(merge: Merge, tree: FoldTree, node: Node) -> Fold:
    return Fold(tree.name(node), merge, [tree.name(child) for child in node.children])
