"""Kills and pauses workers and loses their replies at seeded moments, and compares each table with an undisturbed one.

    python scripts/faults.py --faults 300 --updates 200
    python scripts/faults.py --faults 0 --damage 1000  # flips bits, and cuts and removes files
    python scripts/faults.py --faults 0 --sharing 5    # how much is done twice when all workers live

Each worker is a process that runs a tiny random BERT. A moment is a phase of the run, a number of file operations
into it, and a further delay. The signals are real.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

from trials.damage import run_damage_trial
from trials.fixtures import make_model, make_text, write_text
from trials.scenarios import (
    SHARD_BYTES,
    Scenario,
    draw_fault,
    draw_scenario,
    list_shards,
    make_scenario,
    make_values,
    read_rows,
    require_finished,
    require_old_or_new,
    run_well,
    start_until_struck,
)
from trials.workers import Failure, Fault, require, warm_up
from wordtable import open_table

UPDATES = ["append", "sync", "upsert", "compact"]
KINDS = ("kill all", "pause", "kill one", "pause", "lose replies")


def suffer(scenario: Scenario, out: Path, fault: Fault, draw: random.Random) -> None:
    """Strike a run, let other workers go on with it, and only then or meanwhile wake a paused worker."""
    counts, wake_after = draw.sample(range(1, 5), 2), draw.choice([None, None, 1 + draw.random()])
    workers, statuses = start_until_struck(scenario, out, counts[0], fault, wake_after)
    require(set(statuses) <= {0, None, -signal.SIGKILL}, f"the workers ended with {statuses}")
    if 0 in statuses and set(statuses) <= {0, -signal.SIGKILL}:
        require(open_table(out).rows().equals(read_rows(scenario.right)), "status 0 without the table")
    if wake_after is not None:
        workers.wake()
        workers.wait()
    require_old_or_new(out, scenario)
    done = list_shards(out)
    run_well(scenario.values, out, counts[1], "resumed")
    require(scenario.before or done.items() <= list_shards(out).items(), "a finished shard was written again")
    require_finished(out, scenario.right)
    done = list_shards(out)
    workers.wake()
    statuses = workers.wait(lambda: require_old_or_new(out, scenario))
    require(set(statuses) <= {0, -signal.SIGKILL}, f"the workers ended with {statuses}")
    require(list_shards(out) == done, "a worker that woke up changed the table")
    require_finished(out, scenario.right)


def overtake(scenario: Scenario, other: Scenario, out: Path, fault: Fault) -> None:
    """Pause a job's only worker, and let a job with other settings replace its table."""
    workers, _ = start_until_struck(scenario, out, 1, fault, None)
    had_finished = "Finished:" in workers.logs[0].read_text()
    run_well(other.values, out, 2, "other")
    workers.wake()
    (status,) = workers.wait()
    if status:
        require(
            re.search("Another run has replaced|made with other", workers.logs[0].read_text()),
            "it failed for another reason",
        )
    # A worker that was paused before its first look at the folder is the later job, and may replace the other's table.
    require_finished(out, other.right if status or had_finished else scenario.right)


def run_trial(root: Path, faults: int, seed: int, names: list[str]) -> None:
    tallies = [Counter[str]() for _ in range(3)]
    for number, kind in zip(range(faults), itertools.cycle(KINDS)):
        draw = random.Random(f"{names} {seed} {number}")
        scenario = draw_scenario(root, names, draw)
        stage = scenario.values["stage"]
        phase = draw.choice(scenario.phases)
        fault = draw_fault(kind, phase, draw)
        out = root / f"{names[0]}-{number + 1}" / "out"
        out.parent.mkdir()
        is_overtaken = kind == "pause" and not scenario.is_update and draw.random() < 0.35
        name = "overtaken" if is_overtaken else scenario.name
        print(f"{number + 1}: {name} {stage} of {scenario.ending}, {kind} in {phase}")
        if is_overtaken:
            overtake(scenario, make_scenario(root, "overwrite", stage, scenario.ending, "first"), out, fault)
        else:
            suffer(scenario, out, fault, draw)
        shutil.rmtree(out.parent)
        for tally, key in zip(tallies, (kind, phase, name), strict=True):
            tally[key] += 1
    counts = "; ".join(", ".join(f"{key} {count}" for key, count in tally.items()) for tally in tallies)
    print(f"{faults} faults ({counts}): every table equals the undisturbed one.")


def measure_sharing(root: Path, runs: int) -> None:
    """Count the shards that four workers say they embedded, against those that the table has."""
    for name in ("text.txt", "text.txt.gz"):
        write_text(root / name, make_text(200 * SHARD_BYTES))
        values, total, embedded = make_values(root, "extract", root / name) | {"worker": {}}, 0, 0
        for number in range(runs):
            logs = run_well(values, out := root / f"sharing-{number}-{name}", 4).logs
            total += len(os.listdir(out / "data"))
            embedded += sum(
                int(count) for log in logs for count in re.findall(r"Finished: .*\((\d+) shards? in", log.read_text())
            )
        print(f"{name}, four workers: {embedded - total} of {total} shards were done twice.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", "--kills", type=int, default=300, help="while a table is made or replaced")
    parser.add_argument("--updates", type=int, default=0, metavar="FAULTS", help="during updates and compaction")
    parser.add_argument("--damage", type=int, default=0, metavar="FAULTS", help="files damaged during those")
    parser.add_argument("--sharing", type=int, default=0, metavar="RUNS", help="runs of four workers to measure")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)  # the same threads give the same bits, so that tables can be compared exactly
    root = Path(tempfile.mkdtemp(prefix="wordtable-faults-"))
    warm_up(make_model(root / "model"))
    try:
        for faults, names in ((options.faults, ["new", "overwrite"]), (options.updates, UPDATES)):
            if faults:
                run_trial(root, faults, options.seed, names)
        if options.damage:
            run_damage_trial(root, options.damage, options.seed, UPDATES)
        if options.sharing:
            measure_sharing(root, options.sharing)
    except Failure as failure:
        print(f"FAILED: {failure}. The tables and logs are kept in {root}.", flush=True)
        for child in multiprocessing.active_children():
            child.kill()
        return 1
    shutil.rmtree(root)
    return 0


if __name__ == "__main__":
    sys.exit(main())
