"""The deciding function, without storage or a model: each phase and request, and that the steps always end."""

import random
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

import pytest

from wordtable.job.decide import Request, TableRefused, decide
from wordtable.job.findings import Findings
from wordtable.job.plan.differences import Difference, Kind, compare_settings
from wordtable.job.protocol.folder import Runs
from wordtable.job.protocol.losses import Losses
from wordtable.job.protocol.recording import Draft
from wordtable.job.state import Phase, Snapshot
from wordtable.job.steps import (
    AbandonUpdate,
    CheckRecorder,
    CompareInputs,
    CompareTools,
    Conclude,
    CountLosses,
    Done,
    End,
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
    Tidy,
)
from wordtable.settings.recorded import record_settings
from wordtable.settings.schema import Settings
from wordtable.table.records import JobRecord, ModelRecord, Update

SETTINGS = {pooling: Settings(pooling=pooling) for pooling in ("mean", "max")}
RECORDED = {pooling: record_settings(settings) for pooling, settings in SETTINGS.items()}
REQUESTS = {
    "make": Request(SETTINGS["mean"]),
    "append": Request(SETTINGS["mean"], "append"),
    "sync": Request(SETTINGS["mean"], "sync", max_drop=0.5),
    "overwrite": Request(SETTINGS["mean"], overwrite=True),
    "other": Request(SETTINGS["max"]),
    "overwrite other": Request(SETTINGS["max"], overwrite=True, max_drop=0.5),
    "plan": Request(SETTINGS["mean"], plan_only=True),
    "plan append": Request(SETTINGS["mean"], "append", plan_only=True),
    "no corpus": Request(None, "compact"),
}
RUNS = map(str, count())


@pytest.fixture(autouse=True)
def compare_settings_once(monkeypatch):
    """Comparing all keys takes a millisecond, and these tests decide some 50,000 times."""
    compare = cache(lambda before, now: compare_settings(make_job(before), SETTINGS[now]))
    monkeypatch.setattr(
        "wordtable.job.decide.compare_settings", lambda job, now: list(compare(job.settings["pooling"], now.pooling))
    )


def make_job(pooling="mean", modes=(), corpus=0):
    """The version of the corpus that a job was planned from stands in its fingerprint."""
    updates = [Update(run="", mode=mode, time="") for mode in modes]
    model = ModelRecord(name="model", revision=None, files={})
    facts = {"stage": "extract", "settings": RECORDED[pooling], "model": model, "inputs": [], "planned_shards": 1}
    return JobRecord(run=next(RUNS), fingerprint=str(corpus), generation=len(modes), updates=updates, **facts)


@dataclass
class Folder:
    """A table's folder and its corpus, with what each step does to them."""

    job: JobRecord | None = None
    manifest: JobRecord | None = None
    backup: JobRecord | None = None  # of the manifest
    has_shards: bool = False
    has_strays: bool = False
    is_planning: bool = False
    can_update: bool = True
    is_recorder_alive: bool = False
    corpus: int = 0
    is_corpus_restless: bool = False  # it changes whenever it is read
    found: Kind | None = None  # a difference that the inputs or the tools show
    rows_at_stake: int = 0  # of ten, in files that are gone

    def read(self):
        lost = ()
        if not self.job:
            phase = Phase.EMPTY
        elif self.manifest is not self.job:
            phase = Phase.FINISHING if self.has_shards else Phase.EMBEDDING
            phase = Phase.ORPHANED if self.job.generation and not self.manifest else phase
        elif not self.has_shards:
            phase, lost = Phase.DAMAGED, ("shard",)
        else:
            phase = Phase.UNTIDY if self.has_strays else Phase.PLANNING if self.is_planning else Phase.COMPLETE
        runs = Runs(self.job and self.job.run, self.manifest and self.manifest.run)
        has_backup = phase is Phase.ORPHANED and bool(self.backup)
        return Snapshot(phase, runs, self.job, self.manifest, {}, lost, has_backup, bool(self.job) and self.can_update)

    def take(self, step, request, findings):
        is_changed = bool(self.job) and self.job.fingerprint != str(self.corpus)
        losses = Losses({"gone.txt": self.rows_at_stake}, 10)
        match step:
            case CountLosses():
                return losses
            case CompareInputs(_, with_corpus):
                kinds = [Kind.CORPUS] if with_corpus and is_changed else []
                return [Difference(kind, "x") for kind in [*kinds, *{self.found} & {Kind.RENAMED, Kind.OTHER_INPUT}]]
            case CompareTools(_, has_work):
                return [Difference(Kind.WORD_RULE, "x")] if has_work and self.found is Kind.WORD_RULE else []
            case CheckRecorder():
                return self.is_recorder_alive
            case PlanTable():
                return Draft(make_job(request.rows.pooling, corpus=self.corpus))
            case PlanUpdate(_, lost):
                modes = [*(update.mode for update in self.job.updates), request.update or "append"]
                corpus = self.corpus if request.rows else self.job.fingerprint
                update = make_job(self.job.settings["pooling"], modes, corpus)
                draft = Draft(update, losses=losses if request.update == "sync" else None)
                return draft if is_changed or lost or not request.rows else None
            case RecordTable():
                self.job, self.manifest = findings.get_draft(PlanTable()).record, None
                self.has_shards, self.has_strays, self.found, self.backup = False, False, None, None
                return self.job.run
            case RecordUpdate(run):
                self.job, self.has_shards = findings.get_draft(PlanUpdate(run, self.read().lost)).record, False
            case MakeShards():
                self.corpus += self.is_corpus_restless
                if request.rows and (is_changed or self.is_corpus_restless):
                    return Difference(Kind.CORPUS, "It has changed.\nPut it back.")
                self.has_shards = True
            case Finish():
                self.manifest, self.backup, self.has_strays = self.job, self.job, bool(self.job.generation)
            case RestoreManifest():
                self.manifest = self.backup
            case Reopen():
                self.manifest = None
            case AbandonUpdate():
                self.job, self.has_shards = self.manifest, True
            case Tidy():
                self.has_strays = False
            case Conclude():
                self.is_planning = False
        return None


