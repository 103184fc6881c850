"""What would starve a GPU: each step around the model alone on one core, and how long it holds Python's lock."""

import contextlib
import ctypes
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import torch
from transformers import AutoTokenizer

from wordtable import open_table
from wordtable.checkpoint.files import find_model
from wordtable.corpus.decision.decide import open_corpus
from wordtable.corpus.documents import Document
from wordtable.corpus.plan.files import FileTask, plan_file
from wordtable.model.source import ModelSource
from wordtable.pieces.batches import BatchBudget, Requests, make_batches, split_chunks
from wordtable.pieces.preparer import Prepared, Preparer
from wordtable.pieces.windows import shape_windows
from wordtable.readouts.interface import Chunk
from wordtable.readouts.pooling import Pooling
from wordtable.settings.declare import build
from wordtable.settings.schema import OutputSettings, Settings
from wordtable.storage.store import Store
from wordtable.table.occurrences import Occurrences
from wordtable.table.shards import write_shard
from wordtable.words.selection import Selection

from .ours import run_loaded

# In tokens, as on a large GPU.
_BATCH = 65_536
_CHUNK = 131_072


def measure(model: str, texts: list[str], rounds: int) -> dict[str, dict[str, float]]:
    """Return the nanoseconds a token of each step, at best. Files go to memory, where there is such a folder.

    The steps take turns, so that each meets a noisy machine at its quietest.
    """
    cpu: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as name:
        folder = Path(name)
        corpus = Path(name) / "corpus.txt"
        corpus.write_text("\n".join(f"{number} {text}" for number, text in enumerate(texts * 3)), encoding="utf-8")
        tokens, steps = _list_steps(model, corpus)
        with _on_one_thread():
            held = {step: min(_time_lock(run, folder / "written") for _ in range(2)) for step, run in steps.items()}
            cores = psutil.Process().cpu_affinity()
            psutil.Process().cpu_affinity(cores[:1])  # also for the threads that the static stage starts
            for _ in range(rounds):
                for step, run in steps.items():
                    cpu[step].append(_time_step(run, folder / "written"))
                for dtype in ("float32", "float16"):
                    values = {"corpus": {"path": str(corpus)}, "model": {"name": model, "static": True}}
                    table = folder / "table"
                    values["output"] = {"dir": str(table), "dtype": dtype}
                    cpu[f"the static stage, {dtype}"].append(run_loaded(values, time.process_time))
                    cpu[f"open_table's vectors, {dtype}"].append(_time_step(open_table(table).vectors, table))
            psutil.Process().cpu_affinity(cores)
    found = {step: {"CPU": 1e9 * min(times) / tokens} for step, times in cpu.items()}
    for dtype in ("float32", "float16"):
        floor = np.add(cpu["bare tokenizer"], cpu[f"a raw write of its vectors, {dtype}"])
        stage = f"the static stage, {dtype}"
        found[stage]["times the tokenizer and a raw write, the median"] = float(np.median(cpu[stage] / floor))
    for step, seconds in held.items():
        found[step]["holding the lock"] = min(1e9 * seconds / tokens, found[step]["CPU"])
    return found


@contextlib.contextmanager
def _on_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        yield
    torch.set_num_threads(threads)


def _list_steps(model: str, path: Path) -> tuple[int, dict[str, Callable[[], Any]]]:
    settings = build(Settings, {"corpus": {"path": str(path)}, "model": {"name": model}})
    source = ModelSource(find_model(model), settings)
    corpus = open_corpus(settings.corpus)
    splitter = source.splitter
    dim = source.guess_width(settings)
    preparer = Preparer(splitter, shape_windows(settings.window, 512, 2, False, model), Selection(settings.words))
    bare = AutoTokenizer.from_pretrained(model).backend_tokenizer
    bare.no_truncation()
    bare.no_padding()
    documents = list(corpus.documents())
    prepared = preparer.prepare(documents)
    answer = pickle.dumps(preparer.lay_out(documents))
    chunks = split_chunks(prepared.layout, _CHUNK, _CHUNK)
    steps: dict[str, Callable[[], Any]] = {
        "bare tokenizer": lambda: bare.encode_batch([one.text for one in documents], add_special_tokens=False),
        "reading and checking": lambda: plan_file(corpus, FileTask(corpus.sources[0]), 10**6, int),
        "words, pieces and windows": lambda: preparer.prepare(documents),
        "to and from a tokenizing process": lambda: (
            pickle.dumps([[getattr(one, name) for one in documents] for name in Document.__slots__]),
            pickle.loads(answer),
        ),
        "batches": lambda: [
            list(make_batches([_request_states(prepared, rows)], splitter.head, splitter.tail, BatchBudget(_BATCH)))
            for rows in chunks
        ],
    }
    for dtype in ("float32", "float16"):
        vectors = np.random.default_rng(0).random((max(map(len, chunks)), dim), np.float32).astype(dtype)
        steps[f"writing {dtype}"] = lambda vectors=vectors: _write(prepared, chunks, vectors, path.parent / "written")
        steps[f"a raw write of its vectors, {dtype}"] = lambda vectors=vectors: _write_raw(
            chunks, vectors, path.parent / "written"
        )
    return len(prepared.layout.ids), steps


def _request_states(prepared: Prepared, rows: range) -> Requests:
    return Pooling("mean").start(Chunk(prepared.layout, rows, 0, torch.device("cpu"))).requests


def _write(prepared: Prepared, chunks: list[range], vectors: np.ndarray, folder: Path) -> None:
    columns = Occurrences(OutputSettings(dtype=vectors.dtype.name), [Pooling("mean")], vectors.shape[1])
    tables = (
        table for rows in chunks for table in columns.make_tables(prepared, rows, {"embedding": vectors[: len(rows)]})
    )
    write_shard(Store("output.dir", str(folder)), f"{time.time_ns()}.parquet", columns.schema, tables, dict)


def _write_raw(chunks: list[range], vectors: np.ndarray, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with open(folder / str(time.time_ns()), "wb") as file:
        for rows in chunks:
            file.write(vectors[: len(rows)].data)


def _time_step(run: Callable[[], Any], written: Path) -> float:
    began = time.process_time()
    run()
    seconds = time.process_time() - began
    shutil.rmtree(written, ignore_errors=True)
    return seconds


def _time_lock(run: Callable[[], Any], written: Path) -> float:
    """Run on another thread, and add up the gaps in which this one, waking every 0.1 ms, cannot get the lock."""
    interval = sys.getswitchinterval()
    held = 0.0
    thread = threading.Thread(target=run)
    sleep = ctypes.CDLL(None).usleep
    idle = min(_time_call(sleep) for _ in range(200))
    sys.setswitchinterval(1)
    last = time.perf_counter()
    thread.start()
    while True:
        now = time.perf_counter()
        gap = now - last
        last = now
        held += gap - idle if gap > 1.5 * idle else 0
        if not thread.is_alive():
            break
        sleep(100)
    sys.setswitchinterval(interval)
    shutil.rmtree(written, ignore_errors=True)
    return held


def _time_call(sleep: Callable[[int], Any]) -> float:
    began = time.perf_counter()
    sleep(100)
    return time.perf_counter() - began
