import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.advice import follow_advice
from tests.plain import POOL, Plain, assert_exact, assert_faithful, vectors
from tests.running import read_rows, stage
from tests.texts import LINES, SAMPLE
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.model import encoder
from wordtable.model.tuned import TunedBackend


@pytest.mark.parametrize("pooling", POOL)
@pytest.mark.parametrize("combine", ["mean", "sum", "concat"])
def test_layers_are_combined_and_then_pooled(tiny, pooling, combine):
    text = "the Stradivarius"
    layers, _ = Plain(tiny).states(text)
    chosen = [layers[2], layers[0]]
    states = {"mean": sum(chosen) / 2, "sum": sum(chosen), "concat": np.hstack(chosen)}[combine]
    table = WordEmbedder(tiny, layers=[-1, 0], combine=combine, pooling=pooling, precision="fp32").embed([text])
    assert table["n_pieces"][1].as_py() > 2
    assert_exact(vectors(table), np.stack([states[1], POOL[pooling](states[2:-1])]))


@pytest.mark.parametrize("pooling", POOL)
def test_static_vectors_pool_rows_of_the_embedding_matrix(tiny, pooling):
    plain = Plain(tiny)
    rows = plain.model.get_input_embeddings().weight.detach().numpy()[plain.tokenizer("Stradivarius").input_ids[1:-1]]
    table = WordEmbedder(tiny, static=True, pooling=pooling).embed([["Stradivarius", "\u200b"]])
    assert_exact(vectors(table), np.stack([POOL[pooling](rows), np.zeros(32)]))


def test_a_repeated_document_reaches_the_model_once(tiny, monkeypatch):
    windows, states = [], TunedBackend.__call__
    embedder = WordEmbedder(tiny)
    monkeypatch.setattr(
        TunedBackend, "__call__", lambda self, ids, n, _: windows.append(len(n)) or states(self, ids, n, _)
    )
    found = vectors(embedder.embed(["the bank", "a river", "the bank"]))
    assert sum(windows) == 2
    assert (found[:2] == found[4:]).all()


def with_room_for(tokens, monkeypatch):
    states = TunedBackend.__call__

    def cramped(self, ids, lengths, wanted):
        if len(ids) > tokens:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return states(self, ids, lengths, wanted)

    monkeypatch.setattr(TunedBackend, "__call__", cramped)


def test_out_of_memory_halves_the_batch_and_goes_on(tiny, monkeypatch, logged):
    right = vectors(WordEmbedder(tiny, precision="fp32").embed(LINES))
    embedder = WordEmbedder(tiny, precision="fp32", batch_tokens=512)
    with_room_for(140, monkeypatch)
    assert_exact(vectors(embedder.embed(LINES)), right)
    assert "model.batch_tokens=128" in logged.text


def test_out_of_memory_for_one_window_names_the_way_out(tiny, monkeypatch):
    embedder = WordEmbedder(tiny, precision="fp32")
    with_room_for(5, monkeypatch)
    with pytest.raises(WordtableError, match=r"window\.size"):
        embedder.embed(LINES)


def altered(tiny, folder, name, change):
    shutil.copytree(tiny, folder)
    weights = load_file(folder / "model.safetensors")
    change(weights[name])
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("source", ["model", "table", "update"])
def test_vectors_that_overflow_float16_are_stored_as_float32(source, tiny, tmp_path):
    herons = Plain(tiny).tokenizer("herons").input_ids[1]
    model = altered(tiny, tmp_path / "model", "embeddings.word_embeddings.weight", lambda w: w[herons].fill_(1e6))
    job = [f"corpus.path={SAMPLE}", f"model.name={model}", "model.static=true", "output.shard_bytes=100"]
    job += ["output.update=append"] * (source == "update")
    if source == "table":
        stage(*job, f"output.dir={tmp_path}/occurrences")
        job = ["stage=types", f"table.path={tmp_path}/occurrences"]
    job.append(f"output.dir={tmp_path}/out")
    right = read_rows(*job)
    assert list(follow_advice(read_rows, *job, "output.dtype=float16").values()) == [right]


def test_a_nan_is_never_written(tiny, tmp_path):
    herons = Plain(tiny).tokenizer("herons").input_ids[1]
    model = altered(tiny, tmp_path / "model", "embeddings.word_embeddings.weight", lambda w: w[herons].fill_(np.nan))
    with pytest.raises(WordtableError, match=r"sample\.txt:7 is NaN"):
        stage(f"corpus.path={SAMPLE}", f"model.name={model}", f"output.dir={tmp_path / 'out'}")
    index = set(tmp_path.glob("out/.wordtable/runs/*.documents.parquet"))  # it holds only hashes of the documents
    assert set(tmp_path.glob("out/**/*.parquet")) == index


def test_a_value_too_large_for_float16_is_never_written(tiny, tmp_path):
    model = altered(tiny, tmp_path / "model", "encoder.layer.1.output.LayerNorm.bias", lambda w: w.fill_(1e5))
    with pytest.raises(WordtableError, match=r"output\.dtype=float32"):
        WordEmbedder(model, dtype="float16").embed(LINES)


@pytest.mark.parametrize(("bf16", "then"), [(0.5, "bf16"), (2, "fp32")])
def test_auto_goes_on_in_the_next_precision_where_fp16_overflows(bf16, then, tiny, tmp_path, monkeypatch, seconds):
    model = altered(tiny, tmp_path / "model", "encoder.layer.0.intermediate.dense.bias", lambda w: w.fill_(1e5))
    seconds(fp16=0.1, bf16=bf16)
    monkeypatch.setattr(encoder, "is_faithful", lambda *_: True)
    embedder = WordEmbedder(model)
    assert embedder._load().precision == "fp16"
    table = embedder.embed(LINES)
    assert embedder._load().precision == then
    assert_faithful(vectors(table), Plain(model).vectors(LINES, table))
    stage(f"corpus.path={SAMPLE}", f"model.name={model}", f"output.dir={tmp_path}/out", "output.shard_bytes=200")
    assert open_table(tmp_path / "out").manifest["precision"] == then
