"""What the command and the Python interface say about themselves."""

import inspect
import pydoc
import re
import subprocess
import sys
from typing import get_args, get_origin

import pytest

import wordtable
from tests.running import command, stage
from tests.texts import SAMPLE
from wordtable import WordEmbedder
from wordtable.embedder import _KEY_OF_ARGUMENT
from wordtable.settings.manual import format_stage_help
from wordtable.settings.schema import KEYS, list_stage_keys
from wordtable.settings.stages import STAGES


@pytest.mark.parametrize("name", STAGES)
def test_a_stages_help_has_an_example_and_exactly_its_keys(name):
    text = format_stage_help(name)
    listed = [word for word in re.findall(r"^  (\S+) ", text, re.MULTILINE) if word != "wordtable"]
    assert sorted(listed) == sorted(key.name for key in list_stage_keys(name) if key.name != "stage")
    assert re.search(rf"^  wordtable stage={name} \S+=", text, re.MULTILINE)


def test_the_command_shows_a_stages_help_with_its_own_defaults():
    shown = command("--help", "corpus.path=absent", "stage=align")
    assert shown.returncode == 0
    assert "Default: google-bert/bert-base-multilingual-cased" in " ".join(shown.stdout.split())
    assert "senses.k" not in shown.stdout
    unknown = command("stage=sense", "--help")
    assert (unknown.returncode, unknown.stdout) == (1, "")
    assert "it takes one of extract" in unknown.stderr


@pytest.mark.slow
def test_a_run_says_what_it_does_before_any_slow_import(tiny, tmp_path):
    keys = [f"corpus.path={SAMPLE}", f"model.name={tiny}", f"output.dir={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wordtable", *keys], capture_output=True, text=True
    )
    before, said, after = done.stderr.partition("Starting stage=extract, which embeds a corpus")
    assert said
    assert not re.search(r"\| +(torch|transformers|datasets|pyarrow|numpy)$", before, re.MULTILINE)
    assert after.index(f"Loading the model {tiny} on cpu") < after.index("tuned backend")


def test_vocab_says_how_many_entries_it_left_out(tiny, tmp_path, logged):
    for name, keys in {"words": [], "all": ["vocab.all_entries=true"]}.items():
        stage("stage=vocab", f"model.name={tiny}", f"output.dir={tmp_path / name}", *keys)
    words, entries = (len(wordtable.open_table(tmp_path / name)) for name in ("words", "all"))
    (line,) = [line for line in logged.messages if line.startswith("Left out")]
    assert line.startswith(f"Left out {entries - words:,} of the vocabulary's {entries:,} entries")
    assert "vocab.all_entries=true" in line


def test_dir_and_help_show_the_interface():
    assert dir(wordtable) == sorted([*wordtable.__all__, "__version__"])
    text = pydoc.render_doc(wordtable, renderer=pydoc.plaintext)
    assert all(part in text for part in ["class WordEmbedder", "open_table(path", "preset(name", "run(config"])
    assert command("--version").stdout == f"wordtable {wordtable.__version__}\n"


@pytest.mark.parametrize(
    "function",
    [WordEmbedder, WordEmbedder.embed, WordEmbedder.embed_documents, wordtable.open_table, wordtable.vectors],
)
def test_every_argument_is_documented(function):
    documented = re.findall(r"^    (\w+): ", inspect.getdoc(function), re.MULTILINE)
    assert documented == [name for name in inspect.signature(function).parameters if name != "self"]


def list_choices(kind):
    return [choice for one in get_args(kind) for choice in (list_choices(one) if get_origin(one) else [one])]


def test_the_embedders_annotations_have_the_choices_of_their_keys():
    for name, parameter in inspect.signature(WordEmbedder).parameters.items():
        if name in _KEY_OF_ARGUMENT:
            kinds = parameter.annotation, KEYS[_KEY_OF_ARGUMENT[name]].type
            annotated, declared = ([one for one in list_choices(kind) if isinstance(one, str)] for kind in kinds)
            assert annotated == declared, name


def test_reprs_say_what_an_object_holds(tiny, tmp_path):
    embedder = WordEmbedder(tiny, precision="fp32", layers=[1], pooling="max")
    result = wordtable.run({"corpus.path": SAMPLE, "model.name": tiny, "output.dir": tmp_path})
    table = wordtable.open_table(tmp_path)
    assert repr(embedder) == f"<WordEmbedder '{tiny}': layers [1], max pooling, {table.dim} dimensions, fp32 on cpu>"
    assert repr(result) == f"<Result: status 0, path '{tmp_path}', {len(table)} rows>"
    assert repr(table).startswith(f"<Table '{tmp_path}': {len(table)} rows from stage=extract; ")
    assert repr(table).endswith("n_pieces, status, embedding>")
    assert "12 items" in repr(table.by_document())
    assert f"{len(table)} rows in batches of 8" in repr(table.shuffled(8))
