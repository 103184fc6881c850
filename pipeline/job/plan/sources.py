"""The interface of whatever gives a job its text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ...settings.schema import Settings
from ...table.records import Input, JobRecord, Manifest
from ..protocol.losses import Losses
from ..work.shards import Shards
from .differences import Difference

if TYPE_CHECKING:  # it imports torch, which a finished table does not need
    from ...model.source import ModelSource


@dataclass(frozen=True)
class SourcePlan:
    inputs: list[Input]
    facts: dict[str, Any]  # further fields of the job record, `planned_shards` among them
    plan: Any = None  # plain values, from which the shards can be opened
    changes: dict[str, Any] = field(default_factory=dict)  # of an update: its line in the table's history
    losses: Losses | None = None
    write_index: Callable[[JobRecord], None] | None = None  # of the table's documents


class ShardSource(Protocol):
    word_rule: str | None  # the version of the rule that finds its words, if any does

    def compare_keys(self, stored: JobRecord) -> list[Difference]:
        """Compare the keys of which only the source can tell whether they shape the rows."""

    def list_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Input]:
        """Describe the inputs as they are now. Without the corpus, take its files to be those of the stored job."""

    def list_files(self) -> list[Input]:
        """Describe the corpus's files as a new table would record them."""

    def plan(self, model: "ModelSource") -> SourcePlan: ...

    def plan_update(self, base: Manifest, lost: Sequence[str]) -> SourcePlan | None:
        """Plan what the table lacks, or return None if it is up to date."""

    def open_shards(
        self, inputs: Sequence[Input], plan: Any, model: "ModelSource", settings: Settings, stored: JobRecord | None
    ) -> Shards: ...

    def check_spelling(self, shards: Any, model: "ModelSource", key: Any) -> None:
        """Refuse text that the tokenizer cannot spell. Workers that give the same `key` share the check."""

    def conclude(self) -> None:
        """Remove what planning has stored and no longer needs."""
