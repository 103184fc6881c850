"""Checkpoints as people bring them: each gives its own vectors, or says why not."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from tests.models import GPT2, small_tokenizer, tiny_model
from tests.plain import Plain, assert_exact, vectors
from tests.texts import LINES, ROOT
from wordtable import WordEmbedder, WordtableError
from wordtable.checkpoint import adapter
from wordtable.checkpoint.files import find_model

TEXTS = ["the bank", " ".join(LINES[:2])]


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def embed(model, texts=TEXTS, **options):
    return WordEmbedder(model, precision="fp32", **options).embed(texts)


def assert_like(rows, loaded, tokenizer_folder, texts=TEXTS):
    plain = Plain(tokenizer_folder)
    plain.model = loaded.eval()
    assert_exact(vectors(rows), plain.vectors(texts, rows))


def test_a_models_own_code_runs_and_is_in_the_fingerprint(model, tiny):
    (model / "own.py").write_text(
        "from transformers import BertModel\n"
        "class Own(BertModel):\n"
        "    def __init__(self, config):\n"
        "        super().__init__(config)\n"
        "        self.embeddings.register_forward_hook(lambda _, __, states: -states)\n"
    )
    edit(model / "config.json", auto_map={"AutoModel": "own.Own"})
    with pytest.raises(WordtableError, match="trust_remote_code"):
        embed(model)
    assert_like(
        embed(model, trust_remote_code=True),
        transformers.AutoModel.from_pretrained(model, trust_remote_code=True),
        tiny,
    )
    assert "own.py" in find_model(str(model), trust_remote_code=True).digests()


@pytest.fixture
def cased(model):
    vocabulary = small_tokenizer().get_vocab()
    vocabulary["Oxford"] = vocabulary.pop("old")
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(model)
    (model / "tokenizer_config.json").unlink()
    (model / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), encoding="utf-8")
    return model


def test_tokenizer_json_wins_over_a_class_default(cased):
    assert embed(cased, ["Oxford"])["n_pieces"].to_pylist() == [1]


def test_lower_case_is_applied_as_sentence_transformers_would(cased):
    edit(cased / "sentence_bert_config.json", do_lower_case=True)
    assert embed(cased, ["Oxford"])["n_pieces"].to_pylist() == [6]
    assert "sentence_bert_config.json" in find_model(str(cased)).digests()


def with_tokens(folder, tokens, special):
    tokenizer = small_tokenizer()
    tokenizer.add_tokens(tokens, special_tokens=special)
    tokenizer.save_pretrained(folder)
    loaded = transformers.AutoModel.from_pretrained(folder)
    loaded.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    loaded.save_pretrained(folder)
    return folder


def test_an_added_token_leaves_its_neighbours_their_pieces(model):
    rows = embed(with_tokens(model, [AddedToken("towpath")], False), ["towpath, a"])
    assert (rows["n_pieces"].to_pylist(), set(rows["status"].to_pylist())) == ([1, 1, 1], {"ok"})


def test_special_tokens_in_the_text_and_the_prefix(model):
    with_tokens(model, ["[E1]"], True)
    assert embed(model, [["[E1]", "[MASK]"]])["n_pieces"].to_pylist() == [4, 6]
    rows = embed(model, [["[E1]", "[MASK]", "bank"]], special_tokens=True)
    assert rows["n_pieces"].to_pylist() == [1, 1, 1]
    assert_exact(vectors(embed(model, ["bank"], special_tokens=True, prefix="[E1] [MASK] ")), vectors(rows)[2:])


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("fnet", {}),
        ("convbert", {"embedding_size": 32}),
        ("big_bird", {"block_size": 4, "num_random_blocks": 1, "pad_token_id": 0}),
    ],
)
@pytest.mark.slow
def test_vectors_do_not_depend_on_neighbours_or_on_what_was_read_before(kind, config, tmp_path):
    model = tiny_model(tmp_path, kind, **config)
    rows = embed(model)
    right = [Plain(model).vectors([text], embed(model, [text])) for text in TEXTS]
    assert_exact(vectors(rows), np.concatenate(right))


@pytest.mark.parametrize("beside", [True, False])
@pytest.mark.slow
def test_an_adapter_is_applied_or_refused(beside, model, tiny, tmp_path, monkeypatch):
    import peft

    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules=["query", "value"], init_lora_weights=False)
    adapted = peft.get_peft_model(transformers.AutoModel.from_pretrained(tiny), config)
    adapted.save_pretrained(folder := model if beside else tmp_path / "alone")
    assert_like(embed(folder), adapted, tiny)
    assert not np.allclose(vectors(embed(folder)), vectors(embed(tiny)), atol=1e-3)
    assert "adapter_model.safetensors" in find_model(str(folder)).digests()
    monkeypatch.setattr(adapter, "find_spec", lambda name: None)
    with pytest.raises(WordtableError, match=r"\.\[peft\]"):
        embed(folder)


def test_encoder_weights_that_would_go_unused_are_refused(model):
    weights = load_file(model / "model.safetensors")
    weights["encoder.layer.0.attention.self.distance_embedding.weight"] = torch.zeros(5, 16)
    save_file(weights, model / "model.safetensors")
    with pytest.raises(WordtableError, match="distance_embedding"):
        embed(model)


def test_weights_under_any_names_are_in_the_fingerprint(model, tiny):
    names = dict.fromkeys(
        load_file((model / "model.safetensors").rename(model / "part.safetensors")), "part.safetensors"
    )
    edit(model / "model.safetensors.index.json", weight_map=names, metadata={})
    assert "part.safetensors" in find_model(str(model)).digests()
    assert embed(model) == embed(tiny)


def test_a_tokenizer_without_an_unknown_token(model):
    tokenizer = Tokenizer(models.WordLevel({"ab": 0, "cd": 1, "ef": 2}, unk_token="none"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(model)
    assert len(embed(model, ["ab cd"])) == 2
    with pytest.raises(WordtableError, match="unknown token"):
        embed(model, ["ab z"])


def test_the_text_side_of_a_two_tower_model(tmp_path, tiny):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    size = {"vocab_size": len(small_tokenizer())}
    clip = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=shape | size | {"max_position_embeddings": 200}, vision_config=shape)
    )
    dpr = transformers.DPRContextEncoder(transformers.DPRConfig(**shape, **size))
    for whole, text in ((clip, clip.text_model), (dpr, dpr.ctx_encoder.bert_model)):
        whole.save_pretrained(folder := tmp_path / type(whole).__name__)
        small_tokenizer().save_pretrained(folder)
        assert_like(embed(folder), text, tiny)


def test_all_layers(tiny):
    assert embed(tiny, layers="all", combine="concat") == embed(tiny, layers=[0, 1, 2], combine="concat")


@pytest.mark.slow
def test_bos_takes_the_outsized_state_off_the_first_word():
    def first_over_usual(**options):
        lengths = np.linalg.norm(
            vectors(embed(GPT2, ["She said that the river was cold"], layers=[3], **options)), axis=1
        )
        return lengths[0] / np.median(lengths)

    assert first_over_usual(bos=True) < 2
    assert first_over_usual(prefix="<|endoftext|>", special_tokens=True) < 2
    assert first_over_usual(bos=False) > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "chosen", [["--sample=25"], ["gemma3", "qwen3_5", "mistral3", "clip", "dpr"]], ids=["sample", "multimodal"]
)
def test_the_zoo(chosen):
    done = subprocess.run([sys.executable, ROOT / "scripts/sweep_zoo.py", *chosen], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" matches  ") >= (5 if len(chosen) > 1 else 15)
