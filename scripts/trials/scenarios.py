"""The jobs that faults strike, and what must hold of their tables."""

import contextlib
import io
import json
import os
import random
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from wordtable import WordtableError, open_table
from wordtable.running import run_stage
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings

from .fixtures import make_text, write_text
from .workers import Fault, Workers, require

SHARD_BYTES = 1500
# The function that opens each phase, and about how many file operations follow.
PHASES = {
    "starting": ("wordtable.job.launch.executor:FolderExecutor.__init__", 25),
    "planning": ("wordtable.job.plan.planner:FilePlanner.plan_files", 70),
    "recording": ("wordtable.job.loop.record_job", 70),
    "shards": ("wordtable.job.work.shard_embedder:ShardEmbedder.make", 60),
    "finishing": ("wordtable.job.loop.finish_job", 150),
    "publishing": ("wordtable.job.finish.finisher.publish_table", 90),
}


@dataclass(frozen=True)
class Scenario:
    name: str
    values: dict[str, Any]
    before: Path | None  # what the folder holds at the start
    right: Path  # and after an undisturbed run
    ending: str  # of the corpus's files
    maker: dict[str, Any] | None = None  # the command that made the table, where that is another

    @property
    def is_update(self) -> bool:
        return self.name in ("append", "sync", "upsert", "compact")

    @property
    def phases(self) -> list[str]:
        """List the phases that the run goes through. Publishing has the most that can go wrong, and counts twice."""
        skipped = ("planning", "shards") if self.name == "compact" else ()
        return [phase for phase in [*PHASES, "publishing"] if phase not in skipped]


def run_well(values: dict[str, Any], out: Path, workers: int, label: str = "run") -> Workers:
    started = Workers(values, out, workers, label=label)
    require(set(statuses := started.wait()) == {0}, f"undisturbed workers ended with {statuses}")
    return started


def make_values(root: Path, stage: str, corpus: Path, pooling: str = "mean", **output: Any) -> dict[str, Any]:
    model = {"name": str(root / "model"), "precision": "fp32"}
    keys = {"stage": stage, "corpus": {"path": str(corpus)}, "model": model, "pooling": pooling}
    return keys | {"output": {"shard_bytes": SHARD_BYTES, **output}, "worker": {"patience": 1}}


@cache
def make_scenario(root: Path, name: str, stage: str, ending: str, pooling: str = "mean") -> Scenario:
    folder = root / f"{name}-{stage}-{pooling}{ending.replace('.', '-')}"
    corpus, before, right = folder / "corpus", folder / "before", folder / "right"
    texts = {f"{number}{ending}": make_text(3 * SHARD_BYTES + 400, number) for number in range(4)}
    for file, text in texts.items():
        write_text(corpus / file, text)
    is_update = name in ("append", "sync")
    values = make_values(
        root, stage, corpus, pooling, **{"update": name} if is_update else {"overwrite": name == "overwrite"}
    )
    if name != "new":
        run_well(values if is_update else values | {"pooling": "max"}, before, 1)
        shutil.copytree(before, right)
    if is_update:
        write_text(corpus / f"4{ending}", make_text(7 * SHARD_BYTES, 4))
        write_text(corpus / f"3{ending}", texts[f"3{ending}"] + make_text(SHARD_BYTES, 5))
        (corpus / f"0{ending}").unlink()
    if name == "sync":
        write_text(corpus / f"2{ending}", make_text(2 * SHARD_BYTES, 6))
    run_well(values, right, 1)
    return Scenario(name, values, before if name != "new" else None, right, ending)


