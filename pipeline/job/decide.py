"""Choosing a run's next step, from the folder, the request and the findings. Nothing here reads or writes anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..runtime.logs import list_some
from ..settings.schema import Settings
from ..storage.ownership import MANIFEST, PROJECTION
from ..table.records import JobRecord
from .findings import Findings
from .plan.differences import Difference, Kind, compare_settings
from .state import Phase, Snapshot
from .steps import (
    AbandonUpdate,
    CheckRecorder,
    CompareInputs,
    CompareTools,
    Conclude,
    CountLosses,
    Done,
    Estimate,
    Finish,
    MakeShards,
    PlanTable,
    PlanUpdate,
    RecordTable,
    RecordUpdate,
    Refusal,
    Refuse,
    Reopen,
    RestoreManifest,
    Step,
    Tidy,
)

_LOST_MANIFEST = Difference(Kind.DAMAGE, f"it was updated, and has lost its {MANIFEST}")


@dataclass(frozen=True)
class Request:
    """What a run asks for. One without `rows` has no corpus and no model: it only changes a finished table."""

    rows: Settings | None  # the settings by which rows are to be made
    update: str | None = None  # the kind of update, as the table's history names it
    overwrite: bool = False
    plan_only: bool = False
    max_drop: float = 1.0

    @staticmethod
    def of(settings: Settings) -> "Request":
        output = settings.output
        return Request(settings, output.update, output.overwrite, settings.worker.makes_no_rows, output.max_drop)


def decide(snapshot: Snapshot, request: Request, findings: Findings) -> Step:
    """Choose the next step."""
    step = _choose(snapshot, request, findings)
    if request.plan_only and isinstance(
        step, PlanTable | RecordUpdate | MakeShards | Finish | Reopen | RestoreManifest
    ):
        return Estimate(step)
    return step


def _choose(snapshot: Snapshot, request: Request, findings: Findings) -> Step:
    job = snapshot.job
    if snapshot.phase is Phase.ORPHANED and snapshot.has_backup:
        return RestoreManifest()
    if not request.rows and not _can_go_on_without_rows(snapshot, request):
        return Refuse(Refusal.NEEDS_TABLE, lost=snapshot.lost)
    if not job:
        return Refuse(Refusal.REMOVED) if findings.known_run else _start_table(findings, [])
    if request.rows and (step := _compare(job, snapshot, request, findings)):
        return step
    if snapshot.phase.is_published:
        return _look_after_table(job, snapshot, request, findings)
    return _go_on_with_job(job, snapshot, request, findings)


def _can_go_on_without_rows(snapshot: Snapshot, request: Request) -> bool:
    """Tell whether there is a table to change, or an unfinished change of the same kind."""
    if snapshot.phase.is_published:
        return not snapshot.lost
    return bool(snapshot.job and snapshot.manifest and _mode_of(snapshot.job) == request.update)


def _compare(job: JobRecord, snapshot: Snapshot, request: Request, findings: Findings) -> Step | None:
    """Compare the request with the stored job, the cheapest look first. Return None if they ask for the same."""
    assert request.rows
    may_replace = request.overwrite and job.run == findings.first_run
    differences = compare_settings(job, request.rows)
    if snapshot.phase is Phase.ORPHANED:
        differences.append(_LOST_MANIFEST)
    if PROJECTION in snapshot.lost or (snapshot.lost and job.generation and not snapshot.can_update):
        lost = f"it has lost {list_some(snapshot.lost)}, which it cannot make again by itself"
        differences.append(Difference(Kind.DAMAGE, lost))
    if not differences:
        update = findings.get_draft(PlanUpdate(job.run, snapshot.lost))
        has_work = not snapshot.phase.is_published or bool(snapshot.lost or update)
        for look in (CompareInputs(job.run, not _may_update(snapshot, request)), CompareTools(job.run, has_work)):
            if look not in findings.seen:
                return look
            differences += [one for one in findings.seen[look] if may_replace or one.kind is not Kind.RENAMED]
    if not differences:
        return None
    if may_replace:
        return _replace_table(job, differences, request, findings)
    if job.run != findings.known_run:
        return Refuse(Refusal.REPLACED, tuple(differences))
    is_corpus = any(one.kind is Kind.CORPUS for one in differences)
    refusal = Refusal.LACKS_SUMS if is_corpus and request.update else Refusal.MADE_OTHERWISE
    return Refuse(refusal, tuple(differences), could_update=is_corpus and snapshot.can_update)


def _replace_table(job: JobRecord, differences: Sequence[Difference], request: Request, findings: Findings) -> Step:
    """Start a new table in place of a job's, unless that is one that grows and too much of it would be lost."""
    if CountLosses(job.run) not in findings.seen:
        return CountLosses(job.run)
    losses = findings.seen[CountLosses(job.run)]
    grows = request.update or job.keeps_sums or any(update.mode in ("append", "sync") for update in job.updates)
    if grows and losses.unasked_share > request.max_drop:
        return Refuse(Refusal.TOO_MANY_ROWS, tuple(differences), losses=losses)
    return _start_table(findings, [one.text for one in differences])


