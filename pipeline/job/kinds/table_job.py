"""The base class of the jobs, with one subclass for each kind of table. The loop in `loop.py` calls its methods."""

import logging
import uuid
from collections.abc import Sequence
from typing import Any

from ...projection import Projection
from ...runtime.logs import list_some
from ...settings.recorded import record_settings
from ...settings.schema import Settings
from ...table.records import Input, JobRecord, Manifest
from ..plan.differences import Difference, Kind
from ..plan.losses import count_replaced
from ..plan.projections import ProjectionChooser
from ..protocol.recording import Draft, Losses
from ..protocol.tasks import Executor, ShardFormat, ShardTasks

log = logging.getLogger(__name__)


class TableJob:
    """Compares a request with a stored job, plans new jobs, and provides the tasks that make their shards."""

    def __init__(self, settings: Settings, executor: Executor) -> None:
        self._settings = settings
        self._executor = executor
        self._projections = ProjectionChooser(settings)
        self._inputs_compared: dict[tuple[str, bool], list[Difference]] = {}
        self._tools_compared: dict[tuple[str, bool], list[Difference]] = {}

    def compare(self, stored: JobRecord, with_corpus: bool, has_work: bool) -> list[Difference]:
        """List how the inputs and the model differ from those of a stored job. Each comparison is cached.

        `with_corpus` is false for an update, where the corpus is expected to differ. The model is only downloaded if
        `has_work` is true.
        """
        if (stored.run, with_corpus) not in self._inputs_compared:
            found = self._inputs_compared[stored.run, with_corpus] = self._compare_inputs(stored, with_corpus)
            if found and all(one.kind is Kind.RENAMED for one in found) and not self._settings.output.overwrite:
                renamed = list_some([one.text for one in found])
                log.info(
                    "%s. The table keeps the old file names, also in doc_id. output.overwrite=true makes it again "
                    "with the new names.",
                    renamed,
                )
        if (stored.run, has_work) not in self._tools_compared:
            self._tools_compared[stored.run, has_work] = self._compare_tools(stored, has_work)
        return [*self._inputs_compared[stored.run, with_corpus], *self._tools_compared[stored.run, has_work]]

    def count_losses(self, table: JobRecord) -> Losses:
        """Count the rows that an existing table would lose if a new table from the current corpus replaced it."""
        return count_replaced(self._executor.workspace, table, self._list_files(), self._settings)

    def is_behind(self, stored: JobRecord) -> bool:
        """Tell whether a table lacks something that this run asks for, even if another worker has just updated it."""
        return False

    def draft_table(self) -> Draft:
        """Plan a new table, or refuse it if it cannot be made. With worker.plan_only no weights are loaded."""
        raise NotImplementedError

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> Draft | None:
        """Plan an update of `base`, or return None if it is up to date. `lost` lists the table's missing files."""
        return None

    def list_shard_tasks(self, job: JobRecord) -> ShardTasks:
        """Return the tasks that make the planned shards of a recorded job."""
        raise NotImplementedError

    def estimate(self, draft: Draft, missing: Sequence[int]) -> str:
        """Return the report of worker.plan_only or worker.dry_run on the `missing` shards of a job."""
        raise NotImplementedError

    def conclude(self, manifest: Manifest) -> None:
        """Clean up after planning, and log any notes on the finished table."""

    def _compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        return []

    def _compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        return []

    def _list_files(self) -> list[Input]:
        """Describe the files of the corpus as a new table would record them."""
        return []

    def _make_draft(
        self, resolved: Settings, shards: ShardFormat, plan: Any, projection: Projection | None, **facts: Any
    ) -> Draft:
        """Build the draft of a new table. `facts` are further fields of its record."""
        holds_sums = shards.grouping is not None
        facts.setdefault("settings", record_settings(resolved))
        record = JobRecord(
            run=uuid.uuid4().hex,
            stage=resolved.stage,
            projection=projection.describe() if projection else None,
            merged=holds_sums,
            keeps_sums=holds_sums and bool(resolved.output.update),
            means_have_status=holds_sums,
            **facts,
        )
        return Draft(record, plan, projection)
