"""The job of any table whose vectors come from a model."""

import logging
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..corpus.plan.shards import InputChanged
from ..errors import WordtableError
from ..pieces.preparer import Preparer
from ..runtime.logs import list_some, pluralize
from ..runtime.progress import format_size
from ..settings.recorded import record_settings
from ..settings.schema import Settings
from ..storage.ownership import RUNS
from ..table.records import RULES_VERSION, Input, JobRecord, Manifest, ModelRecord, Update
from .compaction import make_compaction_finisher
from .finish.assembly import list_missing
from .finish.finisher import Finisher, open_assembly
from .plan.differences import Difference, Kind, compare_inputs
from .plan.identity import compute_fingerprint
from .plan.job_model import JobModel
from .plan.recipe import open_recipe, require_same_model
from .plan.shrinking import Shrinker
from .plan.sources import ShardSource
from .protocol.recording import Draft, read_job_projection, read_plan
from .protocol.reporting import format_now
from .protocol.tasks import Executor
from .work.estimates import estimate_shards
from .work.models import ProveModel, open_model
from .work.shards import ShardOutput, Shards

if TYPE_CHECKING:  # these import torch, which a finished table does not need
    from ..model.source import ModelSource
    from .work.shard_embedder import EmbedShards

log = logging.getLogger(__name__)

# From the shards, the model, the dimensions of a row, and the job's record if it has one yet.
MakeOutput = Callable[[Shards, "ModelSource", int, JobRecord | None], ShardOutput]


