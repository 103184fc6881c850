"""Choosing a run's next step from a snapshot of the folder. Nothing here changes the folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ..errors import WordtableError
from ..runtime.logs import list_some
from ..settings.schema import Settings
from ..storage.ownership import MANIFEST, PROJECTION
from ..table.records import COMPACT, JobRecord
from .kinds.table_job import TableJob
from .plan.differences import Difference, Kind, compare_settings
from .protocol.recording import Draft, Losses
from .state import Phase, Snapshot

_MOST_SHOWN = 6  # the most differences that one message lists


class TableRefused(WordtableError):
    """The folder holds a table or a job that this command may not continue or replace."""


class Action(Enum):
    RECORD_TABLE = auto()  # plan a new table and record its job, replacing any existing table
    RECORD_UPDATE = auto()
    MAKE_SHARDS = auto()
    FINISH = auto()
    REOPEN = auto()  # remove the manifest of a table that has lost shards, so that those are made again
    RESTORE_MANIFEST = auto()
    ABANDON_UPDATE = auto()
    TIDY = auto()  # remove the temporary files that the finished job has left
    CONCLUDE = auto()  # remove this command's cached results, and report on the table


class Step(NamedTuple):
    action: Action
    reasons: Sequence[str] = ()  # why a table is replaced or an update is abandoned
    losses: Losses | None = None
    draft: Draft | None = None  # the planned job, if the step records an update


@dataclass
class Attempt:
    """What one command asks for, and what it has done so far. Jobs are identified by their run ids."""

    settings: Settings
    url: str  # of the folder
    update: str | None  # the kind of update that is asked for, as the table's history names it
    first_run: str | None  # the job in the folder when the command began. output.overwrite may replace only this job
    known_run: str | None  # `first_run`, or else the job in the folder after this command first tried to record one
    update_from: str | None  # the table to update. If a later table is found, another worker has done the update
    owes_update: bool = False  # the next finished table must be updated, whatever its run id
    changed_input: tuple[str, str] | None = None  # the run id of a job whose input has changed, and the error message
    tidied_run: str | None = None
    has_restarted: bool = False  # the command has abandoned a job whose input changed. It does so only once
    has_worked: bool = False

    def may_replace(self, stored: JobRecord) -> bool:
        return self.settings.output.overwrite and stored.run == self.first_run


def check_request(snapshot: Snapshot, attempt: Attempt) -> list[Difference]:
    """Compare the command with the table already in output.dir, without reading the corpus or loading the model.

    Return the differences if the table may be replaced, as with output.overwrite. Otherwise any difference is refused.
    """
    stored = snapshot.job
    if snapshot.has_backup:
        return []
    if attempt.update == COMPACT:
        is_compacting = stored and snapshot.manifest and _mode_of(stored) == COMPACT
        if snapshot.lost:
            lost = list_some(snapshot.lost)
            raise TableRefused(f"The table in {attempt.url} has lost {lost}.\nRun the command that made it first.")
        if not (snapshot.phase.is_published or is_compacting):
            raise TableRefused(
                f"output.dir={attempt.url} does not hold a complete table.\nRun the command that makes it first."
            )
        return []
    if not stored:
        if attempt.known_run:
            raise TableRefused(
                f"Another run has replaced or removed the table in {attempt.url}. Run the command again."
            )
        return []
    differences = compare_settings(stored, attempt.settings)
    if snapshot.phase is Phase.ORPHANED:
        differences.append(Difference(f"it was updated, and has lost its {MANIFEST}"))
    if PROJECTION in snapshot.lost or (snapshot.lost and stored.generation and not snapshot.can_update):
        differences.append(
            Difference(f"it has lost {list_some(snapshot.lost)}, which cannot be rebuilt from its other files")
        )
    if differences and not attempt.may_replace(stored):
        raise _refuse_other_table(stored, snapshot, attempt, differences)
    return differences


def decide(snapshot: Snapshot, attempt: Attempt, job: TableJob) -> Step:
    """Choose the next step, or raise TableRefused. `job` is asked for comparisons and plans, the cheapest first."""
    differences = check_request(snapshot, attempt)
    stored = snapshot.job
    if snapshot.has_backup:
        return Step(Action.RESTORE_MANIFEST)
    if not stored:
        return Step(Action.RECORD_TABLE)
    may_update = attempt.update == COMPACT or bool(attempt.update and snapshot.can_update)

    def compare(has_work: bool) -> list[Difference]:
        found = job.compare(stored, not may_update, has_work)
        return [one for one in found if one.kind is not Kind.RENAMED or attempt.may_replace(stored)]

    if differences := differences or compare(not snapshot.phase.is_published or bool(snapshot.lost)):
        return _replace_table(stored, snapshot, attempt, job, differences)
    if not (snapshot.manifest and snapshot.phase.is_published):
        return _continue_job(stored, snapshot, attempt)
    if snapshot.lost and not stored.generation and not may_update:
        return Step(Action.REOPEN)
    if attempt.tidied_run != stored.run and not attempt.settings.worker.makes_no_rows:
        return Step(Action.TIDY)
    # If another worker has updated the table meanwhile, that is enough, provided that it was the same kind of update.
    is_due = attempt.owes_update or stored.run == attempt.update_from or _mode_of(stored) not in (None, attempt.update)
    is_due = is_due or job.is_behind(stored)
    draft = job.draft_update(snapshot.manifest, snapshot.lost) if snapshot.lost or (may_update and is_due) else None
    if not draft:
        return Step(Action.CONCLUDE)
    if differences := compare(True):
        return _replace_table(stored, snapshot, attempt, job, differences)
    _check_losses(draft.losses, attempt, ())
    return Step(Action.RECORD_UPDATE, losses=draft.losses, draft=draft)


def _replace_table(
    stored: JobRecord, snapshot: Snapshot, attempt: Attempt, job: TableJob, differences: Sequence[Difference]
) -> Step:
    """Choose to replace the stored table. Refuse if it is an updated table that would lose too many rows."""
    if not attempt.may_replace(stored):
        raise _refuse_other_table(stored, snapshot, attempt, differences)
    reasons = [one.text for one in differences]
    has_rows = snapshot.manifest or stored.generation  # a first job that never finished has no rows to lose
    losses = job.count_losses(snapshot.manifest or stored) if has_rows else None
    if attempt.update or stored.keeps_sums or any(update.mode != COMPACT for update in stored.updates):
        _check_losses(losses, attempt, reasons)
    return Step(Action.RECORD_TABLE, reasons, losses)


def _continue_job(stored: JobRecord, snapshot: Snapshot, attempt: Attempt) -> Step:
    """Choose the next step of an unfinished job. If its input has changed, plan it again once, if that is allowed."""
    if not attempt.changed_input or attempt.changed_input[0] != stored.run:
        return Step(Action.MAKE_SHARDS if snapshot.phase is Phase.EMBEDDING else Action.FINISH)
    _, message = attempt.changed_input
    may_start_again = attempt.update == "sync" or bool(attempt.update and attempt.settings.output.overwrite)
    if attempt.has_restarted or not (stored.generation or may_start_again):
        raise TableRefused(message)
    reason = message.partition("\n")[0].rstrip(".")
    return Step(Action.ABANDON_UPDATE if stored.generation else Action.RECORD_TABLE, [reason])


def _check_losses(losses: Losses | None, attempt: Attempt, reasons: Sequence[str]) -> None:
    if losses and losses.unasked_share > attempt.settings.output.max_drop:
        because = f" It would replace the table, because {'; '.join(reasons[:_MOST_SHOWN])}." if reasons else ""
        raise TableRefused(
            f"This run would remove {losses.describe()}, and not make them again.{because} That is "
            f"{losses.unasked_share:.0%} of {attempt.url}, which is more than output.max_drop allows, "
            "so nothing is changed.\n"
            "Check that the whole corpus is there. If you want to remove those rows, set output.max_drop=1."
        )


def _refuse_other_table(
    stored: JobRecord, snapshot: Snapshot, attempt: Attempt, differences: Sequence[Difference]
) -> TableRefused:
    texts = [one.text for one in differences]
    if stored.run != attempt.known_run:
        return TableRefused(
            f"Another run has replaced the table in {attempt.url}: {texts[0]}.\nGive each run its own output.dir."
        )
    is_corpus = any(one.kind is Kind.CORPUS for one in differences)
    if is_corpus and attempt.update:
        texts.insert(0, "it lacks the sums that an update needs, which only a run with output.update keeps")
    more = f"; and {len(texts) - _MOST_SHOWN} more" if len(texts) > _MOST_SHOWN else ""
    update = " output.update=append adds new files, and sync also follows changes."
    return TableRefused(
        f"output.dir={attempt.url} holds a table that was made with other settings or inputs: "
        f"{'; '.join(texts[:_MOST_SHOWN])}{more}.\n"
        "Use the original settings and inputs, choose another output.dir, or replace it with output.overwrite=true."
        f"{update if is_corpus and snapshot.can_update else ''}"
    )


def _mode_of(job: JobRecord) -> str | None:
    return job.updates[-1].mode if job.generation else None