def follow(folder, request):
    """Yield each step of a run after taking it, so that something else can happen before the next."""
    findings = Findings.starting_from(folder.read())
    while not isinstance(step := decide(folder.read(), request, findings), End):
        findings = findings.after(step, folder.take(step, request, findings))
        yield step
    yield step


def tell(folder, request):
    """Name a run's steps, without the comparisons and the tidying that all runs have."""
    names = []
    for step in follow(folder, request):
        assert len(names) < 20
        if isinstance(step, Refuse):
            names.append(step.refusal.name)
        elif isinstance(step, Estimate):
            names.append(f"Estimate({type(step.step).__name__})")
        elif not isinstance(step, CompareInputs | CompareTools | CheckRecorder | CountLosses | Tidy | Conclude):
            names.append(type(step).__name__)
    return " ".join(names)


def make_folder(phase, **facts):
    job = make_job(modes=["append"] if phase in (Phase.ORPHANED, Phase.UNTIDY) else [])
    folder = Folder(
        job=None if phase is Phase.EMPTY else job,
        manifest=job if phase.is_published else None,
        has_shards=phase not in (Phase.EMBEDDING, Phase.DAMAGED),
        has_strays=phase is Phase.UNTIDY,
        is_planning=phase is Phase.PLANNING,
    )
    assert folder.read().phase is phase
    return replace(folder, **facts)


def make_updating(mode="append", **facts):
    return Folder(make_job(modes=[mode]), make_job(), **facts)


WORK = "MakeShards Finish"
NEW = f"PlanTable RecordTable {WORK} Done"
UPDATE = f"PlanUpdate RecordUpdate {WORK} Done"
WHOLE = {
    "make, overwrite, plan": "Done",
    "append, sync, plan append": "PlanUpdate Done",
    "other": "MADE_OTHERWISE",
    "overwrite other": NEW,
    "no corpus": UPDATE,
}
STEPS = {
    Phase.EMPTY: {
        "make, append, sync, overwrite, other, overwrite other": NEW,
        "plan, plan append": "Estimate(PlanTable)",
        "no corpus": "NEEDS_TABLE",
    },
    Phase.EMBEDDING: {
        "make, overwrite": f"{WORK} Done",
        "append, sync": f"{WORK} PlanUpdate Done",
        "other": "MADE_OTHERWISE",
        "overwrite other": NEW,
        "plan, plan append": "Estimate(MakeShards)",
        "no corpus": "NEEDS_TABLE",
    },
    Phase.FINISHING: {
        "make, overwrite": "Finish Done",
        "append, sync": "Finish PlanUpdate Done",
        "other": "MADE_OTHERWISE",
        "overwrite other": NEW,
        "plan, plan append": "Estimate(Finish)",
        "no corpus": "NEEDS_TABLE",
    },
    Phase.ORPHANED: {
        "make, append, sync, other, plan, plan append": "MADE_OTHERWISE",
        "overwrite, overwrite other": NEW,
        "no corpus": "NEEDS_TABLE",
    },
    Phase.DAMAGED: {
        "make, overwrite": f"Reopen {WORK} Done",
        "append, sync": UPDATE,
        "no corpus": "NEEDS_TABLE",
        "other": "MADE_OTHERWISE",
        "overwrite other": NEW,
        "plan": "Estimate(Reopen)",
        "plan append": "PlanUpdate Estimate(RecordUpdate)",
    },
    Phase.UNTIDY: WHOLE,
    Phase.PLANNING: WHOLE,
    Phase.COMPLETE: WHOLE,
}


