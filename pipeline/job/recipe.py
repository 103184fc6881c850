"""What a stage hands to a job."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from ..settings.schema import Settings
from ..table.store import Store
from .peers import Peers

if TYPE_CHECKING:  # these import torch, which a finished table does not need
    from ..engine import Engine, Prepared
    from ..pooling.vectors import Part


# From the partial results' footers, and a sign of life to call, to the number of the table's shards and their rows.
Merge = Callable[[Store, dict[str, Any], Callable[[], None]], AbstractContextManager[tuple[int, Iterator[pa.Table]]]]


class Feed(Protocol):
    """Where a job's shards come from."""

    sizes: list[int]  # bytes of text in each shard
    seeks: bool  # whether shards can be read in any order at no cost
    counts: dict[str, Any]  # for the manifest

    def inputs(self, peers: Peers, bar: bool) -> list[dict[str, str]]:
        """The key, name and digest of each input. Needs no model."""

    def start(self, engine: "Engine") -> None:
        """After this the attributes above are set."""

    def adopt_names(self, inputs: list[dict[str, str]]) -> None:
        """The table's own record of its inputs. Their names hold even if the files have since been renamed."""

    def read(self, number: int) -> Any:
        """Called from one thread."""

    def prepare(self, read: Any) -> "Prepared":
        """Called from several threads."""


@dataclass(frozen=True)
class Output:
    """How the model's output becomes a shard's rows. `tables` runs on a writer's thread."""

    schema: pa.Schema
    dtype: str
    tables: Callable[["Prepared", Iterable["Part"]], Iterator[pa.Table]]
    merge: Merge | None = None  # for a stage whose shards are only partial results


@dataclass(frozen=True)
class Recipe:
    settings: Settings
    feed: Feed
    output: Callable[["Engine"], Output]
