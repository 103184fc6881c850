"""The files of a job whose planned shards hold sums, and the binary tree in which those are added up.

A node of the tree is the sum of consecutive leaves, whose number is a power of two. The shape of the tree depends only
on the number of leaves, so the result does not depend on the workers or on their order.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...storage.ownership import PARTIAL, SUMS
from ...storage.store import Store
from ...table.migrate import UNKNOWN_SIZE
from ...table.records import JobRecord, Manifest, ShardEntry
from .folder import JobFolder


class Node(NamedTuple):
    level: int
    number: int

    @property
    def leaves(self) -> range:
        return range(self.number << self.level, (self.number + 1) << self.level)

    @property
    def children(self) -> list["Node"]:
        return [Node(self.level - 1, 2 * self.number + side) for side in (0, 1)] if self.level else []


@dataclass(frozen=True)
class FoldTree:
    label: str  # the prefix of this tree's file names
    total: int
    name_leaf: Callable[[int], str]

    @property
    def height(self) -> int:
        """Return the top level. The tree keeps several roots, because all workers share the final merge."""
        return max(self.total.bit_length() - 2, 0)

    def name(self, node: Node) -> str:
        return (
            f"{PARTIAL}/{self.label}-{node.level}-{node.number}.parquet" if node.level else self.name_leaf(node.number)
        )

    def list_path(self, leaf: int) -> list[Node]:
        """List a leaf and the nodes above it, from the bottom up."""
        nodes = (Node(level, leaf >> level) for level in range(self.height + 1))
        return [node for node in nodes if node.leaves.stop <= self.total]

    def list_roots(self) -> list[Node]:
        roots = []
        leaf = 0
        while leaf < self.total:
            roots.append(self.list_path(leaf)[-1])
            leaf = roots[-1].leaves.stop
        return roots

    def walk(self, present: Collection[str], nodes: list[Node] | None = None) -> Iterator[tuple[Node, bool]]:
        """Yield nodes from the roots down, each with whether its file exists. Skip the descendants of existing ones."""
        for node in self.list_roots() if nodes is None else nodes:
            is_present = self.name(node) in present
            yield node, is_present
            if not is_present:
                yield from self.walk(present, node.children)


class SumsFolder(JobFolder):
    """The files of a job that makes sums. They stay in sums/ if kept for updates; otherwise each fold replaces two."""

    group_bytes = 4 << 20  # small, because a merge reads one range of hashes at a time

    def __init__(self, store: Store, job: JobRecord) -> None:
        super().__init__(store, job)
        self.shard_folder = SUMS if job.keeps_sums else PARTIAL
        self.tree = FoldTree(f"fold-{job.run[:12]}", job.planned_shards, self.name_shard)

    def list_done(self) -> dict[str, range]:
        if self.job.keeps_sums:
            return super().list_done()
        nodes = self.tree.walk(self.list_files(PARTIAL))
        return {self.tree.name(node): node.leaves for node, is_present in nodes if is_present}

    def is_done(self, number: int) -> bool:
        nodes = [Node(0, number)] if self.job.keeps_sums else self.tree.list_path(number)
        return any(self.store.exists(self.tree.name(node)) for node in nodes)

    def list_lost(self, manifest: Manifest, sizes: Mapping[str, int] | None = None) -> list[str]:
        """List lost shards and sums. A table copied without any sums is still complete, though it cannot be updated."""
        sums = self.list_lost_sums([*manifest.sums, *manifest.totals]) if self.can_update(manifest) else []
        return [*super().list_lost(manifest, sizes), *sums]

    def list_lost_sums(self, entries: Sequence[ShardEntry]) -> list[str]:
        sizes = self.store.list_sizes(SUMS)
        lost = [one for one in entries if one.name not in sizes or one.bytes not in (sizes[one.name], UNKNOWN_SIZE)]
        return [f"{SUMS}/{entry.name}" for entry in lost]

    def can_update(self, manifest: Manifest | None) -> bool:
        return self.job.keeps_sums and (not manifest or bool(self.store.list(SUMS)))


def open_folder(store: Store, job: JobRecord) -> JobFolder:
    return SumsFolder(store, job) if job.merged else JobFolder(store, job)