@pytest.mark.parametrize("request_name", REQUESTS)
@pytest.mark.parametrize("phase", Phase, ids=lambda phase: phase.name)
def test_each_request_in_each_phase(phase, request_name):
    (right,) = [steps for names, steps in STEPS[phase].items() if request_name in names.split(", ")]
    assert tell(make_folder(phase), REQUESTS[request_name]) == right


@pytest.mark.parametrize(
    ("folder", "request_name", "right"),
    [
        (make_folder(Phase.COMPLETE, corpus=1), "make", "MADE_OTHERWISE"),
        (make_folder(Phase.COMPLETE, corpus=1), "overwrite", NEW),
        (make_folder(Phase.COMPLETE, corpus=1), "append", UPDATE),
        (make_folder(Phase.COMPLETE, corpus=1), "plan append", "PlanUpdate Estimate(RecordUpdate)"),
        (make_folder(Phase.COMPLETE, corpus=1, can_update=False), "append", "LACKS_SUMS"),
        (make_folder(Phase.COMPLETE, can_update=False), "append", "Done"),
        (make_folder(Phase.COMPLETE, can_update=False), "no corpus", UPDATE),
        (make_folder(Phase.COMPLETE, corpus=1, rows_at_stake=5), "sync", UPDATE),
        (make_folder(Phase.COMPLETE, corpus=1, rows_at_stake=6), "sync", "PlanUpdate TOO_MANY_ROWS"),
        (make_folder(Phase.COMPLETE, rows_at_stake=6), "overwrite other", NEW),
        (make_folder(Phase.UNTIDY, rows_at_stake=5), "overwrite other", NEW),
        (make_folder(Phase.UNTIDY, rows_at_stake=6), "overwrite other", "TOO_MANY_ROWS"),
        (make_folder(Phase.ORPHANED, backup=make_job()), "make", "RestoreManifest Finish Done"),
        (make_folder(Phase.ORPHANED, backup=make_job()), "plan", "Estimate(RestoreManifest)"),
        (make_folder(Phase.COMPLETE, found=Kind.OTHER_INPUT), "append", "MADE_OTHERWISE"),
        (make_folder(Phase.COMPLETE, found=Kind.RENAMED), "make", "Done"),
        (make_folder(Phase.COMPLETE, found=Kind.RENAMED), "overwrite", NEW),
        (make_folder(Phase.COMPLETE, found=Kind.WORD_RULE), "append", "PlanUpdate Done"),
        (make_folder(Phase.COMPLETE, found=Kind.WORD_RULE, corpus=1), "append", "PlanUpdate MADE_OTHERWISE"),
        (make_folder(Phase.EMBEDDING, found=Kind.WORD_RULE), "make", "MADE_OTHERWISE"),
        (make_folder(Phase.EMBEDDING, is_recorder_alive=True), "append", f"{WORK} Done"),
        (make_folder(Phase.EMBEDDING, corpus=1), "append", "MakeShards INPUT_CHANGED"),
        (make_folder(Phase.EMBEDDING, corpus=1), "sync", f"MakeShards {NEW}"),
        (make_folder(Phase.DAMAGED, can_update=False), "append", f"Reopen {WORK} Done"),
        (make_folder(Phase.UNTIDY, has_shards=False), "make", UPDATE),
        (make_updating(is_recorder_alive=True), "append", f"{WORK} Done"),
        (make_updating(is_recorder_alive=True), "sync", f"{WORK} PlanUpdate Done"),
        (make_updating(), "append", f"{WORK} PlanUpdate Done"),
        (make_updating(), "make", f"{WORK} Done"),
        (make_updating(), "no corpus", "NEEDS_TABLE"),
        (make_updating("compact", is_recorder_alive=True), "no corpus", f"{WORK} Done"),
        (make_updating(corpus=1), "append", f"MakeShards AbandonUpdate {UPDATE}"),
        (
            make_updating(is_corpus_restless=True),
            "sync",
            "MakeShards AbandonUpdate PlanUpdate RecordUpdate MakeShards INPUT_CHANGED",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_looks_find(folder, request_name, right):
    assert tell(folder, REQUESTS[request_name]) == right


def test_a_complete_table_is_found_without_the_model_and_an_update_leaves_the_corpus_to_its_plan():
    folder = make_folder(Phase.COMPLETE)
    run = folder.job.run
    looks = [CompareInputs(run, with_corpus=True), CompareTools(run, has_work=False)]
    assert list(follow(folder, REQUESTS["make"])) == [*looks, Tidy(run), Conclude(run), Done()]
    assert next(follow(folder, REQUESTS["append"])) == CompareInputs(run, with_corpus=False)


@pytest.mark.parametrize(("other", "refusal"), [(make_job("max"), Refusal.REPLACED), (None, Refusal.REMOVED)])
def test_overwrite_holds_only_for_the_table_that_was_there_at_the_start(other, refusal):
    folder = make_folder(Phase.EMBEDDING)
    steps = follow(folder, REQUESTS["overwrite"])
    next(steps)
    folder.job = other
    assert next(steps).refusal is refusal


@pytest.mark.parametrize("refusal", Refusal)
def test_each_refusal_has_a_message_with_a_way_out(refusal):
    difference = Difference(Kind.CORPUS, "The input has changed.\nPut it back.")
    losses = Losses({"gone": 6}, 10)
    assert str(TableRefused(Refuse(refusal, (difference,), losses=losses), "out")).count(".") >= 2


def disturb(folder, runs, draw):
    """Let a run take a step, start or kill one, or change the corpus or the folder."""
    event = draw.choices(["step", "start", "kill", "corpus", "shard", "manifest", "other"], [30, 5, 2, 2, 1, 0.5, 2])[0]
    if event == "step" and runs and isinstance(next(run := draw.choice(runs)), End):
        runs.remove(run)
    elif event == "start":
        runs.append(follow(folder, draw.choice(list(REQUESTS.values()))))
    elif event == "kill" and runs:
        runs.pop(draw.randrange(len(runs)))
    elif event == "corpus":
        folder.corpus += 1
    elif event == "shard":
        folder.has_shards = False
    elif event == "manifest":
        folder.manifest = None
        folder.backup = draw.choice([None, folder.backup])
    elif event == "other":
        folder.found = draw.choice([None, None, Kind.RENAMED, Kind.OTHER_INPUT, Kind.WORD_RULE])
        folder.can_update, folder.is_corpus_restless = draw.random() < 0.8, draw.random() < 0.1
        folder.is_recorder_alive, folder.is_planning = draw.random() < 0.5, draw.random() < 0.2
        folder.rows_at_stake = draw.randrange(10)


def test_from_any_reachable_state_the_steps_end():
    phases, ends = set(), set()
    for seed in range(400):
        draw, folder, runs = random.Random(seed), Folder(), []
        for _ in range(draw.randrange(80)):
            disturb(folder, runs, draw)
        phases.add(folder.read().phase)
        for request in REQUESTS.values():
            copy = replace(folder)
            steps = [step for step, _ in zip(follow(copy, request), range(30), strict=False)]
            assert isinstance(steps[-1], End), (seed, request, steps)
            ends.add(getattr(steps[-1], "refusal", type(steps[-1])))
            if request.plan_only:
                assert copy == folder
            elif steps[-1] == Done():
                assert copy.read().phase is Phase.COMPLETE
                assert not request.rows or copy.job.settings == RECORDED[request.rows.pooling]
            if folder.job and not request.overwrite and request.update != "sync":
                assert not any(isinstance(step, RecordTable) for step in steps)
        for run in runs:  # those that are under way end too, with all that they have found so far
            assert isinstance([step for step, _ in zip(run, range(30), strict=False)][-1], End), seed
    assert phases == set(Phase)
    assert ends == {Done, Estimate, *Refusal} - {Refusal.REPLACED, Refusal.REMOVED}
