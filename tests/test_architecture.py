"""Follows the recipes of docs/architecture.md in a copy of the package."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.texts import ROOT
from wordtable import open_table

pytestmark = pytest.mark.slow

FORMAT = """
from ..documents import Document

def read_shouted(file, columns):
    lines = file.open_lines()
    for line in lines:
        yield Document(line.strip().lower(), lines.number)
"""
STAGE = """
from functools import partial

import pyarrow as pa

from ..job.embedding import EmbeddingJob
from ..job.plan.corpus_source import CorpusSource
from ..job.run import make_table
from ..job.work.shards import ShardOutput
from ..table.vectors import vector_column, vector_fields

def make_tables(schema, factor, prepared, chunks):
    for chunk in chunks:
        words = prepared.rows.words[chunk.rows.start : chunk.rows.stop]
        yield pa.table([words, vector_column(chunk.arrays()["embedding"] * factor)], schema=schema)

def estimate_bytes(dim, prepared, times):
    return 4 * dim * len(prepared.rows) * times

def run(settings):
    def make_output(shards, model, dim, job):
        schema = pa.schema([("word", pa.string()), *vector_fields("float32", dim)])
        tables = partial(make_tables, schema, settings.output.factor)
        estimate = partial(estimate_bytes, dim)
        return ShardOutput(schema=schema, dtype="float32", make_tables=tables, estimate_bytes=estimate)

    def open_job(executor):
        return EmbeddingJob(settings, executor, CorpusSource(settings, executor), make_output, "each word")

    print(make_table(settings, open_job).summary)
"""


def test_a_new_format_stage_and_key(tiny, tmp_path):
    package = shutil.copytree(ROOT / "pipeline", tmp_path / "wordtable")
    shutil.copytree(ROOT / "conf", package / "conf")

    def add_after(name, place, text):
        source = (package / name).read_text()
        assert source.count(place) == 1
        (package / name).write_text(source.replace(place, place + text))

    (package / "corpus/formats/shouted.py").write_text(FORMAT)
    add_after(
        "settings/formats.py", "FORMATS = {", '"shouted": Format("shouted.read_shouted", (".shout",), ("encoding",)),'
    )
    (package / "stages/scaled.py").write_text(STAGE)
    add_after("settings/stages.py", "STAGES = {", '"scaled": Stage("vectors times a factor"),')
    add_after("settings/schema.py", 'group = "output"\n', '    factor: int = setting(1, "What to multiply by")\n')
    (tmp_path / "a.shout").write_text("THE BANK\nA RIVER\n")

    def run(*keys):
        command = [
            sys.executable,
            "-m",
            "wordtable",
            "stage=scaled",
            "corpus.path=a.shout",
            f"model.name={tiny}",
            "output.dir=out",
        ]
        return subprocess.run(
            [*command, *keys],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    done = run("output.factor=0")
    assert done.returncode == 0, done.stderr
    table = open_table(tmp_path / "out")
    assert (table.rows()["word"].to_pylist(), table.vectors().any()) == (["the", "bank", "a", "river"], False)
    assert "already complete" in run("output.factor=0").stdout
    assert "output.factor was 0 and is now 1" in run().stderr
