"""The two inputs of embedding: `Shards` gives the text, and `RowBuilder` turns the vectors into rows.

Both must be picklable.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ...arrays import Ints
from ...corpus.columns.kept import KeptColumn
from ...pieces.preparer import Prepared, Preparer
from ...settings.schema import WordSettings
from ...table.records import JobRecord
from ...words.selection import Selection
from ..protocol.tasks import ShardFormat

if TYPE_CHECKING:  # these import torch, which a finished table does not need
    from ...chunks import VectorChunk
    from ...model.source import ModelSource


class Shards(ABC):
    """The text of a job's planned shards."""

    sizes: list[int]  # the bytes of text in each shard
    seeks = True  # the shards can be read in any order at no extra cost
    selection = Selection(WordSettings())
    kept: Sequence[KeptColumn] = ()
    found: dict[str, int] | None = None  # how often each entry of words.only occurs, if only a sample gets rows

    @abstractmethod
    def read(self, number: int) -> Any:
        """Read a shard. Only one thread calls this."""

    @abstractmethod
    def prepare(self, preparer: Preparer, read: Any) -> Prepared:
        """Prepare what was read. Several threads call this at once."""

    @abstractmethod
    def draw(self, preparer: Preparer, rows: int) -> Iterator[Prepared]:
        """Prepare a seeded sample of about `rows` rows, from all over the text."""

    def list_origins(self) -> Ints:
        """List the doc_index of each document whose rows the job copies, sorted."""
        return np.zeros(0, np.int64)

    def find_file_starts(self, doc_index: Ints) -> Ints:
        """Map each doc_index to the first doc_index that this job assigns to the same input file."""
        return np.zeros_like(doc_index)


@dataclass(frozen=True)
class RowContext:
    """What a stage needs to know to choose its `RowBuilder`."""

    shards: Shards
    model: "ModelSource"
    dim: int  # of the stored vectors
    job: JobRecord | None  # is None while a new table is being planned


@dataclass(frozen=True, kw_only=True)
class RowBuilder(ShardFormat):
    """How the model's vectors become a shard's rows."""

    dtype: str  # the type in which the engine returns vectors
    make_tables: Callable[[Prepared, Iterable["VectorChunk"]], Iterator[pa.Table]]  # runs on a writer's thread
    estimate_bytes: Callable[[Prepared, float], float]  # takes prepared text, and a factor to scale it by
    rows_a_word: float = 1  # the average rows per word. If it is not 1, rows are counted as they are written
    classes: dict[str, list[str]] = field(default_factory=dict)  # the names, for class columns that the model makes
