"""What a night costs when the corpus changes by document."""

import json
import random
import shutil
import sys
import tempfile
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from wordtable import open_table

from .footprint import watch_command
from .ours import run_loaded

Documents = list[dict[str, str]]

_EDITED_CORPUS = 20_000  # documents
_CHANGES: dict[str, Callable[[Documents], Documents]] = {
    "one edit": lambda documents: _edit(documents, len(documents) // 2),
    "an export in another order": lambda documents: random.Random(0).sample(documents, len(documents)),
}


def measure(model: str, sentences: list[str], most: int) -> dict[str, dict[str, float]]:
    found = {
        f"{stage}, 1 of {_EDITED_CORPUS:,} edited": _measure_edit(stage, model, sentences)
        for stage in ("extract", "documents")
    }
    return found | {
        f"{count:,} documents, static": _measure_scale(model, sentences, count) for count in (most // 4, most)
    }


def _measure_edit(stage: str, model: str, sentences: list[str]) -> dict[str, float]:
    """Time the first run and a night with one edit, without start-up."""
    documents = _make_documents(sentences, _EDITED_CORPUS)
    with tempfile.TemporaryDirectory() as folder:
        values: dict[str, Any] = {"stage": stage, "model": {"name": model}, "output": {"dir": f"{folder}/table"}}
        values["output"]["update"] = "sync"
        values["corpus"] = {"path": _write(folder, documents), "id_column": "id"}
        first = run_loaded(values)
        _write(folder, _CHANGES["one edit"](documents))
        night = run_loaded(values)
        embedded = (open_table(f"{folder}/table").manifest or {})["updates"][-1]["documents_embedded"]
    return {"seconds, first run": first, "seconds, night": night, "ratio": night / first, "embedded": embedded}


def _measure_scale(model: str, sentences: list[str], count: int) -> dict[str, float]:
    """Take the time and the peak memory of whole commands, with start-up."""
    documents = _make_documents(sentences, count)
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "wordtable", "stage=documents", f"model.name={model}", "model.static=true"]
        command += [f"corpus.path={_write(folder, documents)}", "corpus.id_column=id", "output.update=sync"]
        found["seconds, first run"], peak = watch_command([*command, f"output.dir={folder}/first"])
        found["peak MB, first run"] = peak / 1e6
        for name, change in _CHANGES.items():
            _write(folder, change(documents))
            table = shutil.copytree(f"{folder}/first", f"{folder}/table")
            found[f"seconds, {name}"], peak = watch_command([*command, f"output.dir={table}"])
            found[f"peak MB, {name}"] = peak / 1e6
            shutil.rmtree(table)
    return found


def _make_documents(sentences: list[str], count: int) -> Documents:
    texts = islice(cycle(sentences), count)
    return [{"id": f"doc-{number}", "text": f"{text} {number}"} for number, text in enumerate(texts)]


def _edit(documents: Documents, number: int) -> Documents:
    return [*documents[:number], documents[number] | {"text": "This text is new."}, *documents[number + 1 :]]


def _write(folder: str, documents: Documents) -> str:
    path = Path(folder, "dump.jsonl")
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return str(path)