class EmbeddingJob:
    """A `TableJob`. It imports torch and loads the model only once there is work for them."""

    def __init__(
        self, settings: Settings, executor: Executor, source: ShardSource, make_output: MakeOutput, row: str
    ) -> None:
        """`row` says in words what a row of the table is."""
        self._settings = settings
        self._executor = executor
        self._source = source
        self._make_output = make_output
        self._row = row
        self._model = JobModel(settings, executor)
        self._shrinker = Shrinker(settings)
        self._tasks: EmbedShards | None = None

    def compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        if differences := self._source.compare_keys(stored):
            return differences
        inputs = [*self._source.list_inputs(stored, with_corpus), *self._shrinker.list_inputs(stored)]
        return compare_inputs(stored, inputs)

    def compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        """Compare the model and ICU."""
        rule = self._source.word_rule
        if has_work and stored.word_rule not in (None, rule):
            return [
                Difference(Kind.WORD_RULE, f"its words were found by {stored.word_rule}, and this icu4py has {rule}")
            ]
        differences = self._model.compare(stored, has_work)
        if differences or not has_work or self._settings.worker.plan_only:
            return differences
        proved = self._executor.compute(ProveModel(self._model.resolve_settings(stored)))
        from ..model.source import MEASURES

        lacking = [MEASURES[measure] for measure in proved.measures if measure not in stored.model_measures]
        return [Difference(Kind.MODEL, f"its rows are wrong, as the model ran without {one}") for one in lacking]

    def list_files(self) -> list[Input]:
        return self._source.list_files()

    def draft_table(self) -> Draft:
        from .work.shard_embedder import EmbedSample

        # The model is loaded before anything is recorded, so that a wrong setting leaves nothing to overwrite.
        settings = self._model.resolve_settings(None)
        proved = self._executor.compute(ProveModel(settings))
        model = open_model(self._executor.workspace, settings)
        described = self._model.describe(None)
        self._check_recipe(described, has_weights=True)
        dim = self._shrinker.find_dim(proved.dim)
        self._shrinker.check_lender(described.files, model.config)
        planned = self._source.plan(model)
        inputs = [*planned.inputs, *self._shrinker.list_inputs()]
        fingerprint = compute_fingerprint(settings, inputs, described)
        shards = self._source.open_shards(inputs, planned.plan, model, settings, None)
        output = self._make_output(shards, model, dim, None)  # it refuses columns that the table cannot have
        self._source.check_spelling(shards, model, fingerprint)
        sample = EmbedSample(settings, shards)
        projection = self._shrinker.make_projection(self._executor, sample, proved.dim, fingerprint)
        holds_sums = output.grouping is not None
        record = JobRecord(
            **planned.facts,
            run=uuid.uuid4().hex,
            stage=settings.stage,
            fingerprint=fingerprint,
            row=self._row,
            rules_version=RULES_VERSION,
            settings=record_settings(settings),
            model=described,
            inputs=inputs,
            model_measures=proved.measures,
            window=proved.window,
            word_rule=self._source.word_rule,
            projection=projection.describe() if projection else None,
            merged=holds_sums,
            keeps_sums=holds_sums and bool(settings.output.update),
            means_have_status=holds_sums,
        )
        return Draft(record, planned.plan, projection, write_index=None if holds_sums else planned.write_index)

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> Draft | None:
        planned = self._source.plan_update(base, lost)
        if not planned:
            return None
        self._shrinker.check_growth(base.projection, base.dim)
        settings = self._model.resolve_settings(base)
        inputs = [*planned.inputs, *self._shrinker.list_inputs(base)]
        mode = settings.output.update or "append"
        record = base.follow_with(
            Update(run=uuid.uuid4().hex, mode=mode, time=format_now(), **planned.changes),
            **planned.facts,
            fingerprint=compute_fingerprint(settings, inputs, base.model),
            settings=record_settings(settings),
            inputs=inputs,
            word_rule=base.word_rule or self._source.word_rule,
        )
        return Draft(record, planned.plan, None, planned.losses, None if base.merged else planned.write_index)

    def list_shard_tasks(self, job: JobRecord) -> "EmbedShards":
        if not self._tasks or self._tasks.job.run != job.run:
            store = self._executor.workspace.store
            plan = read_plan(store, job.run)
            if job.generation and not plan:
                raise InputChanged(f"{RUNS}/{job.run}.json is missing or damaged. Run the command again.")
            self._tasks = self._open_shard_tasks(Draft(job, plan, read_job_projection(store, job)))
        return self._tasks

    def rehearse(self, draft: Draft | None) -> dict[str, Any]:
        from .work.rehearsal import Rehearse

        store = self._executor.workspace.store
        if draft and draft.record.generation and not draft.plan:
            mode = draft.record.updates[-1].mode
            raise WordtableError(f"An unfinished run of the kind {mode} has to be finished before a dry run.")
        if draft:
            numbers = list_missing(open_assembly(store, draft.record))
            draft = replace(draft, projection=read_job_projection(store, draft.record))
        else:
            draft = self.draft_table()
            numbers = list(range(draft.record.planned_shards))
        tasks = self._open_shard_tasks(draft)
        return self._executor.compute(Rehearse(tasks.settings, tasks.shards, numbers, tasks.output, tasks.projection))

    def _open_shard_tasks(self, draft: Draft) -> "EmbedShards":
        from .work.shard_embedder import EmbedShards

        job = draft.record
        settings = self._model.resolve_settings(job)
        proved = self._executor.compute(ProveModel(settings))
        self._model.log_inherited(job)
        model = open_model(self._executor.workspace, settings)
        shards = self._source.open_shards(job.inputs, draft.plan, model, settings, job)
        dim = draft.projection.components.shape[1] if draft.projection else proved.dim
        return EmbedShards(job, settings, shards, self._make_output(shards, model, dim, job), draft.projection)

    def make_finisher(self, job: JobRecord) -> Finisher:
        if job.joined:  # a compaction that was left unfinished
            return make_compaction_finisher(self._executor.workspace.store, job)
        tasks = self.list_shard_tasks(job)
        return Finisher(job, tasks.output, tasks.shards.selection.entries, tasks.shards.found)

    def estimate(self, draft: Draft | None) -> str:
        job = draft.record if draft else None
        if job and job.generation and not (draft and draft.plan):
            return f"An unfinished run of the kind {job.updates[-1].mode} is finished first."
        settings = self._model.resolve_settings(job)
        model = open_model(self._executor.workspace, settings)
        model.check_settings(settings)
        dim = self._shrinker.find_dim(model.guess_width(settings))
        if draft:
            shards = self._source.open_shards(draft.record.inputs, draft.plan, model, settings, job)
            numbers = list_missing(open_assembly(self._executor.workspace.store, draft.record))
        else:
            shards = self._check_new_table(settings, model)
            numbers = list(range(len(shards.sizes)))
        output = self._make_output(shards, model, dim, job)
        estimate = estimate_shards(shards, numbers, Preparer(model.splitter, None, shards.selection), output)
        if not draft and estimate.is_exact:
            self._shrinker.check_sample(round(estimate.rows))
        size = format_size(sum(shards.sizes[number] for number in numbers))
        return f"Planned {size} of text in {pluralize(len(numbers), 'shard')}.\nExpect {estimate.describe(output)}."

    def conclude(self, manifest: Manifest) -> None:
        self._source.conclude()
        if never := [entry for entry, counts in (manifest.entries or {}).items() if not counts["found"]]:
            hint = "" if self._settings.words.ignore_case else " words.ignore_case=true matches in any letter case."
            log.info("%d of the entries of words.only never matched: %s.%s", len(never), list_some(never, 20), hint)

    def _check_recipe(self, model: ModelRecord, has_weights: bool) -> None:
        if self._settings.from_table:
            require_same_model(open_recipe(self._settings), model, has_weights=has_weights)

    def _check_new_table(self, settings: Settings, model: "ModelSource") -> Shards:
        """Plan a new table and refuse what `draft_table` would, as far as that needs no weights."""
        described = self._model.describe(None)
        self._check_recipe(described, has_weights=False)
        self._shrinker.check_lender(described.files, model.config, has_weights=False)
        planned = self._source.plan(model)
        shards = self._source.open_shards(planned.inputs, planned.plan, model, settings, None)
        self._source.check_spelling(shards, model, compute_fingerprint(settings, planned.inputs, described))
        return shards
