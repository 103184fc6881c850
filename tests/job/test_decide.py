"""The steps that a run takes from each phase. The loop and the folder are real, and the table's kind is made up."""

import contextlib
import random
import uuid
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pyarrow as pa
import pytest

from wordtable.corpus.plan.shards import InputChanged
from wordtable.job import loop
from wordtable.job.decide import Attempt, TableRefused, decide
from wordtable.job.kinds.compaction import CompactedTable, CompactionJob
from wordtable.job.kinds.table_job import TableJob
from wordtable.job.launch.executor import FolderExecutor
from wordtable.job.plan.differences import Difference, Kind
from wordtable.job.protocol.heartbeats import Heartbeats, make_worker_name
from wordtable.job.protocol.recording import Draft, Losses
from wordtable.job.protocol.sums_folder import open_folder
from wordtable.job.protocol.tasks import ShardFormat, ShardMaker, ShardTasks
from wordtable.job.state import Phase, read_snapshot
from wordtable.settings.declare import set_keys
from wordtable.settings.schema import Settings
from wordtable.storage.store import Store
from wordtable.table.records import COMPACT, ModelRecord, Tally, Update

REQUESTS = {
    "make": {},
    "append": {"output.update": "append"},
    "sync": {"output.update": "sync"},
    "overwrite": {"output.overwrite": True},
    "other": {"pooling": "max"},
    "overwrite other": {"pooling": "max", "output.overwrite": True},
    "plan": {"worker.plan_only": True},
    "plan append": {"worker.plan_only": True, "output.update": "append"},
    "compact": {},
}
REFUSALS = {
    "lacks the sums": "LACKS_SUMS",
    "made with other": "MADE_OTHERWISE",
    "replaced or removed": "REMOVED",
    "has replaced the table": "REPLACED",
    "It has changed": "INPUT_CHANGED",
    "Run the command that ma": "NEEDS_TABLE",
    "output.max_drop": "TOO_MANY_ROWS",
}
ROWS = pa.table({"doc_index": [0]})


@dataclass
class World:
    """A table's folder, and the facts about its corpus and model that `MadeUpJob` reports."""

    folder: object
    corpus: int = 0  # its version, which a job records as its fingerprint
    is_corpus_restless: bool = False  # it changes whenever it is read
    input_differs: Kind | None = None
    model_differs: bool = False
    rows_at_stake: int = 0  # of ten, in files that are gone
    can_update: bool = True
    has_loaded_model: bool = False
    started: list = field(default_factory=list)  # the heartbeats of all runs, which the test ends

    def start(self, request):
        """Start a run. It counts as alive until its `end` is called."""
        settings = set_keys(Settings(), {"output.dir": str(self.folder), **REQUESTS[request]})
        store = Store("output.dir", str(self.folder), writer=make_worker_name())
        heartbeats = Heartbeats(store, 60)
        snapshot = read_snapshot(store, heartbeats)
        first = snapshot.job and snapshot.job.run
        update = COMPACT if request == "compact" else settings.output.update
        executor = FolderExecutor(settings, store, heartbeats)
        if request == "compact":
            job = CompactionJob(settings, executor, CompactedTable(1 << 20))
        else:
            job = MadeUpJob(settings, executor, self)
        attempt = Attempt(settings, store.url, update, first, first, snapshot.runs.manifest)
        stack = contextlib.ExitStack()
        self.started.append(stack)
        stack.enter_context(heartbeats.present())
        return SimpleNamespace(loop=loop.Loop(attempt, job, executor, snapshot, 0), end=stack.close)

    def advance(self, request, steps, stays_alive=False):
        run = self.start(request)
        for _ in range(steps):
            run.loop.advance()
        if not stays_alive:
            run.end()
        return run

    def tell(self, request, run=None):
        """Follow a run to its end, and name its steps, without the tidying that all runs do."""
        run = run or self.start(request)
        names = []

        def note(*arguments):
            step = decide(*arguments)
            names.append(step.action.name)
            return step

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loop, "decide", note)
            try:
                run.loop.run()
            except TableRefused as refusal:
                names.append(next(name for text, name in REFUSALS.items() if text in str(refusal)))
                names += ["WITHOUT_A_WAY_OUT"] * (str(refusal).count(".") < 2)
        run.end()
        return " ".join(name for name in names if name != "TIDY")

    def read(self):
        store = Store("output.dir", str(self.folder), writer=make_worker_name())
        return read_snapshot(store, Heartbeats(store, 60))

    def remove(self, *patterns):
        for path in [path for pattern in patterns for path in self.folder.glob(pattern)]:
            path.unlink()


