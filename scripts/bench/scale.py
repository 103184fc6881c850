"""What large and growing corpora cost: updates, planning, the scratch of types, samples, and very many shards."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from trials.fixtures import make_model, write_text
from wordtable import open_table
from wordtable.corpus.plan.shards import PlanBuilder
from wordtable.engine import Engine
from wordtable.job.plan.projections import ProjectionChooser
from wordtable.job.work.shard_embedder import ShardEmbedder
from wordtable.model.tuned import TunedBackend
from wordtable.running import run_stage
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings

from .ours import clocked, run_loaded

_TARGETS = (
    "bank river court state game season album church road army ship king song film school station line war team city"
)


def _make_values(corpus: Path, out: Path, model: str, **output: Any) -> dict[str, Any]:
    return {"corpus": {"path": str(corpus)}, "model": {"name": model}, "output": {"dir": str(out), **output}}


def take_text(texts: list[str], size: int, first: int = 0) -> str:
    """Join texts to about so many bytes. Each gets a number, so that none is run only once."""
    lines = []
    for number, text in enumerate(islice(cycle(texts), first, None), first):
        lines.append(f"{number} {text}\n")
        size -= len(lines[-1])
        if size <= 0:
            break
    return "".join(lines)


def measure_update(model: str, texts: list[str], folder: Path) -> dict[str, float]:
    """Add a file of 50 kB to a table of 1,000 files and 1,000 shards. Those are small, to save time."""
    for number in range(1000):
        write_text(folder / "in" / f"{number:04}.txt", f"{number} is a file.\n")
    values = _make_values(folder / "in", folder / "table", model, update="append")
    with patch("wordtable.corpus.plan.shards.PlanBuilder.place", autospec=True, side_effect=_place_and_close):
        run_loaded(values)
    times: dict[str, list[float]] = {"CPU seconds, alone": [], "CPU seconds, as an update": []}
    for number in range(3):
        path = folder / "in" / f"new-{number}.txt"
        write_text(path, take_text(texts, 50_000, 100 * number))
        times["CPU seconds, alone"].append(
            run_loaded(_make_values(path, folder / f"alone-{number}", model), time.process_time)
        )
        times["CPU seconds, as an update"].append(run_loaded(values, time.process_time))
    return {name: float(np.median(found)) for name, found in times.items()}


def _place_and_close(builder: PlanBuilder, *arguments: Any, place: Any = PlanBuilder.place) -> Any:
    ranges = place(builder, *arguments)
    builder._close_shard()
    return ranges


def measure_planning(model: str, texts: list[str], folder: Path) -> dict[str, float]:
    """Plan 300 files of compressed JSON Lines, 1 MB each. The clock runs from the first file's plan to the last."""
    write_text(
        folder / "in" / "0.jsonl.gz",
        "".join(json.dumps({"text": line}) + "\n" for line in take_text(texts, 10**6).splitlines()),
    )
    for number in range(1, 300):
        shutil.copy(folder / "in" / "0.jsonl.gz", folder / "in" / f"{number}.jsonl.gz")
    rates = np.array([[300 / _time_planning(model, folder, count) for count in (1, 2)] for _ in range(5)])
    one, two = np.median(rates, axis=0)
    return {
        "MB a second, one worker": one,
        "MB a second, two workers": two,
        "two against one, the median of five turns": np.median(rates[:, 1] / rates[:, 0]),
    }


def _time_planning(model: str, folder: Path, count: int) -> float:
    with tempfile.TemporaryDirectory(dir=folder) as out:
        keys = [f"corpus.path={folder}/in", f"model.name={model}", f"output.dir={out}", "worker.plan_only=true"]
        command = [sys.executable, "-m", "wordtable", *keys, f"worker.count={count}"]
        for worker in [
            subprocess.Popen([*command, f"worker.rank={rank}"], stdout=subprocess.DEVNULL) for rank in range(count)
        ]:
            worker.wait()
        times = [path.stat().st_mtime for path in Path(out).glob(".wordtable/plans/*")]
    return max(times) - min(times)


def measure_scratch(model: str, texts: list[str], folder: Path) -> dict[str, float]:
    """Watch the working files of `types` at the default shard size. The text repeats, so its vocabulary stays."""
    found = {}
    for megabytes in (3, 30):
        corpus = folder / f"{megabytes}.txt"
        out = folder / str(megabytes)
        write_text(corpus, "\n".join(texts * round(megabytes * 1e6 / sum(map(len, texts)))))
        values = _make_values(corpus, out, model) | {
            "stage": "types",
            "model": {"name": model, "static": True},
        }
        found[f"peak MB for {megabytes} MB of text"] = (
            _watch_size(out / ".wordtable", lambda values=values: run_loaded(values)) / 1e6
        )
    return found


