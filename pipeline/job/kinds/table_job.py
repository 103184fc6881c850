"""What a stage hands over to have a table made or changed by any number of workers."""

from collections.abc import Sequence
from typing import Any, Protocol

from ...table.records import Input, JobRecord, Manifest
from ..finish.finisher import Finisher
from ..plan.differences import Difference
from ..protocol.recording import Draft
from ..protocol.tasks import ShardTasks


class TableChange(Protocol):
    """What `make_table` drives for a request that makes no rows."""

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> Draft | None:
        """Plan an update, or return None if the table is up to date."""

    def make_finisher(self, job: JobRecord) -> Finisher: ...

    def estimate(self, draft: Draft | None) -> str:
        """Say what to expect of a planned job, or else of a new table. No weights are loaded."""

    def conclude(self, manifest: Manifest) -> None:
        """Say what the table leaves out, and remove what is no longer needed."""


class TableJob(TableChange, Protocol):
    """What it drives for any other. `EmbeddingJob` is the one for any table that comes from a model."""

    def compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        """List how the inputs differ from the stored job's. An update leaves the corpus out, since it follows it."""

    def compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        """List how the model, and whatever else makes the rows, differ from the stored job's."""

    def list_files(self) -> list[Input]:
        """Describe the corpus's files as a new table would record them."""

    def draft_table(self) -> Draft:
        """Plan a new table, and refuse it if it cannot be made."""

    def rehearse(self, draft: Draft | None) -> dict[str, Any]:
        """Do all that a planned job, or else a new table, does before its first shard. Report what the rest costs."""

    def list_shard_tasks(self, job: JobRecord) -> ShardTasks: ...
