"""A new table resolves the BOS, the prompt and the letter case. A rerun or an update takes them from the table."""

import json
import shutil

import numpy as np
import pytest

from tests.job.tables import manifest
from tests.plain import assert_exact, vectors
from tests.running import refusal, stage
from tests.texts import ROOT
from wordtable import WordEmbedder, open_table

NIGHTLY = ["corpus.path=incoming", "model.name=model", "model.precision=fp32", "output.update=append"]
TEXTS = ["The bank of the river.", "A bank account.", "A river."]


@pytest.fixture
def causal(tmp_path, monkeypatch):
    """A tiny GPT-2, and the table `extract` that the second release made with it, without a BOS."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-2/causal", tmp_path / "causal"))
    (tmp_path / "causal/incoming/b.txt").write_text(TEXTS[2])
    return tmp_path / "causal"


def embed(model, texts=TEXTS, **keys):
    return vectors(WordEmbedder(model, precision="fp32", **keys).embed(texts))


def test_a_table_without_a_bos_grows_with_rows_of_its_own_kind_and_says_so(causal, logged):
    stage(*NIGHTLY, "output.dir=extract")
    assert_exact(open_table("extract").vectors(), embed("model", bos=False))
    assert "model.bos=false, where a new table would have true" in logged.text
    assert "model.bos was false and is now true" in refusal(*NIGHTLY, "output.dir=extract", "model.bos=true")


def test_a_new_table_and_an_embedder_get_the_bos(causal):
    stage(*NIGHTLY, "output.dir=new")
    assert manifest(causal / "new")["settings"]["model.bos"] is True
    assert_exact(open_table("new").vectors(), embed("model", bos=True))
    assert_exact(embed("model"), embed("model", bos=True))
    assert not np.allclose(embed("model"), embed("model", bos=False), atol=0.01)


def test_a_table_that_is_replaced_passes_nothing_on(causal):
    stage(*NIGHTLY, "output.dir=extract", "output.overwrite=true")
    assert manifest(causal / "extract")["settings"]["model.bos"] is False
    stage(*NIGHTLY, "output.dir=extract", "output.overwrite=true", "pooling=first")
    assert_exact(open_table("extract").vectors(), embed("model", bos=True))


@pytest.mark.parametrize(("first_night", "prefix"), [([], "A "), (["model.prefix="], "")])
def test_the_prompt_stays_when_the_checkpoint_gets_another(first_night, prefix, causal):
    def set_prompt(text):
        prompts = {"prompts": {"query": text}, "default_prompt_name": "query"}
        (causal / "model/config_sentence_transformers.json").write_text(json.dumps(prompts))

    set_prompt("A ")
    (causal / "incoming/b.txt").rename("later.txt")
    stage(*NIGHTLY, "output.dir=new", *first_night)
    set_prompt("The ")
    (causal / "later.txt").rename("incoming/b.txt")
    stage(*NIGHTLY, "output.dir=new")
    assert_exact(open_table("new").vectors(), embed("model", prefix=prefix))


@pytest.mark.parametrize("recorded", [{"do_lower_case": False}, None], ids=["resolved", "left to transformers"])
def test_the_letter_case_is_the_tables(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(
        ROOT / "tests/stored/format-2/model", "model", ignore=shutil.ignore_patterns("tokenizer*", "vocab*")
    )
    (tmp_path / "model/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nThe\nA\nBank\nbank\n")
    (tmp_path / "incoming").mkdir()
    (tmp_path / "incoming/a.txt").write_text("The Bank")
    with monkeypatch.context() as earlier:
        if not recorded:
            earlier.setattr("wordtable.checkpoint.defaults.resolve_tokenizer_options", lambda _, options: options)
        stage(*NIGHTLY, "output.dir=out")
    (tmp_path / "incoming/b.txt").write_text("The Bank")
    stage(*NIGHTLY, "output.dir=out")
    assert manifest(tmp_path / "out")["settings"]["model.tokenizer_options"] == recorded
    assert open_table("out").rows()["status"].to_pylist() == ["ok" if recorded else "unknown", "ok"] * 2


def test_a_table_of_means_keeps_its_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-2", tmp_path / "stored"))
    (tmp_path / "stored/incoming/new.txt").write_text("The river.")
    job = [*NIGHTLY, "stage=types", "output.shard_bytes=20", "output.dtype=int8", "output.dim=4"]
    stage(*job, "output.dir=types-updated")
    assert open_table("types-updated").schema.names == ["word", "count", "embedding", "scale"]
    stage(*job, "output.dir=new")
    assert open_table("new").schema.names == ["word", "count", "embedding", "scale", "status"]
