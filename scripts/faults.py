"""Kills workers at seeded random moments, and checks that each resumed table equals an undisturbed one.

    python scripts/faults.py --kills 100    # the fault trial
    python scripts/faults.py --kills 0 --sharing 10    # how much is done twice, with all alive and with one of four

Each worker is a process, forked from one that has imported the libraries, and runs a tiny random BERT. A moment is
a phase of the run, a number of file operations into it, and a further delay. Then comes a real SIGKILL.
"""

import argparse
import contextlib
import gc
import gzip
import importlib
import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import string
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from wordtable.cli import exit_status, run_stage
from wordtable.job import signals
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings

SHARD_BYTES = 1500
FORKS = multiprocessing.get_context("fork")
# Each phase opens with a file operation on such a name, and has about so many more.
PHASES = {
    "starting": ("workers/", 12),
    "planning": ("claims/plan", 30),
    "recording the job": ("claims/job", 40),
    "shards": ("claims/{shard}.", 25),
    "manifest": ("claims/finish", 70),
}


@dataclass(frozen=True)
class Moment:
    marker: str
    operations: int
    delay: float
    everyone: bool  # the whole job dies, as in a pre-emption; otherwise only the worker that came to the moment


class Failure(Exception):
    """The table broke one of its promises."""


def make_model(folder: Path) -> None:
    """Also loads it once, so that every forked worker finds the libraries imported."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    letters = string.ascii_lowercase
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *letters, *(f"##{letter}" for letter in letters)]
    transformers.BertTokenizer(vocab={entry: number for number, entry in enumerate(entries)}).save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(entries), **shape)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(folder)
    transformers.AutoModel.from_pretrained(folder)
    for module in ("pandas", "wordtable.job.worker", "wordtable.stages.extract", "wordtable.pooling.merge"):
        importlib.import_module(module)
    gc.freeze()  # or each worker's collector would copy all that it shares with this process


def make_corpus(path: Path, shards: int) -> None:
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(1, 8))) for _ in range(400)]
    text = ""
    while len(text) < shards * SHARD_BYTES:
        text += " ".join(draw.choices(words, k=draw.randint(1, 25))) + ".\n"
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def work(values: dict[str, Any], log: Path, moment: Moment | None, pids: Any, fired: Any) -> None:
    """One worker's process."""
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.dup2(1, 2)
    if moment:
        _arm(moment, values["output"]["dir"], pids, fired)
    signals.listen()
    signals.leave(exit_status(run_stage, build(Settings, values)))


