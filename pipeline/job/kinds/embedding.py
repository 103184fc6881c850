"""The job of any table whose vectors come from a model. It imports torch only when there is work for the model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from ...corpus.plan.shards import InputChanged
from ...pieces.preparer import Preparer
from ...runtime.logs import pluralize
from ...runtime.progress import format_size
from ...settings.schema import Settings
from ...storage.ownership import RUNS
from ...table.records import RULES_VERSION, JobRecord
from ..plan.differences import Difference
from ..plan.identity import compute_fingerprint
from ..plan.job_model import JobModel
from ..plan.recipe import open_recipe, require_same_model
from ..protocol.recording import Draft, read_draft
from ..protocol.tasks import Executor, ShardTasks
from ..work.estimates import estimate_shards
from ..work.models import open_model
from ..work.shards import RowBuilder, RowContext, Shards
from .table_job import TableJob

if TYPE_CHECKING:
    from ...model.source import ModelSource
    from ..work.shard_embedder import EmbedShards


@dataclass(frozen=True)
class EmbeddedTable:
    """Describes a table whose rows are built from a model's results."""

    row: str  # what a row of the table is, in words
    choose_builder: Callable[[RowContext], RowBuilder]


class EmbeddingJob(TableJob):
    """A subclass provides the text, through `_plan_text` and `_open_text`."""

    def __init__(self, settings: Settings, executor: Executor, kind: EmbeddedTable) -> None:
        super().__init__(settings, executor)
        self._kind = kind
        self._model = JobModel(settings, executor)
        self._opened: EmbedShards | None = None

    def draft_table(self) -> Draft:
        from ..work.shard_embedder import embed_sample

        # The model is loaded before anything is recorded, so that a wrong setting leaves nothing to overwrite.
        settings = self._model.resolve_settings(None)
        has_weights = not settings.worker.plan_only
        checked = self._model.check(settings)
        model = open_model(self._executor.workspace, settings)
        described = self._model.describe(None)
        if settings.from_table:
            require_same_model(open_recipe(settings), described, has_weights=has_weights)
        dim = self._projections.find_dim(checked.dim)
        self._projections.check_source_table(described.files, model.config, has_weights=has_weights)
        plan, facts = self._plan_text(model, settings)
        facts["inputs"] = [*facts["inputs"], *self._projections.list_inputs()]
        fingerprint = compute_fingerprint(settings, facts["inputs"], described, facts.get("dropped_ids"))
        shards = self._open_text(facts["inputs"], plan, model, settings, None)
        builder = self._kind.choose_builder(RowContext(shards, model, dim, None))  # raises an error for invalid columns
        facts["classes"] = facts.get("classes", {}) | builder.classes
        self._check_text(shards, model, fingerprint)
        sample = partial(embed_sample, settings, shards)
        return self._make_draft(
            settings,
            builder,
            plan,
            self._projections.make_projection(self._executor, sample, checked.dim, fingerprint),
            fingerprint=fingerprint,
            row=self._kind.row,
            rules_version=RULES_VERSION,
            model=described,
            model_measures=list(checked.measures),
            window=checked.window,
            **facts,
        )

    def list_shard_tasks(self, job: JobRecord) -> ShardTasks:
        if not self._opened or self._opened.job.run != job.run:
            draft = read_draft(self._executor.store, job)
            if job.generation and not draft.plan:
                raise InputChanged(f"{RUNS}/{job.run}.json is missing or damaged. Run the command again.")
            self._opened = self._open(draft)
        shards = self._opened.shards
        return ShardTasks(
            job=job,
            format=self._opened.builder,
            sizes=shards.sizes,
            open=self._opened.open,
            seeks=shards.seeks,
            uses_model=True,
            entries=shards.selection.entries,
            found=shards.found,
        )

    def estimate(self, draft: Draft, missing: Sequence[int]) -> str:
        tasks = self._open(draft)
        if self._settings.worker.dry_run:
            from ..work.rehearsal import rehearse

            return json.dumps(self._executor.compute(partial(rehearse, tasks, missing)))
        preparer = Preparer(open_model(self._executor.workspace, tasks.settings).splitter, None, tasks.shards.selection)
        estimate = estimate_shards(tasks.shards, missing, preparer, tasks.builder)
        # The projection is not fitted yet, so check that it can be.
        if estimate.is_exact and not draft.record.projection:
            self._projections.check_sample(round(estimate.rows))
        size = format_size(sum(tasks.shards.sizes[number] for number in missing))
        return (
            f"Planned {size} of text in {pluralize(len(missing), 'shard')}.\nExpect {estimate.describe(tasks.builder)}."
        )

    def _compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        differences = self._model.compare(stored, has_work)
        if differences or not has_work or self._settings.worker.plan_only:
            return differences
        from ...model.source import MEASURES

        checked = self._model.check(self._model.resolve_settings(stored))
        lacking = [MEASURES[measure] for measure in checked.measures if measure not in stored.model_measures]
        return [Difference(f"its rows are wrong, as the model ran without {one}") for one in lacking]

    def _open(self, draft: Draft) -> "EmbedShards":
        from ..work.shard_embedder import EmbedShards

        job = draft.record
        settings = self._model.resolve_settings(job)
        width = self._model.check(settings).dim
        self._model.log_inherited(job)
        model = open_model(self._executor.workspace, settings)
        shards = self._open_text(job.inputs, draft.plan, model, settings, job)
        dim = draft.projection.components.shape[1] if draft.projection else self._projections.find_dim(width)
        builder = self._kind.choose_builder(RowContext(shards, model, dim, job))
        return EmbedShards(job, settings, shards, builder, draft.projection)

    def _plan_text(self, model: "ModelSource", settings: Settings) -> tuple[Any, dict[str, Any]]:
        """Return a new table's plan as JSON values, and the resulting fields of the job record, such as `inputs`."""
        raise NotImplementedError

    def _open_text(
        self, inputs: Sequence[Any], plan: Any, model: "ModelSource", settings: Settings, stored: JobRecord | None
    ) -> Shards:
        raise NotImplementedError

    def _check_text(self, shards: Any, model: "ModelSource", fingerprint: str) -> None:
        """Refuse text for which the model would give useless vectors."""
