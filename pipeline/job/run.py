"""A job from its first check to its summary.

The folder alone says what is left to do. A worker reads its state, takes the one step that follows, and reads it again,
so it can be killed or overtaken at any point.
"""

import contextlib
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from ..corpus.plan import InputChanged
from ..errors import WordtableError, cause
from ..runtime import signals
from ..runtime.logs import list_some, pluralize
from ..runtime.roles import find_role, warn_if_left_alone
from ..settings.schema import Settings
from ..storage.output_folder import TABLE, OutputFolder
from ..storage.ownership import DATA, JOB, MANIFEST
from ..storage.store import STAGED, Revoked, Store
from ..table.card import make_summary
from ..table.manifest import read_job, read_run, read_settled
from ..table.records import JobRecord, Manifest
from .finish.finisher import open_assembly
from .launch.executor import FolderExecutor
from .plan.differences import Difference, Kind, compare_settings
from .plan.identity import refuse_other_table
from .protocol.heartbeats import Heartbeats, make_worker_name
from .protocol.publishing import tidy_table
from .protocol.recording import Draft, abandon_update, read_plan, read_recorder, record_job, reopen_table
from .protocol.reporting import log_to_folder, record_last_error
from .protocol.tasks import Executor
from .table_job import TableJob

log = logging.getLogger(__name__)

MOST_SETBACKS = 30
_ANY = "any"  # in place of the run that an update is to start from


@dataclass(frozen=True)
class Result:
    manifest: Manifest | None  # worker.plan_only makes no table
    summary: str


def make_table(settings: Settings, open_job: Callable[[Executor], TableJob]) -> Result:
    """Make, finish or update the table in output.dir, together with any other workers."""
    store = OutputFolder(settings.output, TABLE, writer=make_worker_name()).store
    rank = find_role(settings.worker).rank
    with record_last_error(store, rank):
        heartbeats = Heartbeats(_choose_scratch(store), settings.worker.patience)
        executor = FolderExecutor(settings, store, heartbeats)
        seen = read_job(store)
        if seen and not settings.output.overwrite and (differences := compare_settings(seen, settings)):
            raise refuse_other_table(store.url, [one.text for one in differences])
        job = open_job(executor)
        warn_if_left_alone()
        if heartbeats.store is store:
            for folder in (DATA, STAGED):
                store.require_folder(folder)
        with (
            signals.graceful_stop(),
            heartbeats.present(),
            log_to_folder(heartbeats.store, rank),
            contextlib.closing(executor),
        ):
            heartbeats.remove_traces_of_dead()
            driver = _Driver(settings, job, executor, heartbeats, seen)
            if settings.worker.plan_only:
                return Result(None, driver.estimate())
            manifest = driver.complete()
            job.conclude(manifest)
            executor.clear_claims()
            heartbeats.remove_traces_of_dead()
            while read_run(store, MANIFEST) != manifest.run:  # status 0 speaks of the folder as it is now
                manifest = driver.complete()
            idle = "the table was already " + ("up to date" if settings.output.update else "complete")
            speed = executor.describe_speed() or ("no shard was left for this worker" if driver.has_worked else idle)
            log.info("Finished: %s in %s; %s.", pluralize(manifest.rows, "row"), store.url, speed)
            if not manifest.rows:
                log.info("The table has no rows: the corpus has no words, or none that the settings ask for.")
    return Result(manifest, make_summary(manifest, store.url, speed))


def _choose_scratch(store: Store) -> Store:
    """Return the folder itself, or memory if it holds a table and is read-only: that can still be found complete."""
    if store.exists(MANIFEST):
        try:
            store.write(probe := f"{STAGED}/{store.writer}.probe", b"", durable=False)
            store.remove(probe)
        except WordtableError:
            return Store(store.key, f"memory://{uuid.uuid4().hex}", writer=store.writer)
    return store


