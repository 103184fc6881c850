"""The command as a whole: its peak memory as the corpus grows, and its start-up."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import accumulate, cycle, takewhile, tee
from pathlib import Path
from statistics import median

import psutil
import torch
import transformers

from trials.fixtures import make_model, make_tokenizer

_LOAD_ONLY = """
import os, sys, torch
from transformers import AutoModel, AutoTokenizer
AutoTokenizer.from_pretrained(sys.argv[1]), AutoModel.from_pretrained(sys.argv[1])
os._exit(0)
"""
_LOAD_IN_BF16 = """
import sys, wordtable
def read(name):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith(name))
wordtable.WordEmbedder(sys.argv[2], precision="bf16", backend=sys.argv[3], device="cpu")  # imports the libraries
before = read("VmRSS")
wordtable.WordEmbedder(sys.argv[1], precision="bf16", backend=sys.argv[3], device="cpu").embed(["a word"])
print(read("VmHWM") - before)
"""


def peak_memory(model: str, texts: list[str], overrides: list[str]) -> dict[str, int]:
    """Return the bytes for 3 MB and 30 MB of text. Every document differs, so that none is run only once."""
    peaks = {}
    for megabytes in (3, 30):
        with tempfile.TemporaryDirectory() as folder:
            lines, counted = tee(f"{number} {text}\n" for number, text in enumerate(cycle(texts)))
            sizes = takewhile(lambda size, most=megabytes * 10**6: size <= most, accumulate(map(len, counted)))
            Path(folder, "corpus.txt").write_text("".join(line for _, line in zip(sizes, lines, strict=False)), "utf-8")
            peaks[f"{megabytes} MB"] = watch_command(_make_command(model, Path(folder), *overrides))[1]
    return peaks


def loading_memory() -> dict[str, float]:
    """Return the peak of loading a model in bf16 and running it once, beyond the libraries, over its 16-bit size."""
    found = {}
    config = transformers.LlamaConfig(
        vocab_size=8000, hidden_size=1024, intermediate_size=4096, num_hidden_layers=16, num_attention_heads=16
    )
    for stored in (torch.bfloat16, torch.float32):
        with tempfile.TemporaryDirectory() as folder:
            model = transformers.AutoModel.from_config(config, dtype=stored)
            model.save_pretrained(folder)
            make_tokenizer().save_pretrained(folder)
            for backend in ("auto", "reference"):
                done = subprocess.run(
                    [sys.executable, "-c", _LOAD_IN_BF16, folder, str(make_model(Path(folder, "tiny"))), backend],
                    capture_output=True,
                    text=True,
                    check=True,
                )
                found[f"stored in {stored}, model.backend={backend}"] = int(done.stdout) / (2 * model.num_parameters())
    return found


def start_up(model: str, rounds: int) -> dict[str, float]:
    """Time a corpus of one word, and only importing torch and transformers and loading a model's folder."""
    ours = []
    bare = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "corpus.txt").write_text("word")
        for _ in range(rounds + 1):  # the first start may have to probe the model
            ours.append(watch_command(_make_command(model, Path(folder)))[0])
            bare.append(watch_command([sys.executable, "-c", _LOAD_ONLY, model])[0])
            shutil.rmtree(Path(folder, "table"))
    return {"wordtable, first": ours[0], "wordtable, later": median(ours[1:]), "a bare load": median(bare[1:])}


def _make_command(model: str, folder: Path, *overrides: str) -> list[str]:
    keys = [f"corpus.path={folder / 'corpus.txt'}", f"model.name={model}", f"output.dir={folder / 'table'}"]
    return [sys.executable, "-m", "wordtable", *keys, *overrides]


def watch_command(command: list[str]) -> tuple[float, int]:
    """Run a command. Return its seconds, and the most resident memory seen."""
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        peak = 0
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
        return time.perf_counter() - began, peak
