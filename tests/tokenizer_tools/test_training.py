import json
import re

import pytest
from transformers import AutoTokenizer

from tests.running import command
from tests.tokenizer_tools.workshop import KINDS, REVIEWS, SPECIALS, SUBWORD, contents, load, pieces
from wordtable.errors import WordtableError


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes(shop, kind):
    # Here every merge ties with others, so any order that depends on hashing would show.
    corpus = shop.lines([" ".join(a + b + c for a in "abcdef" for b in "ghij" for c in "klmn")] * 2)
    size = 320 if kind == "bpe" else 60
    words = shop.lines(["zig-zag", "agk", "quux"])
    keys = {"kind": kind, "vocab_size": size, "keep_whole": words, "reserved": "[r_1,r_2]"}
    overrides = ["stage=train_tokenizer", f"corpus.path={corpus}", *(f"tokenizer.{k}={v}" for k, v in keys.items())]
    first, second = shop.fresh(), shop.fresh()
    shop.run(*overrides, f"output.dir={first}")
    done = command(*overrides, f"output.dir={second}", env={"PYTHONHASHSEED": "1", "RAYON_NUM_THREADS": "3"})
    assert done.returncode == 0, done.stderr
    assert contents(first) == contents(second)


@pytest.mark.parametrize(("kind", "size"), [("wordpiece", 90), ("bpe", 290), ("unigram", 70), ("wordlevel", 20)])
def test_the_size_is_met_and_ids_have_no_holes(shop, kind, size):
    tokenizer = load(shop.train(kind, vocab_size=size, reserved=["the", "absent"], keep_whole=["and", "well-known"]))
    assert sorted(tokenizer.get_vocab().values()) == list(range(size))
    assert [tokenizer.id_to_token(number) for number in range(5)] == SPECIALS
    assert shop.said.splitlines()[-2] == f"Vocabulary size: {size}."


@pytest.mark.parametrize("kind", KINDS)
def test_a_size_out_of_reach_is_reported(shop, kind):
    size = load(shop.train(kind)).get_vocab_size()
    assert f"Vocabulary size: {size}. tokenizer.vocab_size=30000 could not be reached" in shop.said


@pytest.mark.parametrize("kind", SUBWORD)
def test_a_size_below_the_alphabet_is_reported(shop, kind):
    tokenizer = load(shop.train(kind, vocab_size=10))
    assert f"size: {tokenizer.get_vocab_size()}. tokenizer.vocab_size=10 is too small for the alphabet" in shop.said
    assert "[UNK]" not in pieces(tokenizer, REVIEWS.read_text())


@pytest.mark.parametrize("kind", KINDS)
def test_the_last_line_gives_the_share_of_whole_words(shop, kind):
    shop.train(kind, corpus=["a cat cat cat cat cat cat cat cat dog"], min_frequency=3, keep_whole=["a"])
    assert re.match(r"Words kept whole: 90.0% of 10 in the corpus, and 66.7% of the 3 ", shop.said.splitlines()[-1])


@pytest.mark.parametrize("kind", KINDS)
def test_lowercase_and_accents(shop, kind):
    corpus = ["a Café Café cafe cafe"]
    plain, lower = load(shop.train(kind, corpus=corpus)), load(shop.train(kind, corpus=corpus, lowercase=True))
    bare = load(shop.train(kind, corpus=corpus, lowercase=True, strip_accents=True))
    assert pieces(plain, " Café") != pieces(plain, " café")
    assert pieces(lower, " Café") == pieces(lower, " café") != pieces(lower, " cafe")
    assert pieces(bare, " Café") == pieces(bare, " cafe")


@pytest.mark.parametrize("kind", KINDS)
def test_given_words_train_like_their_text(shop, kind):
    lines = [line.split() for line in re.sub(r"[^\w\s]", " ", REVIEWS.read_text()).splitlines()]
    given = shop.lines([json.dumps({"words": words}) for words in lines], ".jsonl")
    from_words = load(shop.train(kind, "corpus.words_column=words", corpus=given))
    from_text = load(shop.train(kind, corpus=[" ".join(words) for words in lines]))
    assert from_words.get_vocab() == from_text.get_vocab()


def test_given_words_are_the_entries_of_a_word_level_vocabulary(shop):
    words = ["C++", "U.S.", "New York", "東京", "n't"]
    given = shop.lines([json.dumps({"words": words})] * 2, ".jsonl")
    tokenizer = load(shop.train("wordlevel", "corpus.words_column=words", corpus=given))
    assert tokenizer.encode(words, is_pretokenized=True, add_special_tokens=False).tokens == words
    assert pieces(tokenizer, " ".join(words)) == words


@pytest.mark.parametrize("kind", KINDS)
def test_special_tokens_in_the_corpus_leave_no_holes(shop, kind):
    vocabulary = load(shop.train(kind, "words.rule=whitespace", corpus=["a [UNK] b [SEP]"] * 3)).get_vocab()
    assert sorted(vocabulary.values()) == list(range(len(vocabulary)))
    assert [vocabulary[name] for name in SPECIALS] == list(range(5))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lines", [[], [" ", ""]])
def test_an_empty_corpus(shop, kind, lines):
    with pytest.raises(WordtableError, match=r"(?s)(empty|no documents).*corpus\."):
        shop.train(kind, corpus=lines)
    assert [path.suffix for path in shop.folder.iterdir()] == [".txt"]


def test_a_corpus_without_words_or_with_only_erased_ones(shop):
    with pytest.raises(WordtableError, match="corpus is empty: its documents hold no words"):
        shop.train(corpus=shop.lines(['{"text": ""}'], ".jsonl"))
    with pytest.raises(WordtableError, match="no word that this kind of tokenizer can use"):
        shop.train(corpus=["\u200b"])


@pytest.mark.parametrize("text", ["किसान खेत में काम करता है", "விவசாயி வயலில் வேலை செய்கிறார்", "می\u200cخواهم بروم"])
@pytest.mark.parametrize("listed", [[], ["U.S."]])
def test_bpe_keeps_a_letter_with_its_marks(shop, text, listed):
    folder = shop.train("bpe", corpus=[text] * 5, **({"keep_whole": listed} if listed else {}))
    assert len(pieces(load(folder), text)) == len(text.split())
    assert len(AutoTokenizer.from_pretrained(folder).tokenize(text)) == len(text.split())