@cache
def make_compaction(root: Path, ending: str) -> Scenario:
    """Make the scenario in which a table that has been synced is compacted into a few shards."""
    synced = make_scenario(root, "sync", "extract", ending)
    before = synced.right
    right = Path(shutil.copytree(before, root / f"compacted{ending.replace('.', '-')}"))
    size = sum(path.stat().st_size for path in before.glob("data/*"))
    values = {"stage": "compact", "compact": {"max_bytes": size // 3}, "output": {}, "worker": {"patience": 1}}
    run_well(values, right, 1)
    return Scenario("compact", values, before, right, ending, synced.values)


@cache
def make_upsert(root: Path) -> Scenario:
    """Make the scenario in which a feed edits some documents, retags others, repeats the rest, and one is dropped."""
    corpus, before, right = (root / "upsert" / name for name in ("corpus", "before", "right"))
    lines = make_text(8 * SHARD_BYTES, 0).splitlines()
    documents = [{"id": f"d{number}", "text": line, "tag": "old"} for number, line in enumerate(lines)]
    values = make_values(root, "extract", corpus, update="upsert")
    values["corpus"] |= {"id_column": "id", "keep_columns": ["tag"]}
    write_text(corpus / "feed.jsonl", "".join(json.dumps(one) + "\n" for one in documents))
    run_well(values, before, 1)
    shutil.copytree(before, right)
    changes = cycle([{"tag": "new"}, {}, {"tag": "new"}, {"text": "the edited text"}])
    changed = (one | change for one, change in zip(reversed(documents), changes, strict=False))
    write_text(corpus / "feed.jsonl", "".join(json.dumps(one) + "\n" for one in changed))
    write_text(root / "upsert/ids.txt", "d3\n")
    values["output"]["drop_ids"] = str(root / "upsert/ids.txt")
    run_well(values, right, 1)
    return Scenario("upsert", values, before, right, ".jsonl")


def draw_scenario(root: Path, names: Sequence[str], draw: random.Random) -> Scenario:
    name = draw.choice(names)
    stage = draw.choice(["extract", "types"])
    ending = draw.choice([".txt", ".txt.gz"])
    if name == "upsert":
        return make_upsert(root)
    return make_compaction(root, ending) if name == "compact" else make_scenario(root, name, stage, ending)


def draw_fault(kind: str, phase: str, draw: random.Random) -> Fault:
    function, operations = PHASES[phase]
    call = draw.randint(1, 3) if phase == "shards" else 1
    delay = draw.choice([0, 0, draw.random() / 200])
    return Fault(kind, function, call, draw.randrange(operations), delay)


def ask(stage: str, out: Path) -> tuple[int, str]:
    """Run a stage that only reads a table. Return its exit status and what it says."""
    with contextlib.redirect_stdout(io.StringIO()) as said:
        try:
            status = run_stage(build(Settings, {"stage": stage, "output": {"dir": str(out)}}))
        except WordtableError as error:
            return 1, str(error)
    return status or 0, said.getvalue()


@cache
def read_rows(folder: Path) -> pa.Table:
    return open_table(folder).rows()


def require_old_or_new(out: Path, scenario: Scenario) -> None:
    """Check what a reader gets right now. During an update, that is always a whole table."""
    try:
        rows = open_table(out).rows()
    except WordtableError as error:
        require(not scenario.is_update or "since it was opened" in str(error), f"the table does not open: {error}")
        return
    require(
        any(rows.equals(read_rows(folder)) for folder in (scenario.before, scenario.right) if folder),
        "a reader got a mix",
    )


def require_finished(out: Path, right: Path) -> None:
    names = sorted(os.listdir(right / "data"))
    require(sorted(os.listdir(out / "data")) == names, "the shards have other names")
    for name in names:
        require(pq.read_table(out / "data" / name).equals(pq.read_table(right / "data" / name)), f"{name} differs")
    require((out / "README.md").read_text() == (right / "README.md").read_text(), "the card differs")
    require(not (left := list(out.glob(".wordtable/partial/*"))), f"files are left over: {left}")
    if (table := open_table(out)).manifest and table.manifest["missing_ids"] == 0:
        require(table.changes(since=1) == open_table(right).changes(since=1), "the changes differ")
    for stage in ("verify", "status"):
        status, said = ask(stage, out)
        require(not status, f"{stage} says: {said}")


def list_shards(out: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in out.glob("data/*")}


def start_until_struck(
    scenario: Scenario, out: Path, count: int, fault: Fault, wake_after: float | None
) -> tuple[Workers, list[int | None]]:
    """Run with a fault until the workers have ended or one is paused. If they end first, aim earlier and try again."""
    while True:
        shutil.rmtree(out, ignore_errors=True)
        if scenario.before:
            shutil.copytree(scenario.before, out)
        workers, paused_at = Workers(scenario.values, out, count, fault), []

        def is_time_to_wake(workers: Workers = workers, paused_at: list[float] = paused_at) -> bool:
            if wake_after is not None and not paused_at and workers.find_paused() is not None:
                paused_at.append(time.monotonic())
            return bool(paused_at) and time.monotonic() - paused_at[0] > (wake_after or 0)

        statuses = workers.wait(lambda: require_old_or_new(out, scenario), is_time_to_wake)
        if workers.has_fired and (fault.kind == "lose replies" or set(statuses) != {0}):
            return workers, statuses
        require(set(statuses) == {0}, f"the workers ended with {statuses}")
        require(fault.operations or fault.delay or fault.call > 1, f"no worker came to {fault.function}")
        fault = replace(fault, operations=fault.operations // 2, delay=0, call=1)
