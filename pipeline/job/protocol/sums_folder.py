"""The binary tree in which the sums of shards are folded together while a run goes on.

A node is the sum of a run of leaves whose length is a power of two. Which nodes there are depends only on the number
of leaves, so the result does not depend on the workers or their order.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...storage.ownership import PARTIAL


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
    label: str  # tells this tree's files from any other's
    total: int
    name_leaf: Callable[[int], str]

    @property
    def height(self) -> int:
        """Stop two levels short of one root, since the merge at the end is shared among all workers."""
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
        """Yield nodes from the roots down, with whether each is present. Those below a present one are left out."""
        for node in self.list_roots() if nodes is None else nodes:
            is_present = self.name(node) in present
            yield node, is_present
            if not is_present:
                yield from self.walk(present, node.children)
