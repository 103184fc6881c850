"""What would starve a GPU: each step around the model alone on one core, then the whole stage without a model."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoTokenizer

from wordtable.corpus.reader import Corpus
from wordtable.engine import Engine, Prepared
from wordtable.model.files import find_model
from wordtable.pieces.batches import batches, parts
from wordtable.pieces.layout import lay_out
from wordtable.pooling.pool import Vectors
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings
from wordtable.table.columns import Occurrences
from wordtable.table.shards import write_shard
from wordtable.table.store import Store
from wordtable.words.rows import find_rows

from .ours import extract

TOGETHER = ("reading", "words", "tokenizer", "alignment and windows")
_BATCH, _PART = 65_536, 131_072  # tokens, as on a large GPU


def rates(model: str, texts: list[str], rounds: int) -> dict[str, float]:
    """Tokens a second."""
    with tempfile.TemporaryDirectory() as name:
        folder, corpus = Path(name), Path(name) / "corpus.txt"
        corpus.write_text("\n".join(texts), encoding="utf-8")
        tokens, steps = _steps(model, corpus)
        seconds: dict[str, list[float]] = {}
        cores = torch.get_num_threads()
        for _ in range(rounds):
            torch.set_num_threads(1)
            with patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
                for step, run in steps.items():
                    seconds.setdefault(step, []).append(_seconds(run))
            torch.set_num_threads(cores)
            for dtype in ("float32", "float16"):
                began = time.perf_counter()
                loading = extract(corpus, folder / dtype, {"name": model, "static": True}, dtype=dtype)
                seconds.setdefault(f"the static stage, {dtype}, all cores", []).append(
                    time.perf_counter() - began - loading
                )
                shutil.rmtree(folder / dtype)
    typical = {step: median(times) for step, times in seconds.items()}
    typical["reading to alignment, together"] = sum(typical[step] for step in TOGETHER)
    return {step: tokens / taken for step, taken in typical.items()}


def _steps(model: str, corpus: Path) -> tuple[int, dict[str, Callable[[], Any]]]:
    settings = build(Settings, {"corpus": {"path": str(corpus)}, "model": {"name": model}})
    engine = Engine(find_model(model), settings)
    runner, splitter = engine.runner, engine.runner.splitter
    bare = AutoTokenizer.from_pretrained(model).backend_tokenizer
    bare.no_truncation()
    bare.no_padding()
    documents = list(Corpus(settings.corpus, None).documents())
    texts, prepared = [document.text for document in documents], engine.prepare(documents)
    rows, layout = prepared.rows, prepared.layout
    pieces, spans = splitter.split(texts, rows.text), parts(layout, _PART, _PART)

    def batched() -> list[Any]:
        return [(part, list(batches(layout, part, splitter.head, splitter.tail, _BATCH))) for part in spans]

    ready, states = batched(), torch.ones(_BATCH, runner.dim)

    def pool() -> None:
        for part, of_part in ready:
            vectors = Vectors(len(part), runner.dim, "mean", states.device)
            for batch in of_part:
                vectors.add(states, batch.picks)

    vectors = np.random.default_rng(0).random((max(map(len, spans)), runner.dim), np.float32)
    return len(layout.ids), {
        "bare tokenizer": lambda: bare.encode_batch(texts, add_special_tokens=False),
        "reading": lambda: list(Corpus(settings.corpus, None).documents()),
        "words": lambda: find_rows(documents, "unicode"),
        "tokenizer": lambda: splitter.split(texts, rows.text),
        "alignment and windows": lambda: lay_out(rows, pieces, splitter.unknown_id, runner.shape),
        "batches": batched,
        "pooling on the CPU": pool,
        "writing float32": lambda: _write(prepared, spans, vectors, corpus.parent / "shard"),
    }


def _write(prepared: Prepared, spans: list[range], vectors: np.ndarray, folder: Path) -> None:
    columns = Occurrences(vectors.shape[1], "float32")
    tables = (columns.table(prepared.documents, prepared.rows, prepared.layout, s, vectors[: len(s)]) for s in spans)
    write_shard(Store("output.dir", str(folder)), f"{time.time_ns()}.parquet", columns.schema, tables, dict)


def _seconds(run: Callable[[], Any]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began
