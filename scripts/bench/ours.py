"""wordtable's own stage, from a file of text to a finished table, with a clock on each step."""

import contextlib
import functools
import io
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from wordtable import engine, open_table
from wordtable.cli import run_stage
from wordtable.job import run as job
from wordtable.job import worker
from wordtable.job.corpus_feed import CorpusFeed
from wordtable.model.attention import Packing
from wordtable.model.linear import Linear
from wordtable.model.runner import Runner
from wordtable.pooling.pool import Vectors
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings

from .contestant import Result, Run

_LOADING = [(job, "find_model"), (job, "describe_model"), (Runner, "__init__"), (Runner, "start")]


@contextlib.contextmanager
def clocked(places: dict[str, list[tuple[Any, str]]], clock: Callable[[], float]) -> Iterator[Counter[str]]:
    """Seconds spent in each group of functions. A call from within the same group counts once."""
    spent: Counter[str] = Counter()

    def timed(step: str, function: Any) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            before, began = spent[step], clock()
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


def extract(corpus: Path, out: Path, model: dict[str, Any], **output: Any) -> float:
    """Runs the stage, and gives the seconds of it that went into finding, hashing and loading the model."""
    values = {"corpus": {"path": str(corpus)}, "model": model, "output": {"dir": str(out), **output}}
    with clocked({"loading": _LOADING}, time.perf_counter) as spent, contextlib.redirect_stdout(io.StringIO()):
        run_stage(build(Settings, values))
    return spent["loading"]


def stage(model: str, precision: str) -> Run:
    scratch = tempfile.TemporaryDirectory()
    on_main = {
        "model": [(Runner, "states")],
        "products": [(Linear, "__call__"), (Linear, "plus")],
        "attention": [(Packing, "attend")],
        "pooling": [(Vectors, "add")],
    }
    beside = {"preparing": [(CorpusFeed, "read"), (engine.Engine, "prepare")], "writing": [(worker, "write_shard")]}

    def run(texts: list[str]) -> Result:
        folder = Path(tempfile.mkdtemp(dir=scratch.name))
        (folder / "corpus.txt").write_text("\n".join(texts), encoding="utf-8")
        with clocked(on_main, time.perf_counter) as steps, clocked(beside, time.thread_time) as threads:
            loading = extract(
                folder / "corpus.txt", folder / "table", {"name": model, "precision": precision, "device": "cpu"}
            )
        steps["norms and the rest of the model"] = steps.pop("model") - steps["products"] - steps["attention"]
        return Result(lambda: _words(folder / "table"), loading, {**steps, **threads})

    return run


def _words(folder: Path) -> list[tuple[Any, Any]]:
    table = open_table(folder)
    document, *span = (column.to_numpy() for column in table.rows(["doc_index", "start", "end"]).columns)
    edges = np.flatnonzero(np.diff(document)) + 1
    spans = [part.tolist() for part in np.split(np.column_stack(span), edges)]
    return list(zip(np.split(table.vectors(), edges), spans, strict=True))
