"""Each family against transformers' own forward, on both backends."""

import numpy as np
import pytest

from tests.models import GPT2, MBERT, MINILM, ROBERTA, T5, XLMR, tiny_model
from tests.plain import Plain, assert_exact, assert_faithful, vectors
from tests.texts import LINES
from wordtable import WordEmbedder
from wordtable.model.kernels.choice import find_kernel

# The long one passes the reach of ModernBERT's sliding attention.
TEXTS = [*LINES[1:3], *LINES[7:11], "Yes.", " ".join(LINES[:5])]

REAL = {
    MINILM: "tuned",
    MBERT: "tuned",
    ROBERTA: "tuned",
    XLMR: "tuned",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "tuned",  # has a task head
    "answerdotai/ModernBERT-base": "tuned",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "tuned",
    "sentence-transformers/all-mpnet-base-v2": "tuned",
    "facebook/bart-base": "reference",
    T5: "reference",
    GPT2: "tuned",
}
TINY = {
    "deberta-v2": ("reference", {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "electra": ("tuned", {"embedding_size": 16}),
    "albert": ("reference", {"embedding_size": 16}),
    "mpnet": ("tuned", {}),
    "gpt2": ("tuned", {}),
    "camembert": ("tuned", {}),
    "qwen2": ("tuned", {"num_key_value_heads": 1}),
    "qwen3": ("tuned", {"num_key_value_heads": 1, "head_dim": 16}),
}


def check(name, backend):
    """At the last layer and a middle one, each judged alone."""
    plain = Plain(name)
    layers, right = [plain.model.config.num_hidden_layers // 2, -1], None
    runs = [("auto", "fp32", assert_exact), ("auto", "auto", assert_faithful)]
    if find_kernel("int16"):
        runs.append(("auto", "int16", assert_faithful))
    if backend == "tuned":
        runs.append(("reference", "fp32", assert_exact))
    has_run = set()
    for asked, precision, assert_close in runs:
        if (asked, precision) in has_run:  # as auto's choice
            continue
        embedder = WordEmbedder(name, bos=False, layers=layers, combine="concat", backend=asked, precision=precision)
        assert embedder._load().backend == (backend if asked == "auto" else asked)
        assert precision != "int16" or embedder._load().precision == "int16"
        has_run.add((asked, embedder._load().precision))
        table = embedder.embed(TEXTS)
        right = plain.vectors(TEXTS, table, layers) if right is None else right
        for found, exact in zip(np.hsplit(vectors(table), 2), np.hsplit(right, 2), strict=True):
            assert_close(found, exact)


@pytest.mark.parametrize("name", REAL)
def test_a_real_model_agrees_with_transformers(name):
    check(name, REAL[name])


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.slow
def test_a_random_model_in_a_local_folder_agrees_with_transformers(kind, tmp_path):
    check(tiny_model(tmp_path, kind, initializer_range=0.2, **TINY[kind][1]), TINY[kind][0])


@pytest.mark.parametrize(
    ("kind", "config"), [("bert", {}), ("llama", {}), ("gpt2", {}), ("modernbert", {"pad_token_id": 0})]
)
@pytest.mark.parametrize("layer", [0, 1])
def test_stopping_early_moves_no_final_norm_onto_a_middle_layer(kind, config, layer, tmp_path):
    model = tiny_model(tmp_path, kind, **config)
    table = WordEmbedder(model, layers=[layer], precision="fp32").embed(TEXTS)
    assert_exact(vectors(table), Plain(model).vectors(TEXTS, table, [layer]))


@pytest.mark.parametrize(("name", "prefix"), [(MINILM, "passage: "), (GPT2, "passage: "), (T5, "cola sentence: ")])
def test_a_prefix_is_read_and_gives_no_row(name, prefix):
    table = WordEmbedder(name, bos=False, prefix=prefix, precision="fp32").embed(TEXTS[:3])
    without = WordEmbedder(name, bos=False, static=True).embed(TEXTS[:3])
    assert table.select(["word", "word_index", "start", "end"]) == without.select(
        ["word", "word_index", "start", "end"]
    )
    assert_exact(vectors(table), Plain(name).vectors(TEXTS[:3], table, prefix=prefix))


@pytest.fixture
def with_bf16(seconds):
    seconds(bf16=0.3, int16=0.6)


@pytest.mark.usefixtures("with_bf16")
@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.slow
def test_auto_in_bf16_holds_the_limits(backend):
    embedder = WordEmbedder(MINILM, backend=backend)
    table = embedder.embed(TEXTS)
    assert embedder._load().precision == "bf16"
    assert_faithful(vectors(table), Plain(MINILM).vectors(TEXTS, table))


@pytest.mark.usefixtures("with_bf16")
@pytest.mark.slow
def test_multilingual_bert_fails_the_trial_in_bf16():
    """In bf16, under 99% of its English words reach a cosine of 0.999."""
    assert WordEmbedder(MBERT)._load().precision == ("int16" if find_kernel("int16") else "fp32")


@pytest.mark.usefixtures("with_bf16")
@pytest.mark.parametrize(
    "model",
    [{"initializer_range": 1.0}, {"kind": "modernbert", "pad_token_id": 0}, {"kind": "gpt2"}, {"kind": "albert"}],
)
def test_auto_avoids_bf16_for_a_model_that_strays_or_was_never_measured(model, tmp_path):
    assert WordEmbedder(tiny_model(tmp_path, **model))._load().precision in ("int16", "fp32")


@pytest.mark.parametrize("kind", TINY)
@pytest.mark.slow
def test_auto_holds_the_limits_where_fp16_is_native(kind, tmp_path, seconds):
    seconds(fp16=0.1, bf16=0.3)
    model = tiny_model(tmp_path, kind, **TINY[kind][1])
    embedder = WordEmbedder(model)
    table = embedder.embed(TEXTS)
    assert embedder._load().precision == "fp16"
    assert_faithful(vectors(table), Plain(model).vectors(TEXTS, table))


def test_a_precision_that_was_asked_for_runs_with_a_warning(tiny, logged):
    assert WordEmbedder(tiny, precision="bf16")._load().precision == "bf16"
    assert "its accuracy is not checked against fp32" in logged.text