class MadeUpJob(TableJob, ShardMaker):
    def __init__(self, settings, executor, world):
        super().__init__(settings, executor)
        self.world = world

    def _compare_inputs(self, stored, with_corpus):
        is_changed = with_corpus and stored.fingerprint != str(self.world.corpus)
        return [
            Difference("x", kind) for kind in (Kind.CORPUS if is_changed else None, self.world.input_differs) if kind
        ]

    def _compare_tools(self, stored, has_work):
        self.world.has_loaded_model |= has_work
        return [Difference("x")] if has_work and self.world.model_differs else []

    def count_losses(self, table):
        return Losses({"gone.txt": self.world.rows_at_stake}, 10)

    def draft_table(self):
        if not self._settings.worker.plan_only:
            self.world.input_differs, self.world.model_differs = None, False
        model = ModelRecord(name="model", revision=None, files={})
        facts = {"fingerprint": str(self.world.corpus), "model": model, "inputs": [], "planned_shards": 2}
        draft = self._make_draft(self._settings, ShardFormat(schema=ROWS.schema), "plan", None, **facts)
        limit = {} if self.world.can_update else {"words.max_per_word": 1}
        return replace(draft, record=replace(draft.record, settings=draft.record.settings | limit))

    def draft_update(self, base, lost):
        if base.fingerprint == str(self.world.corpus) and not lost:
            return None
        mode = self._settings.output.update or "append"
        facts = {"fingerprint": str(self.world.corpus), "planned_shards": 2, "lost": list(lost)}
        record = base.follow_with(Update(run=uuid.uuid4().hex, mode=mode, time=""), **facts)
        return Draft(record, "plan", losses=self.count_losses(base) if mode == "sync" else None)

    def list_shard_tasks(self, job):
        self.job = job
        shards = ShardFormat(schema=ROWS.schema)
        return ShardTasks(job=job, format=shards, sizes=[1, 1], open=lambda _: contextlib.nullcontext(self))

    def make(self, number, prepared, on_done):
        self.world.corpus += self.world.is_corpus_restless
        try:
            if self.job.fingerprint != str(self.world.corpus):
                raise InputChanged("It has changed.\nPut it back.")
            open_folder(self._executor.store, self.job).write_planned(number, ROWS.schema, [ROWS], Tally)
        finally:
            on_done()

    def estimate(self, draft, missing):
        return "An estimate."


@pytest.fixture
def world(tmp_path, monkeypatch):
    """A made-up limit marks a table that cannot be updated, so no comparison may see it."""
    from wordtable.job import decide as module

    compare = module.compare_settings
    monkeypatch.setattr(
        module, "compare_settings", lambda *both: [one for one in compare(*both) if "max_per_word" not in one.text]
    )
    world = World(tmp_path / "table")
    yield world
    for run in world.started:
        run.close()


def reach(world, state):
    """Bring the folder into a phase, or into one of the states of an update, by real steps."""
    if state in ("EMPTY", "EMBEDDING", "FINISHING"):
        world.advance("make", ["EMPTY", "EMBEDDING", "FINISHING"].index(state))
        return
    if state == "JOINED":
        world.advance("make", 1, stays_alive=True)
        return
    world.tell("make")
    if state.startswith(("UPDATING", "ORPHANED", "UNTIDY", "UPDATED")):
        world.corpus += 1
        world.advance("append", 4 if state in ("UNTIDY", "UPDATED, DAMAGED") else 2, stays_alive="alive" in state)
    if state == "COMPACTING, alive":
        world.advance("compact", 2, stays_alive=True)
    if state.startswith("ORPHANED"):
        world.remove("_manifest.json", *([] if "backup" in state else [".wordtable/runs/*.manifest.json"]))
    if state.endswith("DAMAGED"):
        world.remove("data/train-00000-*")
    if state == "UNTIDY":
        (world.folder / "data/train-00007-of-00009.parquet").touch()
    if state == "PLANNING":
        (world.folder / ".wordtable/planning.json").write_text("[]")
        world.start("append")