class _Driver:
    def __init__(
        self, settings: Settings, job: TableJob, executor: Executor, heartbeats: Heartbeats, seen: JobRecord | None
    ) -> None:
        self._job, self._executor, self._store, self._heartbeats = job, executor, executor.workspace.store, heartbeats
        self._settings, self._output, self.has_worked = settings, settings.output, False
        # output.overwrite is about the table that the user could have known of, and not one made since.
        self._replaceable = seen.run if seen and self._output.overwrite else None
        self._seen = seen and seen.run
        # A worker that joins a running job is done when that is. One that resumes an abandoned job then updates.
        self._wants_update = True
        self._updated_from = read_run(self._store, MANIFEST)
        self._has_warned = self._has_restarted = False
        self._state: tuple[str | None, str | None] = (None, None)  # the runs of the job record and the manifest

    def complete(self) -> Manifest:
        for _ in range(MOST_SETBACKS):
            reason = "other workers keep changing it"
            try:
                if manifest := self._take_step():
                    return manifest
            except Revoked as revoked:
                reason = cause(revoked.__cause__ or revoked)
            except WordtableError:
                if not self._has_state_changed():  # else the error may come from files that another worker has cleared
                    raise
        raise WordtableError(f"The table in {self._store.url} cannot be finished: {reason}.\nCheck the storage.")

    def estimate(self) -> str:
        stored, manifest, lost = self._read_state()
        is_finished = bool(stored and manifest and manifest.run == stored.run)
        if not stored or self._compare(stored, manifest, not is_finished):
            return self._job.estimate(None)
        if manifest and is_finished and self._may_update(stored, manifest):
            update = self._job.draft_update(manifest, lost)
            return self._job.estimate(update) if update else "The table is up to date."
        if is_finished and not lost:
            return "The table is already complete."
        return self._job.estimate(Draft(stored, read_plan(self._store, stored.run)))

    def _has_state_changed(self) -> bool:
        return (read_run(self._store, JOB), read_run(self._store, MANIFEST)) != self._state

    def _read_state(self) -> tuple[JobRecord | None, Manifest | None, list[str]]:
        while True:
            run = read_run(self._store, JOB)
            manifest, lost = read_settled(self._store)
            stored = manifest if manifest and run in (None, manifest.run) else read_job(self._store)
            self._state = run, manifest.run if manifest else None
            if not self._has_state_changed():
                break
        return stored, manifest, lost

    def _take_step(self) -> Manifest | None:
        """Return the manifest if nothing is left to do."""
        stored, manifest, lost = self._read_state()
        is_finished = bool(stored and manifest and manifest.run == stored.run)
        differences = self._compare(stored, manifest, not is_finished or bool(lost)) if stored else []
        if not stored or differences:
            self._replace(stored, differences)
        elif not (manifest and is_finished):
            self._work(JobRecord(**stored.job_fields()))
        elif lost and not manifest.generation and not self._may_update(stored, manifest):
            reopen_table(self._store, self._heartbeats, manifest)
        else:
            if self._heartbeats.store is self._store:
                tidy_table(self._store, self._heartbeats, manifest)
            is_due = (
                self._wants_update and self._updated_from in (manifest.run, _ANY) and self._may_update(stored, manifest)
            )
            return None if (is_due or lost) and self._begin_update(manifest, lost) else manifest
        return None

    def _compare(self, stored: JobRecord, manifest: Manifest | None, has_work: bool) -> list[str]:
        """List how the stored job differs from ours. Raise instead, unless it may be replaced."""
        job, follows = self._job, self._may_update(stored, manifest)
        found = compare_settings(stored, self._settings)
        if stored.generation and not manifest:
            found.append(Difference(Kind.LOST_MANIFEST, f"it was updated, and has lost its {MANIFEST}"))
        if not found:
            found = job.compare_inputs(stored, not follows)
            if found and stored.run != self._replaceable and all(one.kind is Kind.RENAMED for one in found):
                if not self._has_warned:
                    self._has_warned = True
                    log.info(
                        "%s. The table keeps the old names, also in doc_id; output.overwrite=true redoes it.",
                        list_some([one.text for one in found]),
                    )
                found = []
            found += job.compare_tools(stored, has_work)
        differences = [one.text for one in found]
        is_corpus = any(one.kind is Kind.CORPUS for one in found)
        if is_corpus and self._output.update:
            differences.insert(0, "it lacks the sums that an update needs, which only a run with output.update keeps")
        if differences and stored.run != self._replaceable:
            if stored.run != self._seen:
                raise WordtableError(
                    f"Another run has replaced the table in {self._store.url}: {differences[0]}.\n"
                    "Give each its own output.dir."
                )
            raise refuse_other_table(self._store.url, differences, is_corpus and not stored.merged)
        return differences

    def _may_update(self, stored: JobRecord, manifest: Manifest | None) -> bool:
        return bool(self._output.update) and open_assembly(self._store, stored).can_update(manifest)

    def _replace(self, stored: JobRecord | None, differences: list[str]) -> None:
        if self._has_state_changed():
            return
        if not stored and self._seen:
            raise WordtableError(
                f"Another run has replaced or removed the table in {self._store.url}. Run the command again."
            )
        record_job(self._store, self._heartbeats, self._settings, self._job.draft_table(), stored, differences)
        self._seen = self._seen or read_run(self._store, JOB)
        self._wants_update = False

    def _begin_update(self, base: Manifest, lost: list[str]) -> bool:
        """Record an update. Return False if the table is up to date."""
        if not (draft := self._job.draft_update(base, lost)):
            return False
        if differences := self._compare(base, base, True):
            self._replace(base, differences)
            return True
        update = draft.record.updates[-1]
        log.info(
            "Updating: %s new, %d grown, %d moved, %d to redo, %d gone.",
            pluralize(update.files_added, "file"),
            *(update.files_grown, update.files_moved, update.files_redone, update.files_dropped),
        )
        record_job(self._store, self._heartbeats, self._settings, draft, base)
        self._updated_from = base.run
        return True

    def _work(self, job: JobRecord) -> None:
        if self._wants_update and job.run == self._seen:
            is_other_mode = bool(job.generation) and job.updates[-1].mode != self._output.update
            if is_other_mode or not self._heartbeats.is_alive(read_recorder(self._store, job.run)):
                self._updated_from = _ANY
        folder, self.has_worked = open_assembly(self._store, job).folder, True
        try:
            self._executor.make_shards(self._job.list_shard_tasks(job))
            self._job.make_finisher(job).finish(self._executor, self._heartbeats)
        except InputChanged as change:
            folder.guard()
            may_restart = self._output.update == "sync" or (self._output.update and self._output.overwrite)
            if self._has_restarted or not (job.generation or may_restart):
                raise
            self._has_restarted, reason = True, cause(change)
            if job.generation:
                log.warning("%s. The update is planned anew.", reason)
                abandon_update(self._store, self._heartbeats, job)
                self._wants_update, self._updated_from = True, _ANY
            else:
                self._replace(job, [reason])