def _start_table(findings: Findings, reasons: Sequence[str]) -> Step:
    return RecordTable(tuple(reasons)) if findings.get_draft(PlanTable()) else PlanTable()


def _go_on_with_job(job: JobRecord, snapshot: Snapshot, request: Request, findings: Findings) -> Step:
    """Work on a job that is recorded and not finished."""
    if findings.changed_input and findings.changed_input[0] == job.run:
        return _give_up(job, findings.changed_input[1], request, findings)
    # A run that joins live workers is done when they are. One that finishes what others left then makes its own update.
    if request.update and job.run == findings.first_run and CheckRecorder(job.run) not in findings.seen:
        return CheckRecorder(job.run)
    return MakeShards(job.run) if snapshot.phase is Phase.EMBEDDING else Finish(job.run)


def _give_up(job: JobRecord, change: Difference, request: Request, findings: Findings) -> Step:
    """Plan anew, once, a job whose input has changed under it, if the request allows that."""
    may_start_again = request.update == "sync" or bool(request.update and request.overwrite)
    if findings.has_restarted or not (job.generation or may_start_again):
        return Refuse(Refusal.INPUT_CHANGED, (change,))
    reason = change.text.partition("\n")[0].rstrip(".")
    return AbandonUpdate(reason) if job.generation else _start_table(findings, [reason])


def _look_after_table(job: JobRecord, snapshot: Snapshot, request: Request, findings: Findings) -> Step:
    """Repair, tidy and update a published table, as far as each is called for."""
    may_update = _may_update(snapshot, request)
    if snapshot.lost and not job.generation and not may_update:
        return Reopen()
    if not request.plan_only and Tidy(job.run) not in findings.seen:
        return Tidy(job.run)
    # A later table has been updated by another worker, which will do if that was the same kind of update.
    is_due = findings.owes_update or job.run == findings.update_from or _mode_of(job) not in (None, request.update)
    if snapshot.lost or (may_update and is_due):
        planning = PlanUpdate(job.run, snapshot.lost)
        if planning not in findings.seen:
            return planning
        draft = findings.get_draft(planning)
        if draft and draft.losses and draft.losses.unasked_share > request.max_drop:
            return Refuse(Refusal.TOO_MANY_ROWS, losses=draft.losses)
        if draft:
            return RecordUpdate(job.run)
    if not request.plan_only and Conclude(job.run) not in findings.seen:
        return Conclude(job.run)
    return Done()


def _may_update(snapshot: Snapshot, request: Request) -> bool:
    """Tell whether the run is to update the table. One that makes no rows always can."""
    return bool(request.update) and (snapshot.can_update or not request.rows)


def _mode_of(job: JobRecord) -> str | None:
    return job.updates[-1].mode if job.generation else None
