"""Taking the step that `decide` has chosen."""

import json
import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..corpus.plan.shards import InputChanged
from ..errors import WordtableError
from ..runtime.logs import list_some, pluralize
from ..settings.schema import Settings
from ..storage.ownership import DATA
from ..storage.store import Store
from ..table.records import JobRecord, Manifest
from .findings import Findings
from .finish.finisher import open_assembly
from .plan.differences import Difference, Kind
from .plan.losses import count_replaced
from .protocol.folder import read_runs
from .protocol.heartbeats import Heartbeats
from .protocol.losses import Losses
from .protocol.publishing import drop_cached_results, restore_manifest, tidy_table
from .protocol.recording import Draft, abandon_update, read_plan, read_recorder, record_job, reopen_table
from .protocol.tasks import Executor
from .state import Snapshot
from .steps import (
    AbandonUpdate,
    Action,
    CheckRecorder,
    CompareInputs,
    CompareTools,
    Conclude,
    CountLosses,
    Estimate,
    Finish,
    Look,
    MakeShards,
    PlanTable,
    PlanUpdate,
    RecordTable,
    RecordUpdate,
    Reopen,
    RestoreManifest,
    Tidy,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Actions:
    settings: Settings
    job: Any  # a `TableJob`, or for a request that makes no rows, a `TableChange`
    executor: Executor
    heartbeats: Heartbeats
    began: float  # the time at which this run started

    @property
    def store(self) -> Store:
        return self.executor.workspace.store

    def take(self, step: Look | Action, snapshot: Snapshot, findings: Findings) -> Any:
        """Take a step, and return its outcome."""
        stored: Any = snapshot.job  # `decide` asks for a step only where the snapshot has what it needs
        manifest: Any = snapshot.manifest
        match step:
            case CompareInputs(_, with_corpus):
                return self._compare_inputs(stored, with_corpus)
            case CompareTools(_, has_work):
                return self.job.compare_tools(stored, has_work)
            case CheckRecorder(run):
                return self.heartbeats.is_alive(read_recorder(self.store, run))
            case CountLosses():
                return self._count_losses(snapshot)
            case PlanTable():
                return self.job.draft_table()
            case PlanUpdate(_, lost):
                return self.job.draft_update(manifest, list(lost))
            case RecordTable(reasons):
                return self._record_table(findings, stored, reasons)
            case RecordUpdate(run):
                return self._record_update(findings.seen[PlanUpdate(run, snapshot.lost)], manifest)
            case MakeShards() | Finish():
                return self._work(step, stored)
            case Reopen():
                return reopen_table(self.store, self.heartbeats, manifest, partial(self._list_lost, manifest))
            case RestoreManifest():
                log.info("The table has lost its manifest, which is restored from its copy.")
                return restore_manifest(self.store, self.heartbeats, stored)
            case AbandonUpdate(reason):
                log.warning("%s. The update is planned anew.", reason)
                return abandon_update(self.store, self.heartbeats, stored)
            case Tidy():
                return self._tidy(manifest)
            case Conclude():
                return self._conclude(manifest)

    def estimate(self, estimate: Estimate, snapshot: Snapshot, findings: Findings) -> str:
        """Say what the step would lead to."""
        draft = losses = None
        match estimate.step:
            case PlanTable():
                losses = findings.seen.get(CountLosses(snapshot.job.run)) if snapshot.job else None
            case RecordUpdate(run):
                draft = findings.seen[PlanUpdate(run, snapshot.lost)]
                losses = draft.losses
            case RestoreManifest():
                message = "The table has lost its manifest. A run restores it from its copy, and then goes on."
                if self.settings.worker.dry_run:
                    raise WordtableError(f"{message}\nA dry run cannot tell what is left until then.")
                return message
            case _:
                assert snapshot.job
                draft = Draft(snapshot.job, read_plan(self.store, snapshot.job.run))
        if self.settings.worker.dry_run:
            _log_losses(losses, "The run will remove")
            return json.dumps(self.job.rehearse(draft))
        return _add_losses(self.job.estimate(draft), losses)

    def _compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        differences = self.job.compare_inputs(stored, with_corpus)
        if differences and all(one.kind is Kind.RENAMED for one in differences) and not self.settings.output.overwrite:
            renamed = list_some([one.text for one in differences])
            log.info("%s. The table keeps the old names, also in doc_id; output.overwrite=true redoes it.", renamed)
        return differences

    def _count_losses(self, snapshot: Snapshot) -> Losses:
        """Count what replacing the table costs. A first job that never finished has no rows to lose."""
        assert snapshot.job
        if not (snapshot.manifest or snapshot.job.generation):
            return Losses()
        table = snapshot.manifest or snapshot.job
        return count_replaced(self.executor.workspace, table, self.job.list_files(), self.settings)

    def _list_lost(self, manifest: Manifest) -> list[str]:
        return open_assembly(self.store, manifest).list_lost(manifest, self.store.list_sizes(DATA))

    def _record_table(self, findings: Findings, before: JobRecord | None, reasons: tuple[str, ...]) -> str | None:
        """Return the run that is now recorded, which is another worker's if that was first."""
        _log_losses(findings.seen.get(CountLosses(before.run)) if before else None)
        replaced = sorted(set(before.list_known_splits())) if before else []
        draft = _amend(findings.seen[PlanTable()], began=self.began, replaced_splits=replaced)
        record_job(self.store, self.heartbeats, self.settings, draft, before, reasons)
        return read_runs(self.store).job

    def _record_update(self, draft: Draft, base: Manifest) -> None:
        update = draft.record.updates[-1]
        if joined := draft.record.joined:
            log.info(f"Joining {sum(map(len, joined)):,} shards into {len(joined):,}.")
        else:
            log.info(
                f"Updating: {pluralize(update.files_added, 'file')} new, {update.files_grown} grown, "
                f"{update.files_moved} moved, {update.files_redone} to redo, {update.files_dropped} gone."
            )
        _log_losses(draft.losses)
        record_job(
            self.store, self.heartbeats, None if joined else self.settings, _amend(draft, began=self.began), base
        )

    def _work(self, step: MakeShards | Finish, stored: JobRecord) -> Difference | None:
        """Return how the input has changed, if that stops the work."""
        try:
            if isinstance(step, MakeShards):
                self.executor.make_shards(self.job.list_shard_tasks(stored))
            else:
                self.job.make_finisher(stored).finish(self.executor, self.heartbeats)
        except InputChanged as change:
            return Difference(Kind.CORPUS, str(change))
        return None

    def _tidy(self, manifest: Manifest) -> None:
        is_writable = self.heartbeats.store is self.store
        if is_writable:
            tidy_table(self.store, self.heartbeats, manifest, self.settings.card)

    def _conclude(self, manifest: Manifest) -> None:
        self.job.conclude(manifest)
        self.executor.tidy()
        drop_cached_results(self.heartbeats.store)
        self.heartbeats.remove_traces_of_dead()


def _amend(draft: Draft, **facts: Any) -> Draft:
    return replace(draft, record=replace(draft.record, **facts))


def _log_losses(losses: Losses | None, verb: str = "Removing") -> None:
    if losses:
        log.info("%s %s. They are not made again.", verb, losses.describe())


def _add_losses(estimate: str, losses: Losses | None) -> str:
    return f"{estimate}\nThe run removes {losses.describe()}, and does not make them again." if losses else estimate
