"""The loop of a run: read the folder, decide on a step, take it, and start again.

The folder alone says what is left to do, so a worker can be killed or overtaken at any point.
"""

import json
import logging
from dataclasses import dataclass, replace
from typing import Any

from ..corpus.plan.shards import InputChanged
from ..errors import TemporaryError, TryLater, WordtableError, cause
from ..runtime.logs import pluralize
from ..storage.store import Revoked
from ..table.records import COMPACT, JobRecord, Manifest
from ..table.summary import make_summary
from .decide import Action, Attempt, Step, decide
from .finish.finisher import finish_job
from .kinds.compaction import list_compaction_tasks
from .kinds.table_job import TableJob
from .launch.claims import CLAIMS
from .protocol.folder import find_write_error, read_runs
from .protocol.publishing import drop_cached_results, restore_manifest, tidy_table
from .protocol.recording import (
    abandon_update,
    read_draft,
    read_job_projection,
    read_recorder,
    record_job,
    reopen_table,
)
from .protocol.sums_folder import open_folder
from .protocol.tasks import Executor
from .state import Snapshot, read_snapshot

log = logging.getLogger(__name__)

_MOST_STEPS = 100  # an undisturbed run takes fewer than ten
_NOTHING_TO_DO = {"rows": 0, "bytes": 0, "seconds": 0, "peak_memory_bytes": 0, "device": None, "shards": 0}


