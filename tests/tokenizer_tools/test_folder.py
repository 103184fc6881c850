"""A saved folder gives the same ids through every loader."""

import json
import runpy

import pyarrow.parquet as pq
import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, BertConfig, BertModel, BertTokenizer

from tests.tokenizer_tools.workshop import EXAMPLES, KINDS, TEXTS, contents, ids, load, transformers_ids

EVERY = {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}
OLDER = {"wordpiece": {"vocab.txt"}, "bpe": {"vocab.json", "merges.txt"}, "unigram": set(), "wordlevel": {"vocab.json"}}
SHAPE = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


def check_loaders(folder, kind, texts):
    expected = ids(load(folder), texts)
    assert transformers_ids(AutoTokenizer.from_pretrained(folder), texts) == expected
    BertConfig().save_pretrained(folder)
    assert transformers_ids(AutoTokenizer.from_pretrained(folder), texts) == expected
    if kind == "wordpiece":
        assert transformers_ids(BertTokenizer.from_pretrained(folder), texts) == expected


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_files_and_loaders(shop, kind, lowercase):
    folder = shop.train(kind, lowercase=lowercase, keep_whole=["wordtable"])
    assert {name for name in contents(folder) if not name.startswith(".")} == EVERY | OLDER[kind]
    check_loaders(folder, kind, TEXTS)


@pytest.mark.parametrize("kind", KINDS)
def test_loaders_on_wikitext(shop, data, kind):
    corpus = data / "wikitext-2/valid.txt"
    lines = [line for line in corpus.read_text("utf-8").split("\n") if line.strip()]
    check_loaders(shop.train(kind, corpus=corpus), kind, lines[::40] + TEXTS)


@pytest.mark.parametrize("kind", KINDS)
def test_pairs_and_decoding(shop, kind):
    tokenizer = AutoTokenizer.from_pretrained(shop.train(kind, vocab_size={"bpe": 280, "wordlevel": 99}.get(kind, 70)))
    first, second = "the houses are awesome" + " drawings" * (kind != "wordlevel"), "some lawn"
    a, b = tokenizer.tokenize(first), tokenizer.tokenize(second)
    assert kind == "wordlevel" or len(a) > 5
    pair = tokenizer(first, second)
    assert pair.tokens() == ["[CLS]", *a, "[SEP]", *b, "[SEP]"]
    assert pair.token_type_ids == [0] * (len(a) + 2) + [1] * (len(b) + 1)
    assert tokenizer.decode(tokenizer(first).input_ids, skip_special_tokens=True) == first


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_feeds_a_bert_model_and_extract(shop, kind):
    folder = shop.train(kind)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = BertModel(BertConfig(vocab_size=len(tokenizer), **SHAPE)).eval()
    model.save_pretrained(folder)
    text = "the lawn"
    with torch.no_grad():
        states = model(**tokenizer([text, TEXTS[0]], padding=True, return_tensors="pt")).last_hidden_state
    table = shop.make("extract", f"model.name={folder}", f"corpus.path={shop.lines([text])}", "model.precision=fp32")
    rows = pq.read_table(table / "data").to_pydict()
    assert (rows["word"], rows["n_pieces"][1]) == (["the", "lawn"], 1)
    last = len(tokenizer.tokenize(text))
    torch.testing.assert_close(torch.tensor(rows["embedding"][1]), states[0, last], atol=1e-4, rtol=0)


def test_the_older_files_give_the_same_ids_unless_a_listed_word_holds_punctuation(shop):
    folder = shop.train("bpe")
    older = ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    assert older.encode(TEXTS[10]).ids == load(folder).encode(TEXTS[10], add_special_tokens=False).ids

    folder = shop.train(keep_whole=["state-of-the-art"])
    assert "vocab.txt alone, or a class such as BertTokenizer that rebuilds the tokenizer, may give other" in shop.said
    assert transformers_ids(BertTokenizer.from_pretrained(folder)) != ids(load(folder))


def test_saving_says_that_unigram_has_no_older_file(shop):
    shop.train("unigram")
    assert "No older file can express a Unigram tokenizer" in shop.said


def test_the_config_is_one_that_transformers_4_reads(shop):
    config = json.loads((shop.train(max_length=77) / "tokenizer_config.json").read_text())
    assert (config["tokenizer_class"], config["model_max_length"]) == ("PreTrainedTokenizerFast", 77)
    assert "extra_special_tokens" not in config


def test_the_check_for_transformers_4_notices_a_difference(shop):
    script = runpy.run_path(str(EXAMPLES.parent / "scripts/check_transformers4.py"))
    folder, inputs = shop.train(), [["The lawn"], ["Some", "houses"]]
    job = {"inputs": inputs, "expected": {str(folder): script["expected"](folder, inputs)}}
    assert script["compare"](job) == 0
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    assert script["compare"](job) == 1
