"""All contestants on the same texts, in turns, so that a noisy machine slows them alike."""

import json
import os
import pickle
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer

OURS = "wordtable"
FAST = "wordtable, fast"
BASELINE = "baseline"
BUDGETS = (256, 512, 1024, 2048)  # tokens in a peer's batch. A longer text is a batch by itself


def list_contestants(bf16: bool, peers: str | None) -> dict[str, tuple[str, str, dict[str, Any]]]:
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
            found[f"OpenVINO, {precision.replace('f32', 'fp32')}"] = (peers, "peers.openvino", {"precision": precision})
        for precision in ("fp32", "int8"):
            found[f"ONNX Runtime, {precision}"] = (peers, "peers.onnx_runtime", {"precision": precision})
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
        self.run(["The first vectors ||| Les premiers vecteurs"])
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

    def close(self) -> None:
        self._process.communicate()


def sample(texts: list[str], model: str, tokens: int, longest: int = 512) -> tuple[list[str], int]:
    """Draw texts at random. None repeats, which only wordtable would gain from, or is over a peer's limit."""
    lengths = dict(
        zip(texts, map(len, AutoTokenizer.from_pretrained(model)(texts, verbose=False).input_ids), strict=True)
    )
    drawn = [text for text in random.Random(0).sample(list(lengths), len(lengths)) if lengths[text] <= longest]
    totals = np.cumsum([lengths[text] for text in drawn])
    count = min(int(np.searchsorted(totals, tokens)) + 1, len(drawn))
    return drawn[:count], int(totals[count - 1])


def run_in_turns(
    processes: dict[str, Process], texts: list[str], rounds: int, budgets: Sequence[int] = BUDGETS
) -> dict[str, list[dict[str, Any]]]:
    """Warm all up, find each peer's best batches, and then run the rounds."""
    for name, process in processes.items():
        process.run(texts[: max(len(texts) // 5, 1)])
        if not name.startswith(OURS):
            process.choose_budget(texts, budgets)
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in processes}
    for turn in range(rounds):
        for name in list(processes)[:: -1 if turn % 2 else 1]:
            runs[name].append(processes[name].run(texts))
            print(f"{name}: {runs[name][-1]['seconds']:.2f} s", file=sys.stderr)
    return runs


def race(model: str, corpora: dict[str, list[str]], tokens: int, rounds: int, field: dict[str, Any]) -> list[Any]:
    processes = {name: Process(*contestant, model) for name, contestant in field.items()}
    races: list[Any] = []
    samples = []
    for corpus, every_text in corpora.items():
        texts, total = sample(every_text, model, tokens)
        samples.append(texts[: max(len(texts) // 5, 1)])
        runs = run_in_turns(processes, texts, rounds)
        results = {
            name: {
                "seconds": [run["seconds"] for run in runs[name]],
                "memory": runs[name][-1]["memory"],
                "start_up": process.start_up,
                "batching": [process.budget, runs[name][-1]["padding"]],
                "precision": runs[name][-1]["precision"],
            }
            for name, process in processes.items()
        }
        steps = {step: sum(run["steps"][step] for run in runs[OURS]) for step in runs[OURS][0]["steps"]}
        facts = {
            "model": model,
            "corpus": corpus,
            "texts": len(texts),
            "tokens": total,
        }
        races.append(facts | {"results": results, "steps": steps})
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
