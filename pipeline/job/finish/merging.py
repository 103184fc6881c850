"""Merging the shards' sums into a table of means, in tasks that all workers share.

Sums are folded pairwise while the run goes on. What is left at its end is merged by ranges of the keys' hashes into
sorted runs, and each shard of the table is then put together from a slice of each run.
"""

import contextlib
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...aggregate.means import Grouping
from ...aggregate.sums import HASHES, Sums, hash_keys, list_counts, negate_sums
from ...arrays import offsets
from ...errors import WordtableError
from ...storage.ownership import PARTIAL, SUMS
from ...storage.store import Revoked
from ...table.records import Manifest, Tally
from ...table.shards import BadShard, ShardFile, open_shard, shard_name
from ...table.vectors import VECTORS
from ..launch.claims import Claims
from ..protocol.folder import JobFolder
from .dropping import is_among
from .folds import FoldTree, Node

RANGE_BYTES = 32 << 20  # of sums that are read together
SHARD_BYTES = 64 << 20  # decides the table's shard names, so it is part of the stored format
_GROUP_BYTES = 4 << 20
_MOST_RUNS = 128


@dataclass(frozen=True)
class Merged:
    schema: pa.Schema
    shards: list[str]
    totals: list[str]  # kept for the next update
    tally: Tally  # of this job's planned shards


@dataclass(frozen=True)
class Merger:
    grouping: Grouping
    write_options: ClassVar[dict[str, Any]] = {"group_bytes": _GROUP_BYTES}

    def fold_above(self, folder: JobFolder, claims: Claims, leaf: int) -> None:
        """Fold a shard that was just written into each node above it that now has both of its halves."""
        tree, merge = folder.tree, _Merge(self.grouping, folder, claims)
        for node in tree.list_path(leaf)[1:]:
            is_ready = all(folder.store.exists(tree.name(child)) for child in node.children)
            if not (is_ready and claims.try_task(tree.name(node), partial(merge.fold, tree, node))):
                return

    def merge(self, folder: JobFolder, claims: Claims, base: Manifest | None, affected: Sequence[str]) -> Merged:
        """Make the table's shards. An update starts from the totals of `base`, less what its `affected` shards lose."""
        job, merge = (
            folder.job,
            _Merge(self.grouping, folder, claims, base, frozenset(f"{SUMS}/{name}" for name in affected)),
        )
        roots = merge.complete(folder.tree)
        tally = Tally.add_up(folder.read_footers(roots, claims.heartbeat))
        removed = FoldTree(f"drop-{job.run[:12]}", len(affected), lambda number: f"{SUMS}/{affected[number]}")
        files = [*roots, *merge.complete(removed), *(f"{SUMS}/{name}" for name in (base.totals if base else ()))]
        ranges = merge.split_hashes(files, _MOST_RUNS)
        labels = [f"{job.run[:12]}-{number}-of-{len(ranges)}.parquet" for number in range(len(ranges))]
        runs = [f"{PARTIAL}/run-{label}" for label in labels]
        totals = [f"{SUMS}/totals-{label}" for label in labels] if job.keeps_sums else []
        tasks = {run: partial(merge.reduce, files, ranges, number, run, totals) for number, run in enumerate(runs)}
        claims.run_tasks(tasks, "merge sums")
        cuts = claims.compute_once("cuts", "order the words", runs, partial(merge.find_cuts, runs))
        shards = [
            f"{folder.staging}/{shard_name(number, len(cuts) - 1, job.generation)}" for number in range(len(cuts) - 1)
        ]
        tasks = {
            name: partial(merge.gather, runs, *edges, name) for name, edges in zip(shards, pairwise(cuts), strict=True)
        }
        claims.run_tasks(tasks, "write a shard")
        for run, total in zip(runs, totals, strict=False):
            if not folder.store.exists(total):
                folder.discard(run, BadShard(f"{posixpath.basename(total)} is missing"))
        return Merged(self.grouping.schema, shards, totals, tally)


