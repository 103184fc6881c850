"""What a checkpoint gets where model.bos, model.prefix, the letter case and model.trust_remote_code are unset."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tests.advice import follow_advice
from tests.models import small_tokenizer
from tests.plain import vectors
from tests.running import read_rows, refusal, stage
from wordtable import WordEmbedder, WordtableError, open_table

TEXT = "The heron waited by the old weir"
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def byte_tokenizer(**roles):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<a>", "<b>", "<c>"], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([TEXT] * 3, trainer)  # each of its words is one piece
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


def save_causal(folder, tokenizer, **config):
    torch.manual_seed(0)
    config = {"bos_token_id": None, "eos_token_id": None, "initializer_range": 0.2} | config
    model = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=len(tokenizer), **SHAPE, **config))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()


def states(model, ids):
    with torch.no_grad():
        return model(input_ids=torch.tensor([ids])).last_hidden_state[0].numpy()


def embed(model, text=TEXT, **options):
    return WordEmbedder(model, precision="fp32", **options).embed([text])


def follow(model, *keys):
    """Follow the advice of a refused run on TEXT, and return the rows that each suggestion gives."""
    (model / "text.txt").write_text(TEXT)
    job = [f"model.name={model}", "model.precision=fp32", f"corpus.path={model}/text.txt", f"output.dir={model}/table"]
    return follow_advice(read_rows, *job, *keys)


def assert_close(rows, right):
    np.testing.assert_allclose(vectors(rows), right, atol=1e-4)


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


@pytest.mark.parametrize(
    ("roles", "config", "first"),
    [
        ({"bos_token": "<a>", "eos_token": "<c>"}, {"bos_token_id": 1}, 0),
        ({"eos_token": "<c>"}, {"bos_token_id": 1}, 1),
        ({"eos_token": "<c>"}, {}, 2),
        ({"eos_token": "<c>"}, {"bos_token_id": 40}, 2),
        ({}, {"eos_token_id": [1, 2]}, 1),
    ],
    ids=["the tokenizer's", "the config's", "the end of a text", "an ordinary piece in the config", "the config's end"],
)
def test_a_causal_model_gets_a_bos(roles, config, first, tmp_path):
    tokenizer = byte_tokenizer(**roles)
    causal = save_causal(tmp_path, tokenizer, **config)
    ids = tokenizer(TEXT).input_ids
    assert_close(embed(tmp_path), states(causal, [first, *ids])[1:])
    assert_close(embed(causal, tokenizer=tokenizer), states(causal, [first, *ids])[1:])
    assert_close(embed(tmp_path, bos=False), states(causal, ids))


def test_a_causal_model_without_any_such_token_is_refused_with_advice_that_works(tmp_path):
    causal = save_causal(tmp_path, tokenizer := byte_tokenizer())
    with pytest.raises(WordtableError, match=r"set model\.bos=false.*model\.prefix"):
        embed(tmp_path)
    assert len(embed(tmp_path, bos=False, prefix="Text: ")) == 7
    [(keys, rows)] = follow(tmp_path).items()
    assert (keys, rows["word"].to_pylist()) == ("model.bos model.prefix", TEXT.split())
    assert_close(rows[1:], states(causal, tokenizer(f"Text: {TEXT}").input_ids)[-6:])


def test_a_tokenizer_that_opens_its_texts_with_another_token_gets_no_second(tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.bos_token = "[MASK]"
    causal = save_causal(tmp_path, tokenizer)
    assert_close(embed(tmp_path, "the old"), states(causal, tokenizer("the old").input_ids)[1:-1])


@pytest.mark.parametrize(
    ("kind", "config", "causal"),
    [
        *((kind, {}, True) for kind in ("gpt2", "llama", "qwen3", "mamba", "gemma3", "opt")),
        *((kind, {}, False) for kind in ("bert", "roberta", "modernbert", "t5", "bart", "xlnet", "xlm", "whisper")),
        ("bert", {"is_decoder": True}, True),
        ("llama", {"is_causal": False}, False),
        ("gemma3_text", {"use_bidirectional_attention": True}, False),
    ],
)
def test_the_config_shows_which_models_are_causal(kind, config, causal):
    from wordtable.checkpoint.config import is_causal

    assert is_causal(transformers.AutoConfig.for_model(kind, **config)) is causal


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_words_read_alone_by_a_real_causal_model_differ(name, tmp_path):
    (tmp_path / "words.txt").write_text("river\nbanana\n")
    keys = ["stage=vocab", "model.static=false", f"model.name={name}", f"vocab.words={tmp_path}/words.txt"]
    stage(*keys, "model.layers=[6]", "model.precision=fp32", f"output.dir={tmp_path}/out")
    river, banana = open_table(tmp_path / "out").vectors()
    assert river @ banana / np.linalg.norm(river) / np.linalg.norm(banana) < 0.9


def test_a_prefix_that_spells_a_special_token_is_refused_with_advice_that_works(tmp_path):
    tokenizer = byte_tokenizer(eos_token="<c>")
    causal = save_causal(tmp_path, tokenizer)
    with pytest.raises(WordtableError, match=r"model\.special_tokens=true"):
        embed(tmp_path, prefix="<c>")
    assert_close(
        embed(tmp_path, prefix="<c>", special_tokens=True), states(causal, [2, *tokenizer(TEXT).input_ids])[1:]
    )
    [(keys, rows)] = follow(tmp_path, "model.prefix=<c>").items()
    assert keys == "model.special_tokens"
    assert_close(rows, states(causal, [2, *tokenizer(TEXT).input_ids])[1:])


def test_the_default_prompt_is_read_unless_the_prefix_is_stated(model, tiny):
    edit(model / "config_sentence_transformers.json", prompts={"query": "the sea: "}, default_prompt_name="query")
    ids = small_tokenizer()("the sea: old man").input_ids
    assert_close(embed(model, "old man"), states(transformers.AutoModel.from_pretrained(model), ids)[-3:-1])
    assert embed(model, prefix="") == embed(tiny)
    assert embed(model, static=True) == embed(tiny, static=True)
    edit(model / "config_sentence_transformers.json", default_prompt_name=None)
    assert embed(model) == embed(tiny)


@pytest.mark.parametrize(
    ("entries", "cased"),
    [
        (["[CLS]", "[UNK]", "<S>", "<0x0A>", "the", "##s"], False),
        (["the", "of", "Paris"], False),
        (["COVID", "DNA", *(f"word{number}" for number in range(500))], False),
        (["東", "京", "1"], False),
        (["the", "The", "##S"], True),
        (["москва", "Москва", "Ελλάδα", *map(chr, range(0x4E00, 0x5E00))], True),
    ],
)
def test_a_vocabulary_is_cased_by_its_own_capitals(entries, cased):
    from wordtable.checkpoint.defaults import has_capitals

    assert has_capitals(iter(entries)) is cased


@pytest.mark.parametrize(
    ("name", "pieces"),
    [("google-bert/bert-base-cased", ["Oxford", "NATO"]), ("google-bert/bert-base-uncased", ["oxford", "nato"])],
)
def test_a_real_vocabulary_alone_keeps_its_case(name, pieces, tmp_path):
    vocabulary = transformers.AutoTokenizer.from_pretrained(name).get_vocab()
    transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **SHAPE)).save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), encoding="utf-8")
    (tmp_path / "list").write_text("Oxford\nNATO\n")
    stage("stage=vocab", f"model.name={tmp_path}", f"vocab.words={tmp_path}/list", f"output.dir={tmp_path}/out")
    assert open_table(tmp_path / "out").rows()["pieces"].to_pylist() == [[piece] for piece in pieces]


def test_a_stated_case_beats_the_vocabularys(model):
    vocabulary = small_tokenizer().get_vocab()
    entries = [
        entry.title() if len(entry) == 3 and entry.isalpha() else entry
        for entry in sorted(vocabulary, key=vocabulary.get)
    ]
    (model / "vocab.txt").write_text("\n".join(entries), encoding="utf-8")
    (model / "tokenizer.json").unlink()
    (model / "tokenizer_config.json").unlink()
    assert embed(model, "Old")["n_pieces"].to_pylist() == [1]
    assert embed(model, "Old", tokenizer_options={"do_lower_case": True})["n_pieces"].to_pylist() != [1]
    edit(model / "tokenizer_config.json", do_lower_case=True)
    assert embed(model, "Old")["n_pieces"].to_pylist() != [1]


def test_a_tokenizer_option_is_obeyed_or_refused_and_never_shown(tiny, tmp_path, logged):
    harmless = {"token": "made-up-value", "do_lower_case": True, "model_max_length": 512}
    assert embed(tiny, tokenizer_options=harmless) == embed(tiny)
    with pytest.raises(WordtableError, match="no option do_lowercase") as error:
        embed(tiny, tokenizer_options=harmless | {"do_lowercase": False})
    assert "made-up-value" not in logged.text + str(error.value)
    save_causal(tmp_path, byte_tokenizer(bos_token="<a>"))
    with pytest.raises(WordtableError, match="ignores do_lower_case"):
        embed(tmp_path, tokenizer_options={"do_lower_case": True})


@pytest.mark.parametrize(
    ("file", "auto_map"),
    [
        ("config.json", {"AutoModel": "own.BertModel"}),
        ("config.json", {"AutoModel": "own.TwoWayModel"}),
        ("config.json", {"AutoConfig": "own.OwnConfig"}),
        ("tokenizer_config.json", {"AutoTokenizer": [None, "own.OwnTokenizer"]}),
        ("tokenizer_config.json", ["own.OwnTokenizer", None]),
    ],
)
def test_own_code_is_refused_until_the_trust_is_stated(file, auto_map, model, tiny, tmp_path):
    edit(model / file, auto_map=auto_map)
    (model / "own.py").write_text("raise AssertionError('this must not run')\n")
    with pytest.raises(WordtableError, match=r"trust_remote_code=true\.\n.* model\.trust_remote_code=false"):
        embed(model)
    assert "model.trust_remote_code" in refusal("stage=vocab", f"model.name={model}", f"output.dir={tmp_path}/out")
    assert embed(model, trust_remote_code=False) == embed(tiny)


@pytest.mark.parametrize("kind", ["bert", "own"])
def test_transformers_classes_are_suggested_only_for_a_type_that_it_knows(kind, model, tiny):
    (model / "own.py").write_text(
        "from transformers import BertConfig, BertModel\n"
        f"class Config(BertConfig):\n    model_type = {kind!r}\n"
        "class Model(BertModel):\n    config_class = Config\n"
    )
    edit(model / "config.json", model_type=kind, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    if kind == "own":
        [(keys, rows)] = follow(model, "model.trust_remote_code=false").items()
        assert keys == "model.trust_remote_code"
        assert_close(rows, vectors(embed(tiny)))
    [(keys, found)] = follow(model).items()
    assert (keys, isinstance(found, list)) == ("model.trust_remote_code", kind == "bert")
    for rows in found if kind == "bert" else [found]:
        assert_close(rows, vectors(embed(tiny)))


def test_own_code_for_images_alone_needs_no_key(model, tiny):
    edit(model / "tokenizer_config.json", auto_map={"AutoProcessor": "own.Processor"})
    assert embed(model) == embed(tiny)


def test_bpe_dropout_is_off(tmp_path):
    tokenizer = byte_tokenizer(bos_token="<a>")
    causal = save_causal(tmp_path, tokenizer)
    right = embed(tmp_path, bos=True)
    saved = json.loads((tmp_path / "tokenizer.json").read_text())
    edit(tmp_path / "tokenizer.json", model=saved["model"] | {"dropout": 0.9})
    assert embed(tmp_path, bos=True) == right
    tokenizer.backend_tokenizer.model.dropout = 0.9
    assert embed(causal, tokenizer=tokenizer, bos=True)["n_pieces"] == right["n_pieces"]
    assert tokenizer.backend_tokenizer.model.dropout == pytest.approx(0.9)


def test_unigram_sampling_is_off():
    from wordtable.checkpoint.tokenizer import stop_sampling

    backend = Tokenizer(models.Unigram([("<unk>", 0.0), ("a", -1.0), ("aa", -1.5)], 0))
    backend.model.alpha = 0.1
    assert len({tuple(backend.encode("a" * 12).ids) for _ in range(20)}) > 1
    stop_sampling(backend)
    assert {tuple(backend.encode("a" * 12).ids) for _ in range(20)} == {(2,) * 6}