def _watch_size(folder: Path, run: Callable[[], Any]) -> int:
    peak = 0
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            with suppress(OSError):
                peak = max(peak, sum(path.stat().st_size for path in folder.glob("*/*")))

    threading.Thread(target=watch).start()
    try:
        run()
    finally:
        done.set()
    return peak


def measure_sampling(model: str, texts: list[str], folder: Path) -> dict[str, float]:
    """Take 100 occurrences each of 20 words from 100 MB. The full table's time is scaled up from 200 kB."""
    write_text(folder / "all.txt", take_text(texts, 10**8))
    write_text(folder / "some.txt", take_text(texts, 200_000))
    write_text(folder / "only.txt", "\n".join(_TARGETS.split()))
    run_loaded(_make_values(folder / "only.txt", folder / "warm", model))
    with clocked({"model": [(TunedBackend, "__call__")]}, time.perf_counter) as full:
        run_loaded(_make_values(folder / "some.txt", folder / "full", model))
    values = _make_values(folder / "all.txt", folder / "sample", model) | {
        "words": {"only": str(folder / "only.txt"), "max_per_word": 100}
    }
    with (
        clocked({"model": [(Engine, "_read")]}, time.perf_counter) as wall,
        clocked({"model": [(Engine, "_read")]}, time.process_time) as cpu,
    ):
        host = run_loaded(values, time.process_time) - cpu["model"]
    share = 100 * wall["model"] / (500 * full["model"])
    return {
        "rows": len(open_table(folder / "sample")),
        "% of the full table's model time": share,
        "MB a CPU second on the host": 100 / host,
    }


def measure_shrinking(model: str, texts: list[str], folder: Path) -> dict[str, float]:
    write_text(folder / "corpus.txt", take_text(texts, 500_000))
    plain = run_loaded(_make_values(folder / "corpus.txt", folder / "plain", model))
    with clocked({"fit": [(ProjectionChooser, "make_projection")]}, time.perf_counter) as spent:
        small = run_loaded(_make_values(folder / "corpus.txt", folder / "small", model, dim=128, dtype="int8"))
    size = sum(path.stat().st_size for path in folder.glob("small/data/*")) / len(open_table(folder / "small"))
    return {
        "bytes a row": size,
        "seconds, plain": plain,
        "seconds, shrunk, without the fit": small - spent["fit"],
        "seconds of the fit": spent["fit"],
    }


def many_shards(files: int, folder: Path) -> dict[str, float]:
    """Make, verify and update a table of four shards for each file, with a tiny static model."""
    for number in range(files):
        write_text(
            folder / "in" / f"{number // 1000}" / f"{number}.txt",
            "".join(f"line {line} of {number}\n" for line in range(4)),
        )
    values = _make_values(folder / "in", folder / "table", "", shard_bytes=1, update="sync")
    values["model"] = {"name": str(make_model(folder / "model")), "static": True}
    times = []
    make = ShardEmbedder.make

    def make_timed(*arguments: Any) -> None:
        times.append(time.perf_counter())
        make(*arguments)

    with patch.object(ShardEmbedder, "make", make_timed):
        found = {"seconds to make": run_loaded(values)}
    gaps = 1000 * np.diff(times)
    found |= {
        "shards": len(times),
        "ms a shard, the first 1,000": float(np.median(gaps[:1000])),
        "ms a shard, the last 1,000": float(np.median(gaps[-1000:])),
    }
    began = time.perf_counter()
    assert not run_stage(build(Settings, {"stage": "verify", "output": {"dir": str(folder / "table")}}))
    found["seconds to verify"] = time.perf_counter() - began
    write_text(folder / "in" / "new.txt", "one more")
    found["seconds to add a file"] = run_loaded(values)
    os.remove(folder / "in" / "0" / "7.txt")
    found["seconds to drop a file"] = run_loaded(values)
    assert len(open_table(folder / "table")) == 16 * (files - 1) + 2
    return found


def measure(model: str, texts: list[str]) -> dict[str, dict[str, float]]:
    found = {}
    parts = {
        "adding a file": measure_update,
        "planning": measure_planning,
        "scratch of types": measure_scratch,
        "sampling": measure_sampling,
        "shrinking": measure_shrinking,
    }
    for title, measure_part in parts.items():
        with tempfile.TemporaryDirectory() as folder:
            found[title] = measure_part(model, texts, Path(folder))
    return found