WORK = "MAKE_SHARDS FINISH CONCLUDE"
NEW = f"RECORD_TABLE {WORK}"
UPDATE = f"RECORD_UPDATE {WORK}"
COMPACTION = "RECORD_UPDATE FINISH CONCLUDE"
WHOLE = {"make, overwrite, plan, append, sync, plan append": "CONCLUDE", "compact": COMPACTION}
STEPS = {
    Phase.EMPTY: {
        "make, append, sync, overwrite, other, overwrite other": NEW,
        "plan, plan append": "RECORD_TABLE",
    },
    Phase.EMBEDDING: {"make, overwrite, append, sync": WORK, "plan, plan append": "MAKE_SHARDS"},
    Phase.FINISHING: {"make, overwrite, append, sync": "FINISH CONCLUDE", "plan, plan append": "FINISH"},
    Phase.ORPHANED: {"make, append, sync, plan, plan append": "MADE_OTHERWISE", "overwrite": NEW},
    Phase.DAMAGED: {
        "make, overwrite": f"REOPEN {WORK}",
        "append, sync": UPDATE,
        "plan": "REOPEN",
        "plan append": "RECORD_UPDATE",
    },
    Phase.UNTIDY: WHOLE,
    Phase.PLANNING: WHOLE,
    Phase.COMPLETE: WHOLE,
}
OTHERWISE = {"other": "MADE_OTHERWISE", "overwrite other": NEW, "compact": "NEEDS_TABLE"}


@pytest.mark.parametrize("request_name", REQUESTS)
@pytest.mark.parametrize("phase", Phase, ids=lambda phase: phase.name)
def test_each_request_in_each_phase(world, phase, request_name):
    reach(world, phase.name)
    assert world.read().phase is phase
    listed = {name: steps for names, steps in STEPS[phase].items() for name in names.split(", ")}
    assert world.tell(request_name) == (OTHERWISE | listed)[request_name]


@pytest.mark.parametrize(
    ("state", "facts", "request_name", "right"),
    [
        ("COMPLETE", {"corpus": 5}, "make", "MADE_OTHERWISE"),
        ("COMPLETE", {"corpus": 5}, "overwrite", NEW),
        ("COMPLETE", {"corpus": 5}, "append", UPDATE),
        ("COMPLETE", {"corpus": 5}, "plan append", "RECORD_UPDATE"),
        ("COMPLETE", {"corpus": 5, "can_update": False}, "append", "LACKS_SUMS"),
        ("COMPLETE", {"can_update": False}, "append", "CONCLUDE"),
        ("COMPLETE", {"can_update": False}, "compact", COMPACTION),
        ("COMPLETE", {"corpus": 5, "rows_at_stake": 5}, "sync", UPDATE),
        ("COMPLETE", {"corpus": 5, "rows_at_stake": 6}, "sync", "TOO_MANY_ROWS"),
        ("COMPLETE", {"rows_at_stake": 6}, "overwrite other", NEW),
        ("UNTIDY", {"rows_at_stake": 5}, "overwrite other", NEW),
        ("UNTIDY", {"rows_at_stake": 6}, "overwrite other", "TOO_MANY_ROWS"),
        ("ORPHANED, with a backup", {}, "make", f"RESTORE_MANIFEST {WORK}"),
        ("ORPHANED, with a backup", {}, "plan", "RESTORE_MANIFEST"),
        ("COMPLETE", {"input_differs": Kind.OTHER}, "append", "MADE_OTHERWISE"),
        ("COMPLETE", {"input_differs": Kind.RENAMED}, "make", "CONCLUDE"),
        ("COMPLETE", {"input_differs": Kind.RENAMED}, "overwrite", NEW),
        ("COMPLETE", {"model_differs": True}, "append", "CONCLUDE"),
        ("COMPLETE", {"model_differs": True, "corpus": 5}, "append", "MADE_OTHERWISE"),
        ("EMBEDDING", {"model_differs": True}, "make", "MADE_OTHERWISE"),
        ("EMBEDDING", {"corpus": 5}, "append", "MAKE_SHARDS INPUT_CHANGED"),
        ("EMBEDDING", {"corpus": 5}, "sync", f"MAKE_SHARDS {NEW}"),
        ("FINISHING", {"corpus": 5}, "append", f"FINISH {UPDATE}"),
        ("DAMAGED", {"can_update": False}, "append", f"REOPEN {WORK}"),
        ("UPDATED, DAMAGED", {}, "make", UPDATE),
        ("UPDATING", {}, "make", WORK),
        ("UPDATING", {}, "compact", "NEEDS_TABLE"),
        ("COMPACTING, alive", {}, "compact", "FINISH CONCLUDE"),
        ("COMPACTING, alive", {"corpus": 5}, "append", f"FINISH {UPDATE}"),
        ("UPDATING", {"corpus": 5}, "append", f"MAKE_SHARDS ABANDON_UPDATE {UPDATE}"),
        (
            "UPDATING",
            {"is_corpus_restless": True},
            "sync",
            "MAKE_SHARDS ABANDON_UPDATE RECORD_UPDATE MAKE_SHARDS INPUT_CHANGED",
        ),
    ],
    ids=str,
)
def test_what_the_comparisons_find(world, state, facts, request_name, right):
    world.can_update = facts.get("can_update", True)
    reach(world, state)
    vars(world).update(facts)
    assert world.tell(request_name) == right


