"""The steps that `decide` can choose. A look changes no table, an action may, and an end is the last."""

from dataclasses import dataclass
from enum import Enum, auto

from .plan.differences import Difference
from .protocol.losses import Losses

# Looks. Each is about the job of one run, so what it finds holds for as long as the folder has that job.


@dataclass(frozen=True)
class CompareInputs:
    run: str
    with_corpus: bool  # which may mean planning it


@dataclass(frozen=True)
class CompareTools:
    run: str
    has_work: bool  # only then is the model fetched to be hashed


@dataclass(frozen=True)
class CheckRecorder:
    """Find out whether the worker that recorded an unfinished job is still alive."""

    run: str


@dataclass(frozen=True)
class CountLosses:
    """Count the rows that a table has from files which a new one would lack."""

    run: str


@dataclass(frozen=True)
class PlanTable:
    """Prove the model and plan a new table."""


@dataclass(frozen=True)
class PlanUpdate:
    run: str
    lost: tuple[str, ...]


# Actions. Each is about the snapshot's job, and does nothing if the folder has moved on from that.


@dataclass(frozen=True)
class RecordTable:
    """Record the new table that was planned, in place of any that is there."""

    reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class RecordUpdate:
    run: str  # of the table that it starts from


@dataclass(frozen=True)
class MakeShards:
    run: str


@dataclass(frozen=True)
class Finish:
    run: str


@dataclass(frozen=True)
class Reopen:
    """Remove the manifest of a table that has lost shards, so that those are made again."""


@dataclass(frozen=True)
class RestoreManifest:
    pass


@dataclass(frozen=True)
class AbandonUpdate:
    reason: str


@dataclass(frozen=True)
class Tidy:
    """Remove what the job that published the table has left behind."""

    run: str


@dataclass(frozen=True)
class Conclude:
    """Remove what this run no longer needs, and report on the table."""

    run: str


Look = CompareInputs | CompareTools | CheckRecorder | CountLosses | PlanTable | PlanUpdate
Action = RecordTable | RecordUpdate | MakeShards | Finish | Reopen | RestoreManifest | AbandonUpdate | Tidy | Conclude

# Ends.


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Estimate:
    """Say what a step would lead to, instead of taking it."""

    step: PlanTable | RecordUpdate | MakeShards | Finish | Reopen | RestoreManifest


class Refusal(Enum):
    MADE_OTHERWISE = auto()  # the table that the run found differs from the one it asks for
    LACKS_SUMS = auto()  # it differs in its corpus, and cannot follow that
    REPLACED = auto()  # another run has put a different table there meanwhile
    REMOVED = auto()
    INPUT_CHANGED = auto()  # since the job was planned
    NEEDS_TABLE = auto()  # the request makes no rows, and there is no whole, finished table
    TOO_MANY_ROWS = auto()  # it would remove more of a growing table than output.max_drop allows


@dataclass(frozen=True)
class Refuse:
    refusal: Refusal
    differences: tuple[Difference, ...] = ()
    could_update: bool = False  # output.update would follow some of them
    losses: Losses | None = None
    lost: tuple[str, ...] = ()  # the table's files that are missing or cut


End = Done | Estimate | Refuse
Step = Look | Action | End
