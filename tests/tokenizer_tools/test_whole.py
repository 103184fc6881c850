"""tokenizer.keep_whole and tokenizer.reserved."""

import random
import re

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from tests.models import GPT2, MINILM
from tests.tokenizer_tools.workshop import (
    KINDS,
    REVIEWS,
    SPECIALS,
    SUBWORD,
    ids,
    load,
    pieces,
    pieces_of,
    transformers_ids,
)
from wordtable.errors import WordtableError

WORDS = ["awesome", "state-of-the-art", "COVID-19", "Zürich", "C++", "U.S.", "東京", "New York", "don't", "x" * 120]
SURROUNDINGS = [("", ""), ("the ", ""), ("the ", " lawn"), ("", ","), ("the ", "."), ("the (", ")"), ("the\n", "?!")]


def not_whole(tokenizer, words):
    found = {(left, w, right): pieces_of(tokenizer, left, w, right) for w in words for left, right in SURROUNDINGS}
    return {place: got for place, got in found.items() if len(got) != 1 or got == ["[UNK]"]}


def added(tokenizer):
    return [token.content for _, token in sorted(tokenizer.get_added_tokens_decoder().items())]


def random_words(rng, count):
    def part():
        return "".join(rng.choices("aaeesstthowmlABÉéßж19", k=rng.randint(1, 6)))

    return list(dict.fromkeys(rng.choice("--_.'").join(part() for _ in range(rng.randint(1, 3))) for _ in range(count)))


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_listed_words_are_one_piece_everywhere(shop, kind, lowercase):
    folder = shop.train(kind, keep_whole=WORDS, lowercase=lowercase)
    tokenizer = load(folder)
    assert not_whole(tokenizer, WORDS) == {}
    assert added(tokenizer) == SPECIALS
    texts = [left + word + right for word in WORDS for left, right in SURROUNDINGS]
    assert transformers_ids(AutoTokenizer.from_pretrained(folder), texts) == ids(tokenizer, texts)


@pytest.mark.parametrize("seed", [0, 1, 13])  # 13 gives Unigram a round that falls short of the size
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_random_lists(shop, kind, seed):
    rng = random.Random(seed)
    words = random_words(rng, 80)
    reserved, kept = words[:8], words[8:30]
    corpus = [" ".join(rng.choices(words[4:], k=12)) for _ in range(30)]
    size = {"bpe": 261, "wordlevel": -20}.get(kind, 60) + rng.randint(60, 90)
    tokenizer = load(shop.train(kind, corpus=corpus, keep_whole=kept, reserved=reserved, vocab_size=size))
    assert not_whole(tokenizer, reserved + kept) == {}
    for left, right in SURROUNDINGS:
        assert [tokenizer.token_to_id(pieces_of(tokenizer, left, w, right)[0]) for w in reserved] == list(range(5, 13))
    assert sorted(tokenizer.get_vocab().values()) == list(range(size))
    if kind in ("bpe", "unigram"):
        assert [tokenizer.decode(tokenizer.encode(line).ids) for line in corpus] == corpus


@pytest.mark.parametrize("kind", KINDS)
def test_reserved_ids_do_not_depend_on_the_corpus(shop, kind):
    reserved = ["token_5", "<user>", "awesome"]
    for corpus in (REVIEWS, ["token_5 <user> token_5 <user>"]):
        tokenizer = load(shop.train(kind, corpus=corpus, reserved=reserved))
        assert [tokenizer.token_to_id(entry) for entry in reserved] == [5, 6, 7]
        assert "Reserved ids: token_5 = 5, <user> = 6, awesome = 7." in shop.said
        assert added(tokenizer) == SPECIALS


@pytest.mark.parametrize("kind", KINDS)
def test_a_reserved_entry_is_not_pulled_out_of_a_word(shop, kind):
    words = ["token_5_extra", "token_5-extra", "token_55", "mytoken_5", "my-token_5"]
    corpus = [" ".join(words)] if kind in SUBWORD else REVIEWS
    plain, reserving = (load(shop.train(kind, corpus=corpus, reserved=listed)) for listed in ([], ["token_5"]))
    for word in words:
        assert pieces(reserving, word) == pieces(plain, word)
        assert kind in SUBWORD or pieces(reserving, word) == ["[UNK]"]


def test_the_other_words_that_changed_are_counted(shop):
    vocabulary = shop.lines(["[UNK]", "a", "b", "c", "##b", "##c", "##bd"])
    corpus = shop.lines(["ab abc abd cb b"])
    tokenizer = load(shop.convert(vocabulary, f"corpus.path={corpus}", keep_whole=["ab"]))
    assert pieces(tokenizer, "abc abd") == ["ab", "##c", "[UNK]"]
    assert "1 listed. 2 of 4 other words changed their pieces, and 1 became unknown." in shop.said
    assert "abc: a ##b ##c -> ab ##c" in shop.said


@pytest.mark.parametrize(("kind", "size"), [("wordpiece", 90), ("bpe", 290), ("unigram", 70)])
def test_training_counts_them_against_a_run_without_the_list(shop, kind, size):
    listed = ["awesome", "state-of-the-art", "dra"]
    plain = load(shop.train(kind, vocab_size=size))
    kept = load(shop.train(kind, vocab_size=size, keep_whole=listed))
    others = set(re.findall(r"[\w-]+|\S", REVIEWS.read_text())) - set(listed)
    changed = sum(pieces_of(plain, "a ", word, "") != pieces_of(kept, "a ", word, "") for word in others)
    assert changed
    assert f"{changed} of {len(others)} other words changed" in shop.said


@pytest.mark.parametrize("name", [MINILM, GPT2])
def test_a_published_tokenizer_keeps_its_ids_and_its_other_text(shop, name):
    before, words = AutoTokenizer.from_pretrained(name), ["wordtable", "COVID-19", "東京", "New York"]
    after = load(shop.convert(name, keep_whole=words))
    assert not_whole(after, words) == {}
    assert before.get_vocab().items() <= after.get_vocab().items()
    text = REVIEWS.read_text() + " COVID-190, it's  3.14 (京都)"
    assert after.encode(text).ids == before(text).input_ids


def test_errors_in_the_lists(shop):
    for key in ("keep_whole", "reserved"):
        with pytest.raises(WordtableError, match=rf"{key} lists '\\u200b', which .* erases.*\nTake it off"):
            shop.train(**{key: ["\u200b"]})
    with pytest.raises(WordtableError, match="normaliser erases"):
        shop.convert(shop.lines(["[UNK]", "a"]), keep_whole=["\u0301"], lowercase=True)
    with pytest.raises(WordtableError, match="'Cat' and 'cat', which this tokenizer normalises to the same entry"):
        shop.train(reserved=["Cat", "cat"], lowercase=True)
    with pytest.raises(WordtableError, match="no space around them"):
        shop.train(reserved=[" a"])
    with pytest.raises(WordtableError, match=r"keep_whole=awesome does not exist\. This key takes the name of a file"):
        shop.train(keep_whole="awesome")
    with pytest.raises(WordtableError, match=r"the added token \[SEP\] matches inside it"):
        shop.train(keep_whole=["a[SEP]b"])


def test_a_step_that_cannot_be_made_to_pass_a_word_is_an_error(shop):
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit("-")
    with pytest.raises(WordtableError, match="a step before the model cuts it"):
        shop.convert(shop.saved(tokenizer), keep_whole=["a-b"])
