"""Checkpoints of sentence-transformers give its token embeddings. Their files are as its version 6.3 saves them."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.advice import follow_advice
from tests.models import tiny_model
from tests.plain import Plain, assert_exact, assert_faithful, vectors
from tests.running import parse_settings, read_rows, stage
from tests.texts import SAMPLE
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.checkpoint.files import find_model
from wordtable.model.source import ModelSource

TEXT = "the old herons"
TOKENS = {"module_input_name": "token_embeddings", "module_output_name": "token_embeddings"}
TRANSFORMER = "sentence_transformers.base.modules.transformer.Transformer"
DENSE = "sentence_transformers.base.modules.dense.Dense"
NORMALIZE = "sentence_transformers.base.modules.normalize.Normalize"
POOLING = "sentence_transformers.sentence_transformer.modules.pooling.Pooling"
WEIGHT, RESIDUAL = np.random.default_rng(0).normal(0, 0.2, (2, 8, 32)).astype(np.float32)
BIAS = np.linspace(-1, 1, 8, dtype=np.float32)


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def list_modules(folder, *kinds):
    paths = ["", *(f"{number}_{kind.rpartition('.')[2]}" for number, kind in enumerate(kinds[1:], 1))]
    write(folder / "modules.json", [{"path": path, "type": kind} for path, kind in zip(paths, kinds, strict=True)])


def save_dense(folder, **config):
    write(folder / "config.json", {"in_features": 32, "out_features": 8, "bias": True} | config)
    weights = {"linear.weight": WEIGHT, "linear.bias": BIAS}
    if config.get("use_residual"):
        weights["residual.weight"] = RESIDUAL
    save_file({name: torch.tensor(weight) for name, weight in weights.items()}, folder / "model.safetensors")


def save_router(folder, **transformers):
    """Save routes of a transformer and a Dense module each."""
    list_modules(folder, "sentence_transformers.base.modules.router.Router")
    structure = {route: [f"{route}_0_Transformer", f"{route}_1_Dense"] for route in transformers}
    types = {name: kind for names in structure.values() for name, kind in zip(names, (TRANSFORMER, DENSE), strict=True)}
    write(folder / "router_config.json", {"types": types, "structure": structure})
    for route, source in transformers.items():
        shutil.copytree(source, folder / structure[route][0])
        save_dense(folder / structure[route][1], **TOKENS)
    return folder


def embed(model, precision="fp32", **options):
    return vectors(WordEmbedder(model, precision=precision, **options).embed([TEXT]))


def right(tiny, each_token=lambda states: np.tanh(states @ WEIGHT.T + BIAS)):
    states = each_token(Plain(tiny).states(TEXT)[0][-1])
    return np.array([states[1], states[2], states[3:-1].mean(0)])


@pytest.fixture
def model(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    list_modules(folder, TRANSFORMER, DENSE, POOLING)
    save_dense(folder / "1_Dense", activation_function="torch.nn.modules.activation.Tanh", **TOKENS)
    return folder


def test_a_dense_module_is_applied_to_each_token_before_pooling(model, tiny):
    assert_exact(embed(model), right(tiny))
    assert_exact(embed(model, backend="reference"), right(tiny))
    assert_faithful(embed(model, "auto"), right(tiny))
    assert {"1_Dense/config.json", "1_Dense/model.safetensors"} < find_model(str(model)).digests().keys()
    settings = parse_settings()
    assert ModelSource(find_model(str(model), weights=False), settings).guess_width(settings) == 8


def unit(states):
    return states / np.linalg.norm(states, axis=1, keepdims=True)


def test_a_residual_and_a_normalization(model, tiny):
    list_modules(model, TRANSFORMER, DENSE, NORMALIZE)
    save_dense(model / "1_Dense", use_residual=True, activation_function="torch.nn.modules.activation.ReLU", **TOKENS)
    write(model / "2_Normalize/config.json", TOKENS)
    assert_exact(embed(model), right(tiny, lambda x: unit(np.maximum(x @ WEIGHT.T + BIAS, 0) + x @ RESIDUAL.T)))


def test_a_pylate_checkpoint_is_normalized(model, tiny):
    list_modules(model, "sentence_transformers.models.Transformer", "pylate.models.Dense.Dense")
    save_dense(model / "1_Dense", activation_function="torch.nn.modules.linear.Identity")
    write(model / "config_sentence_transformers.json", {"model_type": "ColBERT"})
    assert_exact(embed(model), right(tiny, lambda x: unit(x @ WEIGHT.T + BIAS)))


@pytest.mark.parametrize("options", [{"layers": [2]}, {"layers": [-1, -2]}, {"static": True}])
def test_other_layers_and_static_vectors_are_the_transformers_own(model, tiny, options):
    assert np.array_equal(embed(model, **options), embed(tiny, **options))


def test_modules_of_the_sentence_change_neither_vectors_nor_hashed_files(model, tiny, tmp_path):
    list_modules(model, TRANSFORMER, POOLING, DENSE, NORMALIZE)
    save_dense(model / "2_Dense", module_input_name="sentence_embedding", module_output_name="sentence_embedding")
    assert np.array_equal(embed(model), embed(tiny))
    stage(f"corpus.path={SAMPLE}", f"model.name={model}", f"output.dir={tmp_path}/words")
    assert open_table(tmp_path / "words").manifest["model"]["files"] == find_model(str(tiny)).digests()


@pytest.mark.parametrize("kind", ["sentence_transformers.models.CNN", "own_code.Dense"])
def test_an_unknown_module_is_refused_by_name_with_advice_that_works(model, tiny, kind):
    list_modules(model, TRANSFORMER, kind, POOLING)
    with pytest.raises(WordtableError, match=rf"{kind}(.|\n)*model.layers"):
        embed(model)
    settings = parse_settings()
    with pytest.raises(WordtableError, match=kind):
        ModelSource(find_model(str(model), weights=False), settings).check_settings(settings)
    assert np.array_equal(embed(model, layers=[2]), embed(tiny))


def test_a_transformer_in_a_subfolder(tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "0_Transformer")
    write(tmp_path / "modules.json", [{"path": "0_Transformer", "type": "sentence_transformers.models.Transformer"}])
    assert np.array_equal(embed(tmp_path), embed(tiny))
    assert_exact(embed(save_router(tmp_path / "router", query=tiny)), right(tiny))


def test_another_programs_list_of_modules_beside_the_model_is_ignored(tiny, tmp_path):
    write(tmp_path / "modules.json", {"Modules": []})
    assert np.array_equal(embed(shutil.copytree(tiny, tmp_path / "model")), embed(tiny))


def test_several_transformers_are_listed_and_one_can_be_named(tiny, tmp_path):
    folder = save_router(tmp_path / "router", document=tiny_model(tmp_path / "other", seed=1), query=tiny)
    with pytest.raises(WordtableError, match="document_0_Transformer, query_0_Transformer"):
        embed(folder)
    assert_exact(embed(folder / "query_0_Transformer"), right(tiny))
    (tmp_path / "text.txt").write_text(TEXT)
    job = [f"corpus.path={tmp_path}/text.txt", "model.precision=fp32", f"output.dir={tmp_path}/out"]
    [[document, query]] = follow_advice(read_rows, *job, f"model.name={folder}").values()
    assert_exact(vectors(document), right(tmp_path / "other"))
    assert_exact(vectors(query), right(tiny))


def test_subfolders_are_fetched_from_the_hub(hub, tiny, tmp_path):
    remote = save_router(tmp_path / "remote", query=tiny)
    write(remote / "onnx/config.json", {})
    cache = tmp_path / "cache/hub/models--team--router/snapshots" / hub.commit("team/router", remote)
    assert find_model("team/router", weights=False).token_modules
    assert not list(cache.rglob("*.safetensors"))
    assert_exact(embed("team/router"), right(tiny))
    assert not (cache / "onnx").exists()
