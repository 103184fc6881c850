"""What a run has found out and done so far. The folder says everything else."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .plan.differences import Difference
from .protocol.recording import Draft
from .state import Snapshot
from .steps import (
    AbandonUpdate,
    Action,
    CheckRecorder,
    Finish,
    Look,
    MakeShards,
    PlanTable,
    PlanUpdate,
    RecordTable,
    RecordUpdate,
)


@dataclass(frozen=True)
class Findings:
    first_run: str | None = None  # of the job that was there at the start, which alone output.overwrite may replace
    known_run: str | None = None  # that one, or else the first that this run took part in recording
    update_from: str | None = None  # the table that this run is to update. A later one has been updated by another
    owes_update: bool = False  # it is to update whatever table it finds next
    seen: Mapping[Look | Action, Any] = field(default_factory=dict)  # what each step gave
    changed_input: tuple[str, Difference] | None = None  # a run whose input is no longer as planned, and how
    has_restarted: bool = False  # it has given up one such job. A second ends the run
    has_worked: bool = False

    @staticmethod
    def starting_from(snapshot: Snapshot) -> "Findings":
        run = snapshot.job.run if snapshot.job else None
        return Findings(first_run=run, known_run=run, update_from=snapshot.runs.manifest)

    def get_draft(self, step: PlanTable | PlanUpdate) -> Draft | None:
        return self.seen.get(step)

    def after(self, step: Look | Action, outcome: Any) -> "Findings":
        """Return the findings after a step. `actions.py` says what the outcome of each is."""
        match step:
            case RecordTable():
                return replace(
                    self._without_drafts(),
                    known_run=self.known_run or outcome,
                    update_from=None,
                    owes_update=False,
                    has_restarted=self.has_restarted or bool(self.changed_input),
                )
            case RecordUpdate(run):
                return replace(self._without_drafts(), update_from=run, owes_update=False)
            case AbandonUpdate():
                return replace(self._without_drafts(), owes_update=True, has_restarted=True)
            case MakeShards(run) | Finish(run):
                return replace(self, changed_input=(run, outcome) if outcome else self.changed_input, has_worked=True)
        is_abandoned = isinstance(step, CheckRecorder) and not outcome
        return replace(self, seen={**self.seen, step: outcome}, owes_update=self.owes_update or is_abandoned)

    def after_setback(self, step: Look | Action) -> "Findings":
        """Return the findings after a step that was called off, and may have taken effect in part."""
        return replace(self._without_drafts(), has_worked=self.has_worked or isinstance(step, MakeShards | Finish))

    def _without_drafts(self) -> "Findings":
        """Forget what was planned. A draft is recorded at most once, since its run names one job for ever."""
        seen: dict[Look | Action, Any] = {
            step: found for step, found in self.seen.items() if not isinstance(step, PlanTable | PlanUpdate)
        }
        return replace(self, seen=seen)
