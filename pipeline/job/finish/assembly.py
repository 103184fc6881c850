"""The interface between a job's planned shards and its table. `Concatenate` and `MergeSums` implement it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from ...aggregate.means import Grouping
from ...table.records import Manifest, ShardEntry, Tally
from ..protocol.folder import JobFolder
from ..protocol.tasks import Executor, Task
from .remainder import Remainder

REDOES_FILES = "That redoes the files that had rows in them, or if one is gone, names the output.drop that gives it up."


@dataclass(frozen=True, kw_only=True)
class ShardFormat:
    """What a job's planned shards hold."""

    schema: pa.Schema
    count_rows: Callable[[pa.Table], Tally] | None = None  # for a shard that an update has taken rows from
    grouping: Grouping | None = None  # where they hold sums


@dataclass(frozen=True)
class Assembled:
    """The files that a job has made for its table."""

    schema: pa.Schema  # of the table
    shards: list[str]
    tallied: list[str]  # the files whose footers count this job's words, each once
    sums: list[str] = field(default_factory=list)
    totals: list[str] = field(default_factory=list)


class Assembly(Protocol):
    """How one job's planned shards become the table.

    A table's parts are the files that hold each document's share, from which an update can take it out again.
    """

    folder: JobFolder
    shard_folder: str  # where the planned shards go
    parts_folder: str
    write_options: dict[str, Any]  # for a planned shard
    last_phase: str  # what the status calls the time after the last planned shard

    def name_shard(self, number: int) -> str: ...

    def list_done(self) -> dict[str, range]:
        """Map each file of finished work to the planned shards that it holds. It costs one listing."""

    def is_done(self, number: int) -> bool: ...

    def list_follow_ups(self, number: int, shards: ShardFormat) -> Iterator[Task]:
        """Yield the tasks that a finished shard has made possible. Each needs the one before it."""

    def assemble(self, executor: Executor, shards: ShardFormat, remainder: Remainder) -> Assembled:
        """Make the table's files. An update adds to its `remainder`."""

    def list_parts(self, manifest: Manifest) -> dict[str, ShardEntry]:
        """List a table's parts by their paths."""

    def list_lost(self, manifest: Manifest, sizes: Mapping[str, int]) -> list[str]:
        """List the paths of a table's files that are missing or have another size. `sizes` are those in data/."""

    def can_update(self, manifest: Manifest | None) -> bool: ...

    def describe_repair(self, path: str) -> str:
        """Say what it costs to have one of the table's files made again."""


def list_missing(assembly: Assembly) -> list[int]:
    """List the planned shards that are still to be made."""
    done = {number for numbers in assembly.list_done().values() for number in numbers}
    return [number for number in range(assembly.folder.job.planned_shards) if number not in done]
