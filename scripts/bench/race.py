"""All contestants on the same corpus, in turns, so that a noisy machine slows them alike."""

import json
import os
import pickle
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from transformers import AutoTokenizer

OURS = "wordtable"
FAST = "wordtable, fast"
INT8 = "wordtable, int8"
BASELINE = "baseline"
BUDGETS = (256, 512, 1024, 2048)  # tokens in a peer's batch. A longer text is a batch by itself
_FIRST_TEXT = "The first vectors ||| Les premiers vecteurs"
_FIRST_TOKENS = 500  # for a first estimate of a contestant's speed
_COMPARED_TOKENS = 2000  # whose vectors are compared with the baseline's
_MARGIN = 1.1  # a round is planned this much longer than it must be, since speeds stray


class Rounds(NamedTuple):
    """How many rounds a race has, and the least time that one takes for wordtable and for a peer."""

    number: int
    seconds: float
    peer_seconds: float


def list_contestants(bf16: bool, peers: str | None, exports: Path) -> dict[str, tuple[str, str, dict[str, Any]]]:
    """List the Python, the entry and the options of each. Without native bf16, nobody runs in it."""
    here = sys.executable
    found: dict[str, tuple[str, str, dict[str, Any]]] = {
        OURS: (here, "ours.stage", {"precision": "auto"}),
        FAST: (here, "ours.stage", {"precision": "fast"}),
        **{f"{OURS}, {name}": (here, "ours.stage", {"precision": name}) for name in ("int8", "int16", "fp32")},
        BASELINE: (here, "peers.baseline", {"dtype": "float32"}),
    }
    if bf16:
        found["baseline, bf16"] = (here, "peers.baseline", {"dtype": "bfloat16"})
    if peers:
        for precision in ("f32", "bf16", "int8") if bf16 else ("f32", "int8"):
            options = {"precision": precision, "exports": str(exports)}
            found[f"OpenVINO, {precision.replace('f32', 'fp32')}"] = (peers, "peers.openvino", options)
        for precision in ("fp32", "int8"):
            options = {"precision": precision, "exports": str(exports)}
            found[f"ONNX Runtime, {precision}"] = (peers, "peers.onnx_runtime", options)
        found["sentence-transformers"] = (peers, "peers.sentence_transformers", {})
        found["flair"] = (peers, "peers.flair", {})
    return found