@dataclass(frozen=True)
class _Merge:
    grouping: Grouping
    folder: JobFolder
    claims: Claims
    base: Manifest | None = None
    negated: frozenset[str] = frozenset()  # files of the base whose dropped rows are subtracted

    @property
    def _schema(self) -> pa.Schema:
        # In float64, subtracting a file's sums later leaves no trace that float32 could show.
        return self.grouping.sums_schema("float64" if self.folder.job.keeps_sums else "float32")

    def complete(self, tree: FoldTree) -> list[str]:
        """Fold whatever the run has left unfolded, and return the roots."""
        for level in range(1, tree.height + 1):
            missing = [node for node, is_there in tree.walk(self.folder.list_files(PARTIAL)) if not is_there]
            tasks = {tree.name(node): partial(self.fold, tree, node) for node in missing if node.level == level}
            self.claims.run_tasks(tasks, "fold sums")
        return list(map(tree.name, tree.list_roots()))

    def fold(self, tree: FoldTree, node: Node) -> None:
        files = list(map(tree.name, node.children))
        with self._open(files) as shards:
            sums = (self._add_range(shards, *edges) for edges in self._split(shards, None))
            tally = Tally.add_up(shard.footer for shard in shards.values())
            self.folder.write(tree.name(node), self._schema, sums, lambda: tally, group_bytes=_GROUP_BYTES)
        self.folder.store.remove_guarded([file for file in files if file.startswith(PARTIAL)], self.folder.guard)

    def split_hashes(self, files: Sequence[str], most: int) -> list[tuple[int, int]]:
        with self._open(files) as shards:
            return self._split(shards, most)

    def reduce(
        self, files: Sequence[str], ranges: Sequence[tuple[int, int]], number: int, run: str, totals: Sequence[str]
    ) -> None:
        with self._open(files) as shards:
            sums = self._add_range(shards, *ranges[number])
        if totals:
            with contextlib.suppress(FileExistsError):
                self.folder.write(
                    totals[number], self._schema, [sums.filter(pc.field("count") > 0)], group_bytes=_GROUP_BYTES
                )
        means = self.grouping.make_means(sums)
        self.folder.write(run, means.schema, [means], group_bytes=SHARD_BYTES // len(ranges))

    def find_cuts(self, runs: Sequence[str]) -> list[list[int]]:
        """Find for each shard of the table, and for its end, how many rows of each run come before it."""
        columns, parts = [name for name, _ in self.grouping.order], []
        with self._open(runs) as shards:
            for shard in shards.values():
                parts.append(
                    pa.concat_tables([shard.schema.empty_table().select(columns), *shard.read_groups(columns)])
                )
                self.claims.heartbeat()
        run = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        run = run[pc.sort_indices(pa.concat_tables(parts), self.grouping.order).to_numpy()]
        kind = self.grouping.schema.field(VECTORS).type
        each = max(SHARD_BYTES // (kind.list_size * kind.value_type.byte_width), 1)
        taken = [np.bincount(run[at : at + each], minlength=len(parts)) for at in range(0, max(len(run), 1), each)]
        return np.cumsum([np.zeros(len(parts), np.int64), *taken], axis=0).tolist()

    def gather(self, runs: Sequence[str], starts: Sequence[int], ends: Sequence[int], name: str) -> None:
        parts = [self.grouping.schema.empty_table()]
        with self._open(runs) as shards:
            for shard, start, end in zip(shards.values(), starts, ends, strict=True):
                edges = offsets(
                    np.array(
                        [shard.metadata.row_group(at).num_rows for at in range(shard.metadata.num_row_groups)], int
                    )
                )
                groups = np.flatnonzero((edges[:-1] < end) & (edges[1:] > start)).tolist() if end > start else []
                if groups:
                    parts.append(
                        pa.concat_tables(shard.read_groups(None, groups)).slice(start - edges[groups[0]], end - start)
                    )
                self.claims.heartbeat()
        self.folder.write(name, self.grouping.schema, [pa.concat_tables(parts).sort_by(self.grouping.order)])

    def _split(self, shards: dict[str, ShardFile], most: int | None) -> list[tuple[int, int]]:
        """Divide the hashes into ranges. Every worker finds the same ones."""
        kind = self._schema.field(VECTORS).type
        size = sum(shard.footer.rows for shard in shards.values()) * kind.list_size * kind.value_type.byte_width
        count = min(size // RANGE_BYTES + 1, most or HASHES)
        return list(pairwise(HASHES * number // count for number in range(count + 1)))

    def _add_range(self, shards: dict[str, ShardFile], low: int, high: int) -> pa.Table:
        sums = Sums(self._schema)
        for name, shard in shards.items():
            is_sorted = "hash" in shard.schema.names
            groups = [at for at, (least, most) in enumerate(shard.list_bounds("hash")) if least < high and most >= low]
            for table in shard.read_groups(None, groups if is_sorted else None):
                table = table if is_sorted else self._migrate_format_1(table)
                hashes = table["hash"].to_numpy()
                is_wanted = (hashes >= low) & (hashes <= high - 1)
                if name in self.negated:
                    sums.add(
                        negate_sums(table.filter(is_wanted & is_among(table["doc_index"], self.folder.job.dropped)))
                    )
                else:
                    sums.add(table if is_wanted.all() else table.filter(is_wanted))
                self.claims.heartbeat()
        return sums.total()

    def _migrate_format_1(self, table: pa.Table) -> pa.Table:
        keys = pa.table(self.grouping.make_keys(table.column))
        rest = {name: table[name] for name in (*list_counts(table.schema), VECTORS)}
        return pa.table({"key0": keys["key0"], "hash": hash_keys(keys.columns), **rest})

    @contextlib.contextmanager
    def _open(self, files: Sequence[str]) -> Iterator[dict[str, ShardFile]]:
        """Open files of sums. One of this job that is missing or bad has to be made again, so that raises Revoked."""
        folder, base, name = self.folder, self.base, ""
        old = {*self.negated, *(f"{SUMS}/{total}" for total in (base.totals if base else ()))}
        try:
            with contextlib.ExitStack() as stack:
                shards = {}
                for name in files:
                    shards[name] = stack.enter_context(open_shard(folder.store, name))
                    if name not in old and shards[name].footer.run != folder.job.run:
                        raise BadShard("it belongs to another table")
                yield shards
        except FileNotFoundError as error:
            raise Revoked(name) from error
        except BadShard as problem:
            if name in old:
                raise WordtableError(
                    f"{folder.store.url}/{name} is damaged, so the table cannot be updated.\n"
                    "Remove that file, and make the table anew with output.overwrite=true."
                ) from None
            folder.discard(name, problem)
            raise Revoked(name) from None
