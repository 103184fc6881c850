"""Ray's workers beside plain ones, and what each shard costs the driver.

Ray asks outside addresses by itself, so this part runs only in a network namespace that has nothing but loopback.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil

import wordtable
from trials.fixtures import make_model, write_text

from .scale import take_text

_SHARDS = 10_000


def measure(model: str, texts: list[str], rounds: int) -> dict[str, dict[str, float]]:
    if [name for name, state in psutil.net_if_stats().items() if state.isup] != ["lo"]:
        sys.exit("Run this part inside: unshare --net sh -c 'ip link set lo up && HF_HUB_OFFLINE=1 python ...'")
    with tempfile.TemporaryDirectory() as folder:
        return {
            "two workers": compare_workers(model, texts, rounds, Path(folder)),
            "the driver": measure_driver(Path(folder)),
        }


def compare_workers(model: str, texts: list[str], rounds: int, folder: Path) -> dict[str, float]:
    write_text(folder / "corpus.txt", take_text(texts, 500_000))
    job = [f"corpus.path={folder}/corpus.txt", f"model.name={model}", "output.shard_bytes=8000"]
    launchers = (["worker.processes=2"], ["ray.address=local", "ray.workers=2"])
    rates = np.array([[_time_shards([*job, *keys], folder) for keys in launchers] for _ in range(rounds)])
    plain, on_ray = np.median(rates, axis=0)
    return {
        "shards a second, worker.processes=2": plain,
        "shards a second, Ray": on_ray,
        "ratio": np.median(rates[:, 1] / rates[:, 0]),
    }


def _time_shards(keys: list[str], folder: Path) -> float:
    """Give the rate over the last two thirds of the shards, by when both workers have started."""
    with tempfile.TemporaryDirectory(dir=folder) as out:
        subprocess.run([sys.executable, "-m", "wordtable", *keys, f"output.dir={out}"], check=True, capture_output=True)
        times = sorted(path.stat().st_mtime for path in Path(out).glob("data/*"))
    times = times[len(times) // 3 :]
    return (len(times) - 1) / (times[-1] - times[0])


def measure_driver(folder: Path) -> dict[str, float]:
    """Take the CPU time of all of this process's threads, Ray's own included, at each shard's reply."""
    from wordtable.job.launch.on_ray.pool import Pool

    write_text(folder / "lines.txt", "".join(f"line {number}\n" for number in range(_SHARDS)))
    times = []
    run = Pool.run

    def run_timed(*arguments: Any) -> Iterator[Any]:
        for reply in run(*arguments):
            times.append(time.process_time())
            yield reply

    keys = {"corpus.path": f"{folder}/lines.txt", "output.dir": f"{folder}/table", "output.shard_bytes": 1}
    keys |= {"model.name": str(make_model(folder / "model")), "model.static": True}
    with patch.object(Pool, "run", run_timed):
        wordtable.run(keys | {"ray.address": "local", "ray.workers": 2})
    shards = times[-_SHARDS:]
    return {
        "CPU ms a shard, the first 1,000": shards[1000] - shards[0],
        "CPU ms a shard, the last 1,000": shards[-1] - shards[-1001],
        "CPU ms a shard, to publish": 1000 * (time.process_time() - shards[-1]) / _SHARDS,
    }
