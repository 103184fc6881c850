"""Follows the recipes of docs/architecture.md in a copy of the package."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.texts import ROOT
from wordtable import open_table
from wordtable.settings.stages import STAGES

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

from ..job.kinds.corpus import CorpusTable
from ..job.run import make_table
from ..job.work.shards import RowBuilder
from ..table.vectors import vector_column, vector_fields

def make_tables(schema, factor, prepared, chunks):
    for chunk in chunks:
        words = prepared.rows.words[chunk.rows.start : chunk.rows.stop]
        yield pa.table([words, vector_column(chunk.arrays()["embedding"] * factor)], schema=schema)

def estimate_bytes(dim, prepared, times):
    return 4 * dim * len(prepared.rows) * times

def run(settings):
    def choose_builder(context):
        schema = pa.schema([("word", pa.string()), *vector_fields("float32", context.dim)])
        tables = partial(make_tables, schema, settings.output.factor)
        estimate = partial(estimate_bytes, context.dim)
        return RowBuilder(schema=schema, dtype="float32", make_tables=tables, estimate_bytes=estimate)

    print(make_table(settings, CorpusTable("each word", choose_builder)))
"""


@pytest.mark.slow
def test_a_new_format_stage_and_key(tiny, tmp_path):
    package = shutil.copytree(ROOT / "pipeline", tmp_path / "wordtable", ignore=shutil.ignore_patterns("conf"))
    shutil.copytree(ROOT / "conf", package / "conf")

    def add_after(name, place, text):
        source = (package / name).read_text()
        assert source.count(place) == 1
        (package / name).write_text(source.replace(place, place + text))

    (package / "corpus/formats/shouted.py").write_text(FORMAT)
    add_after("settings/formats.py", "FORMATS = {", '"shouted": Format("shouted.read_shouted", (".shout",)),')
    (package / "stages/scaled.py").write_text(STAGE)
    add_after("settings/stages.py", "STAGES = {", '"scaled": Stage("vectors times a factor"),')
    add_after("settings/schema.py", 'group="output"):\n', '    factor: int = setting(1, "What to multiply by")\n')
    (copying,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    assert copying.count("\n") < 60
    (package / "stages/lengths.py").write_text(copying)
    add_after("settings/stages.py", "STAGES = {", '"lengths": Stage("a table with the length of each word"),')
    (tmp_path / "a.shout").write_text("THE BANK\nA RIVER\n")

    def run(*keys, stage=("stage=scaled", "corpus.path=a.shout", f"model.name={tiny}", "output.dir=out")):
        return subprocess.run(
            [sys.executable, "-m", "wordtable", *stage, *keys],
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

    done = run("worker.processes=2", stage=("stage=lengths", "table.path=out", "output.dir=longer"))
    assert done.returncode == 0, done.stderr
    rows = open_table(tmp_path / "longer").rows()
    assert (rows.drop_columns("length"), rows["length"].to_pylist()) == (table.rows(), [3, 4, 1, 5])


def test_only_the_stages_and_the_settings_test_the_name_of_a_stage():
    found = []
    for path in (ROOT / "pipeline").rglob("*.py"):
        is_old_format = path == ROOT / "pipeline/table/migrate.py"  # format 1 said what a table is only by its stage
        if path.relative_to(ROOT).parts[1] not in ("stages", "settings") and not is_old_format:
            for node in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Compare)):
                parts = list(ast.walk(node))
                has_name = any(isinstance(part, ast.Constant) and part.value in STAGES for part in parts)
                if has_name and "stage" in ast.unparse(node):
                    found.append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert not found
