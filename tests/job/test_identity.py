"""Every key that shapes the rows keeps a rerun from mixing two tables."""

from typing import Literal, get_args, get_origin

import pytest

from tests.running import refusal, settings, stage
from wordtable.running import run_stage
from wordtable.settings.schema import list_stage_keys

SPECIAL = {
    "corpus.encoding": "cp1252",
    "corpus.name_pattern": "(?P<stem>[a-z]+)",
    "model.layers": "[1]",
    "model.prompts": "{default:a}",
    "model.rules": "1",
    "pooling": "max",
    "output.extra_vectors": "[1]",
    "output.scores": "[entropy]",
    "model.tokenizer_options": "{do_lower_case:false}",
    "corpus.quoted": "false",
    "corpus.span_unit": "utf16",
    "model.precision": "bf16",
    "output.dtype": "float16",
}
OF_A_TABLE = {"table.column": "embedding_1", "table.split": "train"}
NEEDS = {
    "corpus.dataset": ["corpus.path=null"],
    "words.seed": ["words.max_per_word=1"],
    "words.sample_by": ["words.max_per_word=1"],
    "words.ignore_case": ["words.max_per_word=1"],
}


def other_value(key, declared):
    kind = declared.types[0]
    if key in SPECIAL or get_origin(kind) is Literal:
        return SPECIAL.get(key) or next(value for value in get_args(kind) if value != declared.default)
    if kind is bool:
        return not declared.default
    return 7 if kind is int else "x"


@pytest.mark.parametrize("name", ["extract", "types", "vocab"])
@pytest.mark.slow
def test_each_key_that_shapes_the_rows_is_refused(name, base, corpus, out):
    source = "model.static=false" if name == "vocab" else f"corpus.path={corpus}"
    job = [*base, f"stage={name}", f"output.dir={out}", source]
    stage(*job)
    keys = [
        (key.name, key)
        for key in list_stage_keys(name)
        if key.is_recorded and key.shapes_rows and key.name not in ("stage", *OF_A_TABLE)
    ]
    assert len(keys) > 14
    needs = NEEDS | ({"corpus.keep_columns": ["types.by=[x]"]} if name == "types" else {})  # it keeps no others
    said = {key: refusal(*job, *needs.get(key, []), f"{key}={other_value(key, declared)}") for key, declared in keys}
    assert {key: message for key, message in said.items() if f"{key} was" not in message} == {}


@pytest.mark.parametrize(("key", "value"), OF_A_TABLE.items())
def test_each_key_that_chooses_from_a_table_is_refused(base, tmp_path, out, key, value):
    for split in ("train", "test"):
        (tmp_path / f"{split}.txt").write_text(f"The {split} by the river")
    stage(*base, f"corpus.path={tmp_path}/*.txt", "output.extra_vectors=[1]", f"output.dir={tmp_path}/usages")
    job = ["stage=types", f"table.path={tmp_path}/usages", f"output.dir={out}"]
    stage(*job)
    assert "made with other" in refusal(*job, f"{key}={value}")


def test_a_recorded_key_that_had_no_effect_may_be_left_out(job, capsys):
    run_stage(settings(*job, "words.seed=3"))  # as from a config file
    stage(*job)
    assert "already complete" in capsys.readouterr().out
