"""The job of any table whose vectors come from a model."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..pieces.preparer import Preparer
from ..runtime.logs import list_some, pluralize
from ..runtime.progress import format_size
from ..settings.recorded import record_settings
from ..settings.schema import Settings
from ..table.manifest import find_lost_shards
from ..table.records import Input, JobRecord, Manifest, Update
from ..words.rules import describe_rule
from .finish.finisher import Finisher
from .launch.team import Team
from .launch.worker import Worker
from .plan.corpus_source import CorpusSource
from .plan.differences import Difference, Kind
from .plan.identity import compute_fingerprint
from .plan.inheriting import inherit_keys
from .plan.shrinking import Shrinker
from .protocol.folder import JobFolder
from .protocol.recording import Draft, read_job_projection, read_plan
from .protocol.reporting import format_now
from .table_job import ShardOutput, Shards, ShardSource
from .work.models import JobModel
from .work.preparers import start_preparers

if TYPE_CHECKING:
    from ..model.source import ModelSource

log = logging.getLogger(__name__)

_SHARDS_FOR_ESTIMATE = 8

# From the shards, the model's source, the dimensions of a row, and the job's record if it has one yet.
MakeOutput = Callable[[Shards, "ModelSource", int, JobRecord | None], ShardOutput]


class EmbeddingJob:
    """A `TableJob`. It imports torch and loads the model only once there is work for them."""

    def __init__(
        self,
        settings: Settings,
        team: Team,
        source: ShardSource,
        make_output: MakeOutput,
        row: str,
        merged: bool = False,
    ) -> None:
        self.settings, self.row, self._team, self._source = settings, row, team, source
        self._make_output, self._merged, self._shrinker = make_output, merged, Shrinker(settings)
        self._model = JobModel(settings, team)
        self.speed: str | None = None
        self._shards = self._words = self._seconds = 0.0

    @property
    def _word_rule(self) -> str | None:
        uses_rule = isinstance(self._source, CorpusSource) and not self.settings.corpus.words_column
        return describe_rule(self.settings.words.rule) if uses_rule else None

    def list_inputs(self, stored: JobRecord, corpus: bool) -> list[Input]:
        return [*self._source.list_inputs(stored, corpus), *self._shrinker.list_inputs(stored)]

    def compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        """Compare the model and ICU."""
        if has_work and stored.word_rule not in (None, self._word_rule):
            text = f"its words were found by {stored.word_rule}, and this icu4py has {self._word_rule}"
            return [Difference(Kind.WORD_RULE, text)]
        return self._model.compare(stored, has_work)

    def draft(self) -> Draft:
        # The model is loaded before anything is recorded, so that a wrong setting leaves nothing to overwrite.
        engine, claims = self._model.load_engine(None), self._team.claims
        settings = self._model.resolve_settings(None)
        model = self._model.describe(None)
        dim = self._shrinker.find_dim(engine.dim)
        self._shrinker.check_lender(model.files, engine.source.config)
        planned = self._source.plan(engine.source)
        inputs = [*planned.facts["inputs"], *self._shrinker.list_inputs()]
        fingerprint = compute_fingerprint(settings, inputs, model)
        shards = self._source.open_shards(inputs, planned.plan, engine.source, settings)
        self._make_output(shards, engine.source, dim, None)  # it refuses columns that the table cannot have
        self._source.check_spelling(shards, engine.source, fingerprint)

        def draw(rows: int) -> Iterator[np.ndarray]:
            for prepared in shards.draw(engine.make_preparer(self._source.selection), rows):
                for chunk in engine.embed(prepared, advance=lambda _: claims.heartbeat()):
                    yield chunk.arrays()["embedding"]

        projection = self._shrinker.make_projection(engine.dim, claims, fingerprint, draw)
        facts: dict[str, Any] = planned.facts | {"inputs": inputs}
        record = JobRecord(
            **facts,
            run=uuid.uuid4().hex,
            stage=settings.stage,
            fingerprint=fingerprint,
            row=self.row,
            settings=record_settings(settings),
            model=model,
            window={"pieces": engine.shape.capacity, "overlap": engine.shape.overlap} if engine.shape else None,
            word_rule=self._word_rule,
            projection=projection.describe() if projection else None,
            merged=self._merged,
            keeps_sums=self._merged and bool(settings.output.update),
            means_have_status=self._merged,
        )
        return Draft(record, planned.plan, projection)

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> Draft | None:
        assert isinstance(self._source, CorpusSource)
        mode, run = self.settings.output.update or "append", uuid.uuid4().hex
        if not (found := self._source.plan_update(base, lost, mode == "sync")):
            return None
        planned, counts = found
        self._shrinker.check_growth(base.projection, base.dim)
        settings = inherit_keys(self.settings, base)
        inputs = [*planned.facts["inputs"], *self._shrinker.list_inputs(base)]
        facts: dict[str, Any] = planned.facts | {"inputs": inputs}
        record = replace(
            JobRecord(**base.job_fields()),
            **facts,
            run=run,
            fingerprint=compute_fingerprint(settings, inputs, base.model),
            settings=record_settings(settings),
            word_rule=base.word_rule or self._word_rule,
            generation=base.generation + 1,
            updates=[*base.updates, Update(run=run, mode=mode, time=format_now(), **counts)],
        )
        return Draft(record, planned.plan)

    def work(self, folder: JobFolder) -> None:
        job, team, settings = folder.job, self._team, self._model.resolve_settings(folder.job)
        left = len(folder.list_missing())
        engine, selection = self._model.load_engine(job), self._source.selection
        from .work.shard_embedder import ShardEmbedder, count_preparers

        team.recruit(max(left, 1))
        shards = self._source.open_shards(job.inputs, read_plan(folder.store, job).get("plan"), engine.source, settings)
        projection = read_job_projection(folder.store, job)
        dim = projection.components.shape[1] if projection else engine.dim
        output = self._make_output(shards, engine.source, dim, job)
        log.info(
            "%s of text in %s, %s still to do.",
            format_size(sum(shards.sizes)),
            pluralize(folder.total, "shard"),
            f"{left:,}",
        )
        log.info(
            "Worker %d of %d runs %s on %s: %s backend, %s.",
            *(team.role.rank, team.role.count, settings.model.name, engine.device, engine.backend, engine.precision),
        )
        entries = selection.entries
        finisher = Finisher(folder, team.claims, output.schema, output.merger, output.count_rows, entries, shards.found)
        count = count_preparers(settings.worker, engine, team.claims, left)
        with start_preparers(engine.make_preparer(selection), count) as preparer:
            maker = ShardEmbedder(
                engine, preparer, count, shards, output, projection, folder, team.claims, settings.worker
            )
            began = time.monotonic()
            try:
                Worker(folder, team.claims, team.role, maker, finisher.finish).run()
            finally:
                self._note_speed(maker.shards, maker.words, time.monotonic() - began)

    def estimate(self, stored: JobRecord | None, base: Manifest | None) -> str:
        settings, store = self._model.resolve_settings(stored), self._team.store
        model = self._model.open_source(stored)
        from .work.shard_embedder import describe_size

        model.check_settings(settings)
        dim = self._shrinker.find_dim(model.guess_width(settings))
        if not stored:
            self._shrinker.check_lender(self._model.describe(None).files, model.config, has_weights=False)
        if base:
            if not (draft := self.draft_update(base, find_lost_shards(store, base))):
                return "The table is up to date."
            inputs, plan = draft.record.inputs, draft.plan
        elif stored:
            inputs, plan = stored.inputs, read_plan(store, stored).get("plan")
        else:
            planned = self._source.plan(model)
            inputs, plan = planned.facts["inputs"], planned.plan
        shards = self._source.open_shards(inputs, plan, model, settings)
        numbers = JobFolder(store, stored).list_missing() if stored and not base else range(len(shards.sizes))
        output = self._make_output(shards, model, dim, stored)
        if not stored:
            self._source.check_spelling(shards, model, None)
        text, rows, size = sum(shards.sizes[number] for number in numbers), 0.0, 0.0
        tried = numbers[:: -(-len(numbers) // _SHARDS_FOR_ESTIMATE) or 1]
        for number in tried:
            prepared = shards.prepare(Preparer(model.splitter, None, self._source.selection), shards.read(number))
            weight = shards.sizes[number] / sum(shards.sizes[other] for other in tried)
            rows += weight * len(prepared.rows) * text / shards.sizes[number]
            size += weight * output.estimate_bytes(prepared, text / shards.sizes[number])
        if not stored and len(tried) == len(numbers):
            self._shrinker.check_sample(round(rows))
        planned_text = f"Planned {format_size(text)} of text in {pluralize(len(numbers), 'shard')}."
        return f"{planned_text}\nExpect {describe_size(rows, size, self._merged)}."

    def conclude(self, manifest: Manifest) -> None:
        if isinstance(self._source, CorpusSource):
            self._source.conclude(manifest)
        if never := [entry for entry, counts in (manifest.entries or {}).items() if not counts["found"]]:
            hint = "" if self.settings.words.ignore_case else " words.ignore_case=true matches in any letter case."
            log.info("%d of the entries of words.only never matched: %s.%s", len(never), list_some(never, 20), hint)

    def _note_speed(self, shards: int, words: int, seconds: float) -> None:
        self._shards, self._words, self._seconds = self._shards + shards, self._words + words, self._seconds + seconds
        role, self.speed = self._team.role, "no shard was left for this worker"
        if self._shards:
            whose = "" if role.count == 1 else f" by worker {role.rank} of {role.count}"
            done = f"{pluralize(int(self._shards), 'shard')} in {self._seconds:.1f} s"
            self.speed = f"{self._words / self._seconds:,.0f} words a second{whose} ({done})"