@dataclass
class Loop:
    attempt: Attempt
    job: TableJob
    executor: Executor
    snapshot: Snapshot
    began: float  # the time at which the command started
    retry_reason: str = "other workers keep changing it"

    def run(self) -> str:
        """Take steps until the table is complete, and return the report on it."""
        for _ in range(_MOST_STEPS):
            if (report := self.advance()) is not None:
                return report
        url = self.attempt.url
        raise TemporaryError(f"The work in {url} does not advance: {self.retry_reason}.\nCheck the storage.")

    def advance(self) -> str | None:
        """Take one step. Return the report if it was the last."""
        store = self.executor.store
        try:
            step = decide(self.snapshot, self.attempt, self.job)
            if self.snapshot.is_current(store):  # the folder may have changed while `decide` ran
                if self.attempt.settings.worker.makes_no_rows:
                    return self._estimate(step)
                self._take(step)
                if step.action in (Action.TIDY, Action.CONCLUDE) and self.snapshot.is_current(store):
                    return self._report() if step.action is Action.CONCLUDE else None
        except (Revoked, WordtableError) as error:
            # If the job has been finished or replaced, the error may come from files that another worker has removed.
            if isinstance(error, WordtableError) and self.snapshot.is_current(store):
                raise
            self.retry_reason = cause(error.__cause__ or error)
        self.snapshot = read_snapshot(store, self.executor.heartbeats)
        return None

    def _take(self, step: Step) -> None:
        store = self.executor.store
        heartbeats = self.executor.heartbeats
        attempt = self.attempt
        stored: Any = self.snapshot.job  # `decide` chooses a step only if the snapshot has what the step needs
        manifest: Any = self.snapshot.manifest
        is_writable = heartbeats.store is store
        if not is_writable and step.action not in (Action.TIDY, Action.CONCLUDE):
            raise find_write_error(store) or TryLater(
                f"{store.key}={store.url} could not be written when this run began, and can be now. "
                "Run the command again."
            )
        match step.action:
            case Action.RECORD_TABLE | Action.RECORD_UPDATE:
                self._record(step, stored)
            case Action.MAKE_SHARDS | Action.FINISH:
                self._work(step.action, stored)
            case Action.REOPEN:
                reopen_table(store, heartbeats, manifest)
            case Action.RESTORE_MANIFEST:
                log.info("The table has lost its manifest, which is restored from its copy.")
                restore_manifest(store, heartbeats, stored)
            case Action.ABANDON_UPDATE:
                log.warning("%s. The update is planned again.", *step.reasons)
                abandon_update(store, heartbeats, stored)
                attempt.owes_update = attempt.has_restarted = True
            case Action.TIDY:
                if is_writable:
                    tidy_table(store, heartbeats, manifest, attempt.settings.card)
                attempt.tidied_run = manifest.run
            case Action.CONCLUDE:
                self.job.conclude(manifest)
                heartbeats.store.clear(CLAIMS)  # a worker that is still busy can at worst do a task twice
                drop_cached_results(heartbeats.store)
                heartbeats.remove_traces_of_dead()

    def _record(self, step: Step, before: JobRecord | None) -> None:
        """Record an update or a new table. If another worker records a job first, that job is used instead."""
        attempt = self.attempt
        draft = step.draft or self.job.draft_table()
        record = replace(draft.record, began=self.began)
        if step.draft:
            log.info(_describe_update(record))
        elif before:
            # The version goes on rising, so that no reader takes the new table for the old one. The record of an
            # update may be one version behind its manifest.
            version = before.version + 1 + bool(before.generation)
            record = replace(record, version=version, replaced_splits=sorted(set(before.list_known_splits())))
        if step.losses:
            log.info("Removing %s. They are not made again.", step.losses.describe())
        store = self.executor.store
        settings = None if record.joined else attempt.settings
        record_job(store, self.executor.heartbeats, settings, replace(draft, record=record), before, step.reasons)
        attempt.owes_update = False
        attempt.update_from = before.run if before and step.draft else None
        if not step.draft:
            attempt.known_run = attempt.known_run or read_runs(store).job
            attempt.has_restarted = attempt.has_restarted or bool(attempt.changed_input)

    def _work(self, action: Action, stored: JobRecord) -> None:
        attempt = self.attempt
        store = self.executor.store
        # If the job's recorder is alive, this command joins its update and does no other. If the recorder is dead, this
        # command finishes the abandoned job and then makes its own update.
        if attempt.update and stored.run == attempt.first_run and not attempt.has_worked:
            attempt.owes_update = not self.executor.heartbeats.is_alive(read_recorder(store, stored.run))
        attempt.has_worked = True
        try:
            tasks = list_compaction_tasks(store, stored) if stored.joined else self.job.list_shard_tasks(stored)
            if action is Action.MAKE_SHARDS:
                self.executor.make_shards(tasks)
            else:
                finish_job(self.executor, tasks)
        except InputChanged as change:
            attempt.changed_input = (stored.run, str(change))

    def _estimate(self, step: Step) -> str:
        """Say what the step would lead to, for worker.plan_only or worker.dry_run."""
        store = self.executor.store
        stored: Any = self.snapshot.job
        is_dry_run = self.attempt.settings.worker.dry_run
        if step.action is Action.CONCLUDE:
            state = "up to date" if self.attempt.update else "already complete"
            return json.dumps(_NOTHING_TO_DO) if is_dry_run else f"The table is {state}."
        if step.action is Action.RESTORE_MANIFEST:
            return self._explain_unknown("The table has lost its manifest. A run restores it from its copy first.")
        if step.action is Action.RECORD_TABLE:
            draft = self.job.draft_table()
        elif step.draft:
            draft = replace(step.draft, projection=read_job_projection(store, step.draft.record))
        else:
            draft = read_draft(store, stored)
            if stored.generation and not draft.plan and self.attempt.update != COMPACT:
                return self._explain_unknown(
                    f"An unfinished run of the kind {stored.updates[-1].mode} is finished first."
                )
        is_new = step.action is Action.RECORD_TABLE
        missing = range(draft.record.planned_shards) if is_new else open_folder(store, draft.record).list_missing()
        estimate = self.job.estimate(draft, missing)
        if step.losses and is_dry_run:  # the report is JSON, so the losses go to the log
            log.info("The run will remove %s. They are not made again.", step.losses.describe())
        elif step.losses:
            estimate += f"\nThe run removes {step.losses.describe()}, and does not make them again."
        return estimate

    def _explain_unknown(self, reason: str) -> str:
        if self.attempt.settings.worker.dry_run:
            raise WordtableError(f"{reason}\nUntil then, a dry run cannot estimate the remaining work.")
        return reason

    def _report(self) -> str:
        attempt = self.attempt
        manifest: Manifest | None = self.snapshot.manifest
        assert manifest
        speed = self.executor.describe_speed()
        if not speed and attempt.has_worked:
            speed = "no row had to be made" if attempt.update == COMPACT else "no shard was left for this worker"
        elif not speed:
            speed = f"the table was already {'up to date' if attempt.update else 'complete'}"
        log.info("Finished: %s in %s; %s.", pluralize(manifest.rows, "row"), attempt.url, speed)
        if not manifest.rows:
            log.info("The table has no rows: the corpus has no words, or none that the settings ask for.")
        return make_summary(manifest, attempt.url, speed)


def _describe_update(record: JobRecord) -> str:
    update = record.updates[-1]
    if record.joined:
        return f"Joining {sum(map(len, record.joined)):,} shards into {len(record.joined):,}."
    return (
        f"Updating the table. Files: {update.files_added:,} new, {update.files_grown:,} grown, "
        f"{update.files_moved:,} moved, {update.files_redone:,} to read again, {update.files_dropped:,} removed. "
        f"Documents: {update.documents_added:,} added, {update.documents_changed:,} changed, "
        f"{update.documents_removed:,} removed, {update.documents_embedded:,} to embed."
    )