@pytest.mark.parametrize(
    ("state", "request_name", "updates_again"),
    [
        ("JOINED", "append", False),
        ("EMBEDDING", "append", True),
        ("UPDATING, alive", "append", False),
        ("UPDATING, alive", "sync", True),
        ("UPDATING", "append", True),
    ],
)
def test_only_a_run_that_joins_live_workers_of_its_kind_leaves_later_changes(world, state, request_name, updates_again):
    reach(world, state)
    run = world.advance(request_name, 2, stays_alive=True)
    world.corpus += 1
    assert world.tell(request_name, run) == (UPDATE if updates_again else "CONCLUDE")


@pytest.mark.parametrize("request_name", ["make", "append"])
def test_a_complete_table_is_found_without_the_model(world, request_name):
    reach(world, "COMPLETE")
    world.has_loaded_model = False
    assert (world.tell(request_name), world.has_loaded_model) == ("CONCLUDE", False)


@pytest.mark.parametrize("refusal", ["REPLACED", "REMOVED"])
def test_overwrite_holds_only_for_the_table_that_was_there_at_the_start(world, refusal):
    reach(world, "EMBEDDING")
    run = world.start("overwrite")
    world.tell("overwrite other")
    if refusal == "REMOVED":
        world.remove("_manifest.json", ".wordtable/job.json")
    assert world.tell("overwrite", run).split()[-1] == refusal


def disturb(world, runs, draw):
    """Let a run take a step, start or kill one, or change the corpus or the folder."""
    event = draw.choices(["step", "start", "kill", "corpus", "shard", "manifest", "other"], [30, 8, 2, 2, 1, 1, 2])[0]
    if event == "step" and runs:
        run = draw.choice(runs)
        with contextlib.suppress(TableRefused):
            if run.loop.advance() is None:
                return
        runs.remove(run)
        run.end()
    elif event == "start":
        runs.append(world.start(draw.choice(list(REQUESTS))))
    elif event == "kill" and runs:
        runs.pop(draw.randrange(len(runs))).end()
    elif event == "corpus":
        world.corpus += 1
    elif event == "shard":
        world.remove("data/train-00000-*")
    elif event == "manifest":
        world.remove("_manifest.json", *draw.choice([[], [".wordtable/runs/*.manifest.json"]]))
    elif event == "other":
        world.input_differs = draw.choice([None, None, Kind.RENAMED, Kind.OTHER])
        world.model_differs, world.is_corpus_restless = draw.random() < 0.2, draw.random() < 0.1
        world.can_update, world.rows_at_stake = draw.random() < 0.8, draw.randrange(10)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_from_any_reachable_state_the_steps_end(world, seed):
    draw, runs = random.Random(seed), []
    for _ in range(draw.randrange(80)):
        disturb(world, runs, draw)
    for run in runs:
        assert len(world.tell(None, run).split()) < 15
    for request in draw.sample(list(REQUESTS), len(REQUESTS)):
        before = world.read()
        steps = world.tell(request).split()
        after = world.read()
        assert len(steps) < 15
        if request.startswith("plan"):
            assert after == before
        elif steps[-1] == "CONCLUDE":
            assert after.phase is Phase.COMPLETE
            assert request == "compact" or after.job.settings["pooling"] == REQUESTS[request].get("pooling", "mean")
        if before.job and "overwrite" not in request and request != "sync":
            assert "RECORD_TABLE" not in steps
