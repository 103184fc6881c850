"""What the making of shards needs from a source of text, and from the stage. Both must be picklable."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from ...arrays import Ints
from ...corpus.columns.kept import KeptColumn
from ...pieces.preparer import Prepared, Preparer
from ...words.selection import Selection
from ..finish.assembly import ShardFormat

if TYPE_CHECKING:  # it imports torch, which a finished table does not need
    from ...chunks import VectorChunk


class Shards(Protocol):
    """The text of a job's planned shards."""

    sizes: list[int]  # in bytes
    seeks: bool  # whether shards can be read in any order at no cost
    selection: Selection
    kept: Sequence[KeptColumn]
    found: Mapping[str, int] | None  # the occurrences of each entry of words.only, where only a sample gets rows

    def read(self, number: int) -> Any:
        """Read a shard. Only one thread calls this."""

    def prepare(self, preparer: Preparer, read: Any) -> Prepared:
        """Prepare what was read. Several threads call this at once."""

    def draw(self, preparer: Preparer, rows: int) -> Iterator[Prepared]:
        """Prepare a seeded sample of about so many rows, from all over the text."""

    def find_file_starts(self, doc_index: Ints) -> Ints:
        """Map each doc_index to the first that this job gives to the same file."""


@dataclass(frozen=True, kw_only=True)
class ShardOutput(ShardFormat):
    """How the model's vectors become a shard's rows."""

    dtype: str  # that the engine gives
    make_tables: Callable[[Prepared, Iterable["VectorChunk"]], Iterator[pa.Table]]  # runs on a writer's thread
    estimate_bytes: Callable[[Prepared, float], float]  # for so many times this text
    rows_a_word: float = 1  # on average. Where that is not 1, the rows are counted as they are written
