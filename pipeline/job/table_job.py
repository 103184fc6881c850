"""What a stage hands over to have a table made by any number of workers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from ..arrays import Ints
from ..corpus.kept import KeptColumn
from ..pieces.preparer import Prepared, Preparer
from ..settings.schema import Settings
from ..table.records import Input, JobRecord, Manifest, Tally
from ..words.selection import Selection
from .plan.differences import Difference
from .protocol.folder import JobFolder
from .protocol.recording import Draft

if TYPE_CHECKING:  # these import torch, which a finished table does not need
    from ..engine import VectorChunk
    from ..model.source import ModelSource
    from .finish.merging import Merger


class TableJob(Protocol):
    """What `make_table` drives. `EmbeddingJob` is the one for any table that comes from a model."""

    settings: Settings
    row: str  # what a row of the table is, in words
    speed: str | None  # what this worker did, in words

    def list_inputs(self, stored: JobRecord, corpus: bool) -> list[Input]:
        """Describe the inputs as they are now. Without `corpus`, take its files to be those of the stored job."""

    def compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        """List how the model, and whatever else makes the rows, differ from the stored job's."""

    def draft(self) -> Draft:
        """Plan a new table."""

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> Draft | None:
        """Plan an update, or return None if the table is up to date."""

    def work(self, folder: JobFolder) -> None:
        """Work with the other workers until the table is finished. Raise Revoked if the folder moves on."""

    def estimate(self, stored: JobRecord | None, base: Manifest | None) -> str:
        """Plan without loading weights, and say what to expect of the stored job, an update or a new table."""

    def conclude(self, manifest: Manifest) -> None:
        """Say what the table leaves out, and remove what is no longer needed."""


@dataclass(frozen=True)
class SourcePlan:
    facts: dict[str, Any]  # fields of the job record, `inputs` and `planned_shards` among them
    plan: Any = None


class Shards(Protocol):
    """The text of a job's shards."""

    sizes: list[int]  # in bytes
    seeks: bool  # whether shards can be read in any order at no cost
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


class ShardSource(Protocol):
    """Where the text comes from. A source that can follow a changing corpus is a `CorpusSource`."""

    selection: Selection

    def list_inputs(self, stored: JobRecord, corpus: bool) -> list[Input]: ...

    def plan(self, model: "ModelSource") -> SourcePlan: ...

    def open_shards(self, inputs: Sequence[Input], plan: Any, model: "ModelSource", settings: Settings) -> Shards: ...

    def check_spelling(self, shards: Any, model: "ModelSource", fingerprint: str | None) -> None:
        """Refuse text that the tokenizer cannot spell. Workers share the check of a job with this `fingerprint`."""


@dataclass(frozen=True)
class ShardOutput:
    """How the model's vectors become a shard's rows."""

    schema: pa.Schema
    dtype: str  # that the engine gives
    make_tables: Callable[[Prepared, Iterable["VectorChunk"]], Iterator[pa.Table]]  # runs on a writer's thread
    estimate_bytes: Callable[[Prepared, float], float]  # for so many times this text
    count_rows: Callable[[pa.Table], Tally] | None = None  # for a shard that an update has taken rows from
    merger: "Merger | None" = None  # where the shards hold sums, and the table is their merge
