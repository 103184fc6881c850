"""Steps that both sides of the probe share, checked against what a user of transformers would run."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing

from tests.advice import follow_advice
from tests.models import small_tokenizer, tiny_model
from tests.plain import assert_exact, vectors
from tests.running import parse_settings
from wordtable import WordEmbedder, WordtableError
from wordtable.checkpoint.files import find_model
from wordtable.engine import Engine
from wordtable.model.source import ModelSource

LINE = "the heron waited by the old weir"


@pytest.fixture(scope="module")
def funnel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("funnel")
    words = ["<pad>", "<unk>", "<cls>", "<sep>", "<mask>", "<s>", "</s>", *dict.fromkeys(LINE.split())]
    transformers.FunnelTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(folder)
    shape = {"block_sizes": [1, 1, 1], "d_model": 32, "n_head": 4, "d_head": 8, "d_inner": 64}
    torch.manual_seed(0)
    transformers.FunnelModel(transformers.FunnelConfig(vocab_size=len(words), **shape)).save_pretrained(folder)
    return folder


def run_funnel(folder, text, **padding):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt", **padding)
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state
    return states[0, 1 : 1 + len(text.split())].numpy()


def test_a_model_gets_the_token_types_of_its_tokenizer(tmp_path):
    model = transformers.AutoModel.from_pretrained(tiny_model(tmp_path, initializer_range=0.2))
    backend = small_tokenizer().backend_tokenizer
    backend.post_processor = TemplateProcessing(single="$A:0 [CLS]:1", special_tokens=[("[CLS]", 2)])
    names = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names)
    right = model(**tokenizer("old man", return_tensors="pt")).last_hidden_state[0, :2].detach().numpy()
    assert_exact(vectors(WordEmbedder(model, tokenizer=tokenizer, precision="fp32").embed(["old man"])), right)


def test_a_text_too_short_for_the_model_gets_the_least_padding(funnel):
    with pytest.raises(RuntimeError):
        run_funnel(funnel, "old", padding="max_length", max_length=4)
    rows = WordEmbedder(funnel, precision="fp32").embed([LINE, "old"])
    assert_exact(vectors(rows)[:-1], run_funnel(funnel, LINE))
    assert_exact(vectors(rows)[-1:], run_funnel(funnel, "old", padding="max_length", max_length=5))


def test_a_window_on_which_the_model_fails_is_named(tiny):
    def fail_on_one_length(_, arguments):
        if arguments[0].shape[1] == 32:
            raise IndexError("index out of range")

    model = transformers.AutoModel.from_pretrained(tiny)
    model.embeddings.word_embeddings.register_forward_pre_hook(fail_on_one_length)
    embedder = WordEmbedder(model, tokenizer=small_tokenizer(), backend="reference", precision="fp32", batch_tokens=1)
    with pytest.raises(WordtableError, match=r"fails on the window around .*sea.*index out of range"):
        embedder.embed(["old " * 40, "sea " * 30])


def test_the_decoder_of_an_encoder_decoder_gives_no_surprisal(tmp_path):
    shape = {"decoder_layers": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
    folder = tiny_model(tmp_path, "bart", **shape)
    with pytest.raises(WordtableError, match="needs a causal model"):
        WordEmbedder(folder, surprisal=True)


@pytest.mark.parametrize("stored", ["mixed", "misnamed"])
def test_the_exact_side_of_the_trial_has_unrounded_weights(stored, tmp_path):
    folder = tiny_model(tmp_path)
    weights = load_file(folder / "model.safetensors")
    if stored == "mixed":
        weights = {name: one if "word_" in name else one.bfloat16() for name, one in weights.items()}
        save_file(weights, folder / "model.safetensors")
    else:
        (folder / "model.safetensors").rename(folder / "unused")
        torch.save(weights, folder / "pytorch_model.bin")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))
    loaded = ModelSource(find_model(str(folder)), parse_settings()).load(None).text
    assert torch.equal(loaded.get_input_embeddings().weight.float(), weights["embeddings.word_embeddings.weight"])


def test_a_model_that_only_the_probe_finds_causal_needs_model_bos(tmp_path, logged):
    folder = tiny_model(tmp_path, "gpt2")
    backend = small_tokenizer().backend_tokenizer
    backend.post_processor = None
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="[CLS]").save_pretrained(folder)

    def load(*keys):
        settings = parse_settings(*keys, "model.precision=fp32")
        return Engine(ModelSource(find_model(str(folder)), settings), settings, torch.device("cpu"))

    with pytest.raises(WordtableError, match=r"model\.bos=true.*\n.*model\.bos=false"):
        load()
    assert np.size(load("model.bos=true").source.splitter.head) == 1
    assert np.size(load("model.bos=false").source.splitter.head) == 0
    heads = follow_advice(lambda *keys: list(load(*keys).source.splitter.head))
    assert heads == {"model.bos": [[backend.token_to_id("[CLS]")], []]}
    assert "model.bos" not in logged.text