def _arm(moment: Moment, folder: str, pids: Any, fired: Any) -> None:
    seen = 0

    def kill() -> None:
        for pid in pids if moment.everyone else ():
            if pid not in (0, os.getpid()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal seen
        if event not in ("open", "os.link", "os.rename", "os.remove") or folder not in str(arguments):
            return
        # A claim is made by a link, and only the worker that goes on to do the thing gets that far.
        if seen or (moment.marker in str(arguments) and event in ("os.link", "os.rename")):
            seen += 1
        if seen == moment.operations + 1 and fired.acquire(block=False):
            if not moment.delay:
                kill()
            threading.Timer(moment.delay, kill).start()

    sys.addaudithook(watch)


def run(values: dict[str, Any], out: Path, count: int, moments: Sequence[Moment | None] = ()) -> list[int]:
    """Runs so many workers to their end, and gives their statuses. Workers with the same moment share one kill."""
    pids, fired = FORKS.RawArray("i", count), {moment: FORKS.Semaphore(1) for moment in moments}
    workers = []
    sys.stdout.flush()
    for rank, moment in itertools.zip_longest(range(count), moments):
        own = {"output": {"dir": str(out), "shard_bytes": SHARD_BYTES}, "worker": {"rank": rank, "count": count}}
        arguments = (values | own, out.with_suffix(".log"), moment, pids, fired.get(moment))
        workers.append(FORKS.Process(target=work, args=arguments, daemon=True))
        workers[-1].start()
        pids[rank] = workers[-1].pid
    for rank, worker in enumerate(workers):
        worker.join(300)
        pids[rank] = 0
    statuses = [worker.exitcode for worker in workers]
    require(set(statuses) <= {0, -signal.SIGKILL}, f"the workers ended with {statuses} (None: still running)")
    return [status or 0 for status in statuses]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def finished_shards(out: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in out.glob("data/*")}


def require_equal(out: Path, right: Path) -> None:
    names = sorted(os.listdir(right / "data"))
    require(sorted(os.listdir(out / "data")) == names, "the shards have other names")
    for name in names:
        require(pq.read_table(out / "data" / name).equals(pq.read_table(right / "data" / name)), f"{name} differs")
    require((out / "README.md").read_text() == (right / "README.md").read_text(), "the card differs")


def require_finished(out: Path, right: Path) -> None:
    require_equal(out, right)
    left = [path.name for folder in ("tmp", "partial", "claims") for path in out.glob(f".wordtable/{folder}/*")]
    require(not left, f"files are left over: {left}")
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        require(not run_stage(build(Settings, {"stage": "verify", "output": {"dir": str(out)}})), "verify fails")


def kill_and_resume(values: dict[str, Any], out: Path, right: Path, moment: Moment, counts: Sequence[int]) -> None:
    while -signal.SIGKILL not in run(values, out, counts[0], [moment] * counts[0]):
        require(moment.operations or moment.delay, f"no worker came to {moment.marker}")
        moment = replace(moment, operations=moment.operations // 2, delay=0)  # the run ended first: aim earlier
        shutil.rmtree(out)
    before = finished_shards(out)
    if (out / "_manifest.json").exists():
        require_equal(out, right)
    require(not any(run(values, out, counts[1])), "a resumed worker died")
    require(before.items() <= finished_shards(out).items(), "a finished shard was written again")
    require_finished(out, right)


def job(root: Path, stage: str, corpus: str, shards: int) -> tuple[dict[str, Any], Path]:
    """A job's settings, and its undisturbed table."""
    path, right = root / f"{shards}-{corpus}", root / f"right-{stage}-{shards}-{corpus.replace('.', '-')}"
    values = {"stage": stage, "corpus": {"path": str(path)}, "model": {"name": str(root / "model")}}
    if not path.exists():
        make_corpus(path, shards)
    if not right.exists():
        run(values, right, 1)
    return values, right


def fault_trial(root: Path, kills: int, seed: int) -> None:
    draw, tally, shards = random.Random(seed), Counter[str](), 16
    for number, phase in zip(range(kills), itertools.cycle([*PHASES, "shards", "shards", "manifest"])):
        stage, corpus = draw.choice(["extract", "extract", "types"]), draw.choice(["text.txt", "text.txt.gz"])
        marker, operations = PHASES[phase]
        marker = marker.format(shard=draw.randrange(shards - 1))
        moment = Moment(marker, draw.randrange(operations), draw.choice([0, draw.random() / 200]), draw.random() < 0.7)
        counts = draw.sample(range(1, 5), 2)
        whom = "all" if moment.everyone else "one"
        print(f"{number + 1}: {stage} of {corpus}, {whom} of {counts[0]} killed in {phase}, resumed by {counts[1]}")
        values, right = job(root, stage, corpus, shards)
        kill_and_resume(values, root / f"trial-{number + 1}", right, moment, counts)
        tally[phase] += 1
    phases = ", ".join(f"{phase} {count}" for phase, count in tally.items())
    print(f"{kills} kills ({phases}): every table equals the undisturbed one.")


def sharing_trial(root: Path, runs: int) -> None:
    """Counts the shards that each worker says it embedded, against those that the table has."""
    for corpus in ("text.txt", "text.txt.gz"):
        values, right = job(root, "extract", corpus, 200)
        total, embedded = len(os.listdir(right / "data")), 0
        for number in range(runs):
            out = root / f"alive-{number}-{corpus.replace('.', '-')}"
            run(values, out, 4)
            require_finished(out, right)
            embedded += _embedded(out)
        print(f"{corpus}, four alive: {embedded - runs * total} of {runs * total} shards were done twice.")
        out = root / f"survivor-{corpus.replace('.', '-')}"
        deaths = [Moment(f"claims/{total * rank // 4 + 5}.", 8, 0, False) for rank in (1, 2, 3)]
        statuses = run(values, out, 4, [None, *deaths])
        require_finished(out, right)
        dead = statuses.count(-signal.SIGKILL)
        print(f"{corpus}, {dead} of four killed: the table was finished, {_embedded(out)} of {total} by survivors.")


def _embedded(out: Path) -> int:
    return sum(map(int, re.findall(r"Finished: .*\((\d+) shards? in", out.with_suffix(".log").read_text())))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sharing", type=int, default=0, metavar="RUNS", help="runs of four workers to measure")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # the same threads give the same bits, so that tables can be compared exactly
    root = Path(tempfile.mkdtemp(prefix="wordtable-faults-"))
    make_model(root / "model")
    try:
        if options.kills:
            fault_trial(root, options.kills, options.seed)
        if options.sharing:
            sharing_trial(root, options.sharing)
    except Failure as failure:
        print(f"FAILED: {failure}. The tables and logs are kept in {root}.")
        return 1
    shutil.rmtree(root)
    return 0


if __name__ == "__main__":
    sys.exit(main())
