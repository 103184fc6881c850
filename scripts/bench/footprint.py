"""The command as a whole: its peak memory as the corpus grows, and its start-up."""

import contextlib
import shutil
import sys
import tempfile
import time
from itertools import accumulate, cycle, takewhile, tee
from pathlib import Path

import psutil

_LOAD_ONLY = """
import os, sys, torch
from transformers import AutoModel, AutoTokenizer
AutoTokenizer.from_pretrained(sys.argv[1]), AutoModel.from_pretrained(sys.argv[1])
os._exit(0)
"""


def peak_memory(model: str, texts: list[str], overrides: list[str]) -> dict[str, int]:
    """Bytes, for 2 MB and 20 MB of text. Every document differs, so that none is run only once."""
    peaks = {}
    for megabytes in (2, 20):
        with tempfile.TemporaryDirectory() as folder:
            lines, counted = tee(f"{number} {text}\n" for number, text in enumerate(cycle(texts)))
            sizes = takewhile(lambda size, most=megabytes * 10**6: size <= most, accumulate(map(len, counted)))
            Path(folder, "corpus.txt").write_text("".join(line for _, line in zip(sizes, lines, strict=False)), "utf-8")
            peaks[f"{megabytes} MB"] = _watch(_command(model, Path(folder), *overrides))[1]
    return peaks


def start_up(model: str, rounds: int) -> dict[str, float]:
    """Seconds for a corpus of one word, and for only importing torch and transformers and loading a model's folder."""
    ours, bare = [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "corpus.txt").write_text("word")
        for _ in range(rounds):
            ours.append(_watch(_command(model, Path(folder)))[0])
            bare.append(_watch([sys.executable, "-c", _LOAD_ONLY, model])[0])
            shutil.rmtree(Path(folder, "table"))
    return {"wordtable": min(ours), "importing and loading alone": min(bare)}


def _command(model: str, folder: Path, *overrides: str) -> list[str]:
    keys = [f"corpus.path={folder / 'corpus.txt'}", f"model.name={model}", f"output.dir={folder / 'table'}"]
    return [sys.executable, "-m", "wordtable", *keys, *overrides]


def _watch(command: list[str]) -> tuple[float, int]:
    """Its seconds, and the most resident memory seen."""
    with tempfile.TemporaryFile("w+") as log:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
        return time.perf_counter() - began, peak
