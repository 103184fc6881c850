"""Four common questions about tokenizers, which the manual answers."""

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from tests.models import MBERT
from tests.tokenizer_tools.workshop import EXAMPLES, REVIEWS, ids, load, pieces, transformers_ids


@pytest.mark.slow
def test_multilingual_bert_splits_a_word_in_capitals_for_its_case(shop):
    said = shop.run("stage=audit", f"tokenizer.path={MBERT}", "audit.ask=[only,ONLY]").splitlines()
    assert said[:2] == ["only  ->  only  (whole)", "ONLY  ->  ON ##L ##Y  (letter case: only is whole)"]
    assert said[2].startswith("    remedy: use that casing")
    assert not any(shop.folder.iterdir())


def test_an_audit_that_finds_a_split_word_says_that_pooling_makes_that_harmless(shop, logged):
    folder = shop.train(vocab_size=72, keep_whole=EXAMPLES / "tokenizer-keep.txt")
    shop.audit(folder, ["awesome"])
    assert "Splitting is normal" not in logged.text
    shop.audit(folder, ["awesome", "straw"])
    assert "Splitting is normal" in logged.text


def test_a_frequent_word_is_split_in_a_full_vocabulary_until_it_is_listed(shop):
    row = shop.audit(shop.train(vocab_size=72), ["awesome"], f"corpus.path={REVIEWS}")["awesome"]
    assert row["pieces"] == ["aw", "##es", "##ome"]
    assert row["reason"] == "the vocabulary was full: training saw it 5 times"
    kept = load(shop.train(vocab_size=72, keep_whole=EXAMPLES / "tokenizer-keep.txt"))
    assert pieces(kept, "awesome, state-of-the-art") == ["awesome", ",", "state-of-the-art"]
    assert kept.get_vocab_size() == 72


def test_reserved_entries_match_whole_words_only(shop):
    reserved = ["token_5", "token_6", "token_100"]
    folder = shop.train("wordlevel", corpus=EXAMPLES / "tokenizer-tokens.txt", reserved=reserved, min_frequency=1)
    words = ["token_1", "token_2_extra", "token_5_extra", "token_6_extra"]
    expected = ["token_1", "[UNK]", "[UNK]", "[UNK]"]
    tokenizer = load(folder)
    assert tokenizer.encode(words, is_pretokenized=True, add_special_tokens=False).tokens == expected
    assert pieces(tokenizer, " ".join(words)) == expected
    loaded = AutoTokenizer.from_pretrained(folder)
    assert loaded(words, is_split_into_words=True, add_special_tokens=False).tokens() == expected
    assert tokenizer.encode(" ".join(reserved), add_special_tokens=False).ids == [5, 6, 7]
    assert sorted(tokenizer.get_vocab().values()) == list(range(12))


def test_a_special_token_that_cuts_words_is_found_and_mended(shop):
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "token_1": 1}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["token_5", "token_6"])
    source = shop.saved(tokenizer)
    row = shop.audit(source, ["token_5_extra"])["token_5_extra"]
    assert (row["pieces"], row["reason"]) == (["token_5", "[UNK]"], "an added token matches inside the word: token_5")
    mended = load(shop.convert(source, reserved=["token_5"]))
    assert pieces(mended, "token_5 token_5_extra") == ["token_5", "[UNK]"]
    assert mended.get_vocab() == tokenizer.get_vocab()


def test_a_trained_vocabulary_converts_back_to_the_same_tokenizer(shop):
    trained = shop.train()
    converted = shop.convert(trained / "vocab.txt")
    assert transformers_ids(AutoTokenizer.from_pretrained(converted)) == ids(load(trained))


@pytest.mark.parametrize("step", [None, pre_tokenizers.Whitespace(), pre_tokenizers.Metaspace()], ids=str)
@pytest.mark.parametrize("add", [Tokenizer.add_tokens, Tokenizer.add_special_tokens])
def test_a_hundred_added_tokens_are_mended_as_the_audit_says(shop, add, step):
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "▁": 1, "salt marsh": 2}, "[UNK]"))
    tokenizer.pre_tokenizer = step
    tokens = [f"token_{number}" for number in range(1, 101)]
    add(tokenizer, tokens)
    source = shop.saved(tokenizer)
    for word in ("token_5_extra", "token_100_extra", "token_7token_81"):
        row = shop.audit(source, [word])[word]
        assert "tokenizer.reserved" in row["remedy"]
        folder = shop.convert(source, reserved=row["reason"].partition(": ")[2].split(", "))
        mended = load(folder)
        assert mended.get_vocab() == tokenizer.get_vocab()
        assert pieces(mended, word) == ["[UNK]"]
        assert [piece for piece in pieces(mended, " ".join(tokens)) if piece != "▁"] == tokens
        assert step or pieces(mended, "salt marsh") == ["salt marsh"]
        found = AutoTokenizer.from_pretrained(folder)(["token_100", word], is_split_into_words=True).input_ids
        assert [number for number in found if number != 1] == [tokenizer.token_to_id("token_100"), 0]
