"""A bare vocabulary's own entries decide its letter case, and a stated key is obeyed or refused."""

import json
import string
from itertools import product

import pytest
from transformers import AutoTokenizer, BertConfig, BertModel

from tests.tokenizer_tools.workshop import SPECIALS, ids, load, pieces, rows
from wordtable import WordtableError

UNCASED = ["the", "president", "of", "france"]
CASED = [*UNCASED, "The", "President", "France"]
TEXT = "The President of France"


def checkpoint(shop, entries, config):
    """Save a model whose tokenizer is a vocab.txt, with this tokenizer_config.json if any."""
    folder = shop.fresh()
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(SPECIALS + entries), **shape)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(SPECIALS + entries))
    if config:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("config", [None, {"tokenizer_class": "BertTokenizer"}])
@pytest.mark.parametrize(
    ("entries", "keys", "right"),
    [
        (UNCASED, {}, TEXT.lower()),
        (CASED, {}, TEXT),
        (CASED, {"lowercase": True}, TEXT.lower()),
        (UNCASED, {"lowercase": False}, "[UNK] [UNK] of [UNK]"),
    ],
)
def test_every_stage_reads_a_bare_vocabulary_alike(shop, entries, keys, right, config):
    model = checkpoint(shop, entries, config)
    made = [
        shop.convert(model, **keys),
        shop.convert(model / "vocab.txt", **keys),
        shop.make("adapt_model", f"model.name={model}", keep_whole=["paris"], **keys),
    ]
    for folder in made:
        assert AutoTokenizer.from_pretrained(folder).tokenize(TEXT) == right.split()
    found = rows(shop.make("audit", f"model.name={model}", "audit.ask=[France]", **keys))
    assert found["France"]["pieces"] == right.split()[-1:]


def test_a_config_beside_the_vocabulary_comes_before_its_capitals_and_after_the_key(shop):
    model = checkpoint(shop, CASED, {"do_lower_case": True})
    for source in (model, model / "vocab.txt"):
        assert pieces(load(shop.convert(source)), "France") == ["france"]
        assert pieces(load(shop.convert(source, lowercase=False)), "France") == ["France"]


@pytest.mark.parametrize("word", ["über", "हिंदी", "한국어"])
def test_an_uncased_vocabulary_keeps_the_accents_that_it_has(shop, word):
    assert pieces(load(shop.convert(shop.lines([*SPECIALS, *UNCASED, word]))), f"The {word}") == ["the", word]


@pytest.mark.parametrize("lowercase", [False, True])
def test_the_merged_entries_of_byte_level_bpe_decide(shop, lowercase):
    words = ["".join(letters) for letters in product(string.ascii_lowercase[:12], repeat=3)]
    trained = shop.train("bpe", corpus=[" ".join([*words, *map(str.title, words[:200])])] * 2, lowercase=lowercase)
    assert pieces(load(shop.convert(trained / "vocab.json")), " Abc") == ["Ġabc" if lowercase else "ĠAbc"]


@pytest.mark.parametrize(
    "keys",
    [
        {"lowercase": True},
        {"strip_accents": True},
        {"add_prefix_space": True},
        {"kind": "wordlevel"},
        {"lowercase": True, "kind": "unigram"},
    ],
)
def test_a_key_that_the_files_contradict_is_refused(shop, keys):
    trained = shop.train("bpe")
    for source in (trained, trained / "tokenizer.json"):
        with pytest.raises(WordtableError, match="cannot be applied"):
            shop.convert(source, **keys)
        given = [f"tokenizer.path={source}", *(f"tokenizer.{key}={value}" for key, value in keys.items())]
        assert list(shop.follow("audit", "audit.ask=[the]", *given)) == [" ".join(f"tokenizer.{key}" for key in keys)]
        [folder] = shop.follow("convert_tokenizer", *given).values()
        assert ids(load(folder)) == ids(load(trained))


def test_options_for_transformers_are_refused_where_it_loads_nothing(shop):
    with pytest.raises(WordtableError, match=r"has do_lower_case .*\n.*tokenizer\.lowercase"):
        shop.convert(shop.lines(SPECIALS + CASED), "model.tokenizer_options={do_lower_case: true}")
