"""wordtable's own stage, from a file of text to a finished table, with a clock on each step."""

import contextlib
import functools
import io
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from wordtable import open_table
from wordtable.engine import Engine
from wordtable.job.plan.job_model import JobModel
from wordtable.job.protocol.folder import JobFolder
from wordtable.job.work.corpus_shards import CorpusShards
from wordtable.model import operations
from wordtable.model.attention import Packing
from wordtable.model.kernels.weights import IntegerWeights
from wordtable.model.linear import FloatWeights
from wordtable.model.source import ModelSource
from wordtable.model.tuned import TunedBackend
from wordtable.readouts.pooling import PooledVectors
from wordtable.running import run_stage
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings

from .contestant import Result, Run

_ENGINES: dict[str, Engine] = {}


@contextlib.contextmanager
def clocked(places: dict[str, list[tuple[Any, str]]], clock: Callable[[], float]) -> Iterator[Counter[str]]:
    """Count the seconds spent in each group of functions. A call from within the same group counts once."""
    spent: Counter[str] = Counter()

    def timed(step: str, function: Any) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            before = spent[step]
            began = clock()
            try:
                return function(*arguments, **options)
            finally:
                spent[step] = before + clock() - began

        return call

    with contextlib.ExitStack() as stack:
        for step, functions in places.items():
            for owner, name in functions:
                stack.enter_context(patch.object(owner, name, timed(step, getattr(owner, name))))
        yield spent


def run_loaded(values: dict[str, Any], clock: Callable[[], float] = time.perf_counter) -> float:
    """Run a stage, and return its seconds without start-up: finding, hashing and loading the model, done only once."""
    if repr(values["model"]) not in _ENGINES:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "a.txt").write_text("word")
            first = {"corpus": {"path": f"{folder}/a.txt"}, "model": values["model"], "output": {"dir": f"{folder}/t"}}
            _run_keeping_engine(first, clock)
    return _run_keeping_engine(values, clock)


def _run_keeping_engine(values: dict[str, Any], clock: Callable[[], float]) -> float:
    def find_engine(*arguments: Any) -> Engine:
        key = repr(values["model"])
        if key not in _ENGINES:
            _ENGINES[key] = Engine(*arguments)
        return _ENGINES[key]

    finding = [(JobModel, name) for name in ("resolve_settings", "describe", "check", "compare", "log_inherited")]
    with (
        patch("wordtable.engine.Engine", find_engine),
        contextlib.redirect_stdout(io.StringIO()),
        clocked({"finding": [*finding, (ModelSource, "__init__")]}, clock) as spent,
    ):
        began = clock()
        run_stage(build(Settings, values))
        return clock() - began - spent["finding"]


def _prepare_files(folder: str, texts: list[str]) -> tuple[Path, Path]:
    """Write the corpus, and remove the last round's table. Return the paths of both."""
    corpus = Path(folder, "corpus.txt")
    table = Path(folder, "table")
    shutil.rmtree(table, ignore_errors=True)
    corpus.write_text("\n".join(texts), encoding="utf-8")
    return corpus, table


def job(model: str, keys: dict[str, Any]) -> Run:
    """Run the stage that some keys describe. The first run loads the model."""
    scratch = tempfile.TemporaryDirectory()

    def run(texts: list[str], _: int) -> Result:
        began = time.perf_counter()
        corpus, table = _prepare_files(scratch.name, texts)
        values = {"corpus": {"path": str(corpus)}, "output": {"dir": str(table)}, "model": {"name": model}}
        values = keys | {section: keys.get(section, {}) | own for section, own in values.items()}
        seconds = _run_keeping_engine(values, time.perf_counter)
        ran = (open_table(table).manifest or {})["precision"]
        return Result(lambda: _read_results(table), time.perf_counter() - began - seconds, precision=ran)

    return run


def _read_results(folder: Path) -> list[tuple[Any, None]]:
    """Read each text's vector, its links or its words' scores."""
    table = open_table(folder)
    if "embedding" in table.schema.names:
        return [(vector, None) for vector in table.vectors()]
    rows = table.rows()
    is_links = "source_index" in rows.column_names
    values = np.column_stack([rows["source_index"], rows["target_index"]]) if is_links else rows.columns[-1].to_numpy()
    return [(own, None) for own in np.split(values, np.flatnonzero(np.diff(rows["doc_index"])) + 1)]


def stage(model: str, precision: str) -> Run:
    scratch = tempfile.TemporaryDirectory()
    on_main = {
        "model": [(TunedBackend, "__call__")],
        "matrix multiplications": [(FloatWeights, "multiply"), (IntegerWeights, "multiply")],
        "attention": [(operations, "attend_in_integers"), (Packing, "attend")],
        "pooling": [(PooledVectors, "add")],
    }
    beside = {"preparing": [(CorpusShards, "read"), (CorpusShards, "prepare")], "writing": [(JobFolder, "write")]}

    def run(texts: list[str], _: int) -> Result:
        began = time.perf_counter()
        corpus, table = _prepare_files(scratch.name, texts)
        values = {"corpus": {"path": str(corpus)}, "output": {"dir": str(table)}}
        with clocked(on_main, time.perf_counter) as steps, clocked(beside, time.thread_time) as threads:
            seconds = run_loaded(values | {"model": {"name": model, "precision": precision, "device": "cpu"}})
        steps["the rest of the model"] = steps.pop("model") - steps["matrix multiplications"] - steps["attention"]
        ran = (open_table(table).manifest or {})["precision"]
        return Result(lambda: _read_words(table), time.perf_counter() - began - seconds, {**steps, **threads}, ran)

    return run


def _read_words(folder: Path) -> list[tuple[Any, Any]]:
    table = open_table(folder)
    document, *span = (column.to_numpy() for column in table.rows(["doc_index", "start", "end"]).columns)
    edges = np.flatnonzero(np.diff(document)) + 1
    spans = [part.tolist() for part in np.split(np.column_stack(span), edges)]
    return list(zip(np.split(table.vectors(), edges), spans, strict=True))