class Process:
    def __init__(self, python: str, entry: str, options: dict[str, Any], model: str) -> None:
        # CI=true turns OpenVINO's usage reports off.
        env = os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "CI": "true",
            "TRANSFORMERS_VERBOSITY": "error",
        }
        env |= {"PYTHONWARNINGS": "ignore", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        command = [python, "-m", "bench.contestant", json.dumps([entry, model, options])]
        self.budget = BUDGETS[0]
        began = time.perf_counter()
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        self.run([_FIRST_TEXT])
        self.start_up = time.perf_counter() - began

    def run(self, texts: list[str], with_vectors: bool = False) -> dict[str, Any]:
        assert self._process.stdin
        assert self._process.stdout
        pickle.dump((texts, self.budget, with_vectors), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def choose_budget(self, texts: list[str], budgets: Sequence[int]) -> None:
        """Try larger batches for as long as they are faster."""
        seconds = {}
        for budget in budgets:
            self.budget = budget
            seconds[budget] = self.run(texts)["seconds"]
            if seconds[budget] > 1.02 * min(seconds.values()):
                break
        self.budget = min(seconds, key=seconds.__getitem__)

    def measure_fixed_cost(self) -> float:
        """Return the seconds of a run on one short text, which every round includes."""
        return median(self.run([_FIRST_TEXT])["seconds"] for _ in range(3))

    def close(self) -> None:
        self._process.communicate()


def count_tokens(texts: list[str], model: str, longest: int = 512) -> dict[str, int]:
    """Count each text's tokens. None repeats, which only wordtable would gain from, or is over a peer's limit."""
    lengths = map(len, AutoTokenizer.from_pretrained(model)(texts, verbose=False).input_ids)
    return {text: length for text, length in zip(texts, lengths, strict=True) if length <= longest}


def sample(lengths: dict[str, int], tokens: float) -> list[str]:
    """Draw texts with about so many tokens, in random order. Their lengths are spread like those of all texts."""
    ordered = sorted(lengths, key=lengths.__getitem__)
    count = int(np.clip(np.ceil(len(ordered) * tokens / sum(lengths.values())), 1, len(ordered)))
    drawn = [ordered[int((number + 0.5) * len(ordered) / count)] for number in range(count)]
    return random.Random(0).sample(drawn, count)


def _size_round(
    name: str, process: Process, lengths: dict[str, int], seconds: float, budgets: Sequence[int]
) -> list[str]:
    """Warm a contestant up, find a peer's best batches, and draw texts that take it so many seconds."""
    fixed_cost = process.measure_fixed_cost()

    def measure_speed(texts: list[str]) -> float:
        spent = process.run(texts)["seconds"]
        return sum(map(lengths.__getitem__, texts)) / max(spent - fixed_cost, spent / 2)

    texts = sample(lengths, measure_speed(sample(lengths, _FIRST_TOKENS)) * seconds / 2)
    if not name.startswith(OURS):
        process.choose_budget(texts, budgets)
    texts = sample(lengths, measure_speed(texts) * seconds * _MARGIN)
    if len(texts) == len(lengths):
        print(f"{name} reads the whole corpus, so its rounds may be shorter than {seconds} s.", file=sys.stderr)
    return texts


def run_in_turns(
    processes: dict[str, Process], lengths: dict[str, int], rounds: Rounds, budgets: Sequence[int] = BUDGETS
) -> dict[str, list[dict[str, Any]]]:
    """Run the rounds. Each contestant reads as many of the texts as fill its time, so speeds are what compares."""
    texts = {
        name: _size_round(name, one, lengths, rounds.seconds if name.startswith(OURS) else rounds.peer_seconds, budgets)
        for name, one in processes.items()
    }
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in processes}
    for turn in range(rounds.number):
        for name in list(processes)[:: -1 if turn % 2 else 1]:
            run = processes[name].run(texts[name])
            runs[name].append(run | {"speed": sum(map(lengths.__getitem__, texts[name])) / run["seconds"]})
            print(f"{name}: {run['seconds']:.2f} s", file=sys.stderr)
    return runs


def race(model: str, corpora: dict[str, list[str]], rounds: Rounds, field: dict[str, Any]) -> list[Any]:
    processes = {name: Process(*contestant, model) for name, contestant in field.items()}
    races: list[Any] = []
    samples = []
    for corpus, texts in corpora.items():
        lengths = count_tokens(texts, model)
        samples.append(sample(lengths, _COMPARED_TOKENS))
        runs = run_in_turns(processes, lengths, rounds)
        results = {
            name: {
                "speeds": [run["speed"] for run in runs[name]],
                "seconds": [run["seconds"] for run in runs[name]],
                "fixed_cost": process.measure_fixed_cost(),
                "memory": runs[name][-1]["memory"],
                "start_up": process.start_up,
                "batching": [process.budget, runs[name][-1]["padding"]],
                "precision": runs[name][-1]["precision"],
                "steps": {step: sum(run["steps"][step] for run in runs[name]) for step in runs[name][0]["steps"] or ()},
            }
            for name, process in processes.items()
        }
        races.append({"model": model, "corpus": corpus, "length": np.mean(list(lengths.values())), "results": results})
    if BASELINE not in processes:
        processes[BASELINE] = Process(sys.executable, "peers.baseline", {"dtype": "float32"}, model)
    for one, texts in zip(races, samples, strict=True):  # last, since handing vectors over takes memory
        agreement = _measure_agreement(model, texts, processes)
        for name, result in one["results"].items():
            result["cosine"] = agreement.get(name)
    for process in processes.values():
        process.close()
    return races


def _measure_agreement(model: str, texts: list[str], processes: dict[str, Process]) -> dict[str, list[float]]:
    """Compare with the baseline's tokens, pooled alike: the mean cosine, its first percentile, and the least."""
    found = {name: process.run(texts, with_vectors=True).get("vectors") for name, process in processes.items()}
    places = AutoTokenizer.from_pretrained(model)(texts, return_offsets_mapping=True).offset_mapping
    agreement = {}
    for name in (name for name in found if found[name]):
        cosines = []
        for (vectors, spans), (tokens, _), offsets in zip(found[name], found[BASELINE], places, strict=True):
            ours = np.array(vectors)
            right = np.array(tokens)
            if spans is not None:
                start, end = np.array(spans).T[:, :, None]
                first, last = np.array(offsets).T
                shares = (first < end) & (last > start)
                ours = ours[shares.any(axis=1)]
                right = (shares @ right)[shares.any(axis=1)]
            lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(right, axis=1)
            cosines += ((ours * right).sum(axis=1) / np.maximum(lengths, 1e-30)).tolist()
        agreement[name] = [float(np.mean(cosines)), float(np.percentile(cosines, 1)), min(cosines)]
    return agreement
