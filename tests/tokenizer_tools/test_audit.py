import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.tokenizer_tools.workshop import KINDS, REVIEWS, SUBWORD, load, pieces, rows
from wordtable.errors import WordtableError
from wordtable.tokenizer_tools.audit.reasons import REMEDIES

ENTRIES = ["[UNK]", "cat", "iPhone", "Paris", "-", "a", "c", "t", "x", "##a", "##c", "##t", "##s", "東", "京"]
REASONS = {
    "cat": "whole",
    "CAT": "letter case: cat is whole",
    "paris": "letter case: Paris is whole",
    "iphone": "letter case: iPhone is whole",
    "cat-cat": "cut at punctuation before the model: the pre-tokenizer makes 3 parts of it",
    "cat cat": "cut before the model: the pre-tokenizer makes 2 parts of it, at spaces",
    "東京": "cut before the model: the pre-tokenizer makes 2 parts of it, at characters",
    "caß": "a character outside the alphabet: ß (U+00DF) has no entry",
    "tax": "a character outside the alphabet: x (U+0078) has no ##x form",
    "a" * 100: "not in the vocabulary",
    "a" * 101: "over the length limit: WordPiece gives up on a word of more than 100 characters",
    "cat[UNK]s": "an added token matches inside the word: [UNK]",
    "\u200b": "erased by the normaliser: it gives no piece",
    "cats": "not in the vocabulary",
}


def test_each_reason_in_a_wordpiece_vocabulary(shop):
    found = shop.audit(shop.lines(ENTRIES), list(REASONS))
    assert {word: row["reason"] for word, row in found.items()} == REASONS
    assert all(bool(row["remedy"]) == (word != "cat") for word, row in found.items())
    assert (found["cats"]["pieces"], found["cats"]["n_pieces"]) == (["cat", "##s"], 2)
    assert [row["unknown"] for row in (found["caß"], found["cats"])] == [True, False]


def test_listing_a_word_is_a_remedy_wherever_it_is_offered(shop):
    vocabulary = shop.lines(ENTRIES)
    words = [word for word, row in shop.audit(vocabulary, list(REASONS)).items() if "keep_whole" in row["remedy"]]
    assert len(words) == len(REASONS) - 3
    mended = shop.audit(shop.convert(vocabulary, keep_whole=words), words)
    assert {row["reason"] for row in mended.values()} == {"whole"}


STEPS = [
    None,
    pre_tokenizers.BertPreTokenizer(),
    pre_tokenizers.Metaspace(),
    pre_tokenizers.ByteLevel(),
    pre_tokenizers.Digits(),
    pre_tokenizers.Split(" ", "removed"),
    pre_tokenizers.Split(" ", "merged_with_next"),
    pre_tokenizers.Punctuation("contiguous"),
    pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Punctuation("removed")]),
]


@pytest.mark.parametrize("step", STEPS, ids=range(len(STEPS)))
@pytest.mark.parametrize("kind", KINDS)
def test_both_lists_are_remedies_with_any_model_and_pre_tokenizer(shop, kind, step):
    numbered = {entry: number for number, entry in enumerate(["[UNK]", *"▁Ġabcdgot-_"])}
    tokenizer = Tokenizer(
        {
            "wordlevel": models.WordLevel(numbered, "[UNK]"),
            "wordpiece": models.WordPiece(numbered, unk_token="[UNK]"),
            "bpe": models.BPE(numbered, [], unk_token="[UNK]"),
            "unigram": models.Unigram([(entry, -2.0) for entry in numbered], 0),
        }[kind]
    )
    tokenizer.pre_tokenizer = step
    tokenizer.add_tokens(["tag_1", "tag_10"])
    source, words = shop.saved(tokenizer), ["dog", "A", "a-b", "bad cat", "b2b", "ж"]
    found = shop.audit(source, [*words, "tag_10_b"])
    assert all("tokenizer.keep_whole" in found[word]["remedy"] for word in words)
    assert found["tag_10_b"]["reason"] == "an added token matches inside the word: tag_10"
    folder = shop.convert(source, keep_whole=words, reserved=["tag_10"])
    found = shop.audit(folder, [*words, "tag_1", "tag_10", "tag_10_b"])
    assert "added token" not in found.pop("tag_10_b")["cause"]
    assert {row["cause"] for row in found.values()} == {"whole"}
    assert tokenizer.get_vocab().items() <= load(folder).get_vocab().items()
    assert pieces(load(folder), "tag_10")[-1] == "tag_10"
    if kind != "wordlevel" or (
        step and len(step.pre_tokenize_str("a a")) > 1
    ):  # otherwise it gains a step that splits at whitespace
        assert pieces(load(folder), "c, t--c t") == pieces(tokenizer, "c, t--c t")


@pytest.mark.parametrize("kind", KINDS)
def test_each_remedy_that_trains_again_works(shop, kind):
    corpus = shop.lines(["so quick quick quick blowzed"])
    for word, before, remedy, after in [
        ("QUICK", {}, "tokenizer.lowercase=true", {"lowercase": True}),
        ("quick", {"vocab_size": 5}, "larger tokenizer.vocab_size", {"vocab_size": 400}),
        ("blowzed", {}, "lower tokenizer.min_frequency", {"min_frequency": 1}),
        ("blowzed", {}, "has it more often", {"corpus": ["so blowzed blowzed"]}),
        *([("qжk", {}, "has the character", {"corpus": ["so qжk qжk"]})] if kind in SUBWORD else []),
    ]:
        assert (
            remedy
            in shop.audit(shop.train(kind, corpus=corpus, **before), [word], f"corpus.path={corpus}")[word]["remedy"]
        )
        assert shop.audit(shop.train(kind, **{"corpus": corpus} | after), [word])[word]["cause"] == "whole"


def test_where_no_list_helps_the_remedy_says_what_does(shop):
    found = shop.audit(shop.lines(ENTRIES), ["[UNK]", "cat[UNK]", "\u200b"])
    assert all("remove it from the text" in row["remedy"] for row in found.values())
    assert "byte-level BPE" in found["\u200b"]["remedy"]
    tokenizer = load(shop.train("bpe"))
    assert tokenizer.decode(tokenizer.encode("\u200b").ids) == "\u200b"


@pytest.mark.parametrize("kind", KINDS)
def test_rare_words_are_told_from_a_full_vocabulary(shop, kind):
    corpus = shop.lines(["so quick quick quick quick quick jumpy jumpy jumpy blowzed"])
    found = shop.audit(shop.train(kind, corpus=corpus, vocab_size=5), ["jumpy", "blowzed"], f"corpus.path={corpus}")
    assert found["jumpy"]["reason"].startswith("the vocabulary was full: training saw it 3 times")
    assert found["blowzed"]["reason"].startswith("seen fewer than min_frequency times: training saw it 1 time")
    assert shop.audit(shop.train(kind, corpus=corpus), ["jumpy"])["jumpy"]["reason"] == "whole"
    assert shop.audit(shop.train(kind, corpus=corpus, min_frequency=1), ["blowzed"])["blowzed"]["reason"] == "whole"


def test_only_the_training_text_gives_the_counts_of_training(shop, logged):
    folder = shop.train(vocab_size=60, min_frequency=3)
    other = f"corpus.path={shop.lines(['straw straw'])}"
    for corpus in ([], [other]):
        assert shop.audit(folder, ["straw"], *corpus)["straw"]["reason"] == "not in the vocabulary"
    assert "give it as corpus.path" in logged.text
    assert "This corpus is not that text" in logged.text
    found = shop.audit(folder, ["straw"], f"corpus.path={REVIEWS}")
    assert found["straw"]["reason"].endswith("saw it 1 time, and min_frequency is 3")
    found = shop.audit(folder, ["straw"], other, min_frequency=2)
    assert found["straw"]["reason"] == "the vocabulary was full: training saw it 2 times"


def test_anyones_tokenizer_gets_the_counts_from_its_corpus(shop):
    bare, words = shop.saved(load(shop.train(vocab_size=60))), ["awesome", "straw"]
    assert {row["reason"] for row in shop.audit(bare, words).values()} == {"not in the vocabulary"}
    found = shop.audit(bare, words, f"corpus.path={REVIEWS}", min_frequency=3)
    assert [(row["count"], row["reason"]) for row in found.values()] == [
        (5, "the vocabulary was full: training saw it 5 times"),
        (1, "seen fewer than min_frequency times: training saw it 1 time, and min_frequency is 3"),
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_anyones_training_text_is_recognised_without_a_further_key(shop, kind):
    """`jumpy` is as frequent as the last word that fits, and `blowzed` is rarer than any entry."""
    corpus = shop.lines(["and " + "quick " * 9 + "fox " * 4 + "jumpy " * 4 + "blowzed"])
    reasons = set()
    for size in range(6, 300):
        trained = load(shop.train(kind, corpus=corpus, vocab_size=size + 250 * (kind == "bpe")))
        found = shop.audit(shop.saved(trained), ["fox", "jumpy", "blowzed"], f"corpus.path={corpus}")
        if found["fox"]["reason"] == found["jumpy"]["reason"] == "whole":
            break
        reasons |= {found[word]["reason"].removesuffix(" after a space") for word in ("fox", "jumpy")}
    assert found["blowzed"]["reason"].startswith("too rare to be learned: the corpus has it 1 time")
    assert "the vocabulary was full: the corpus has it 4 times" in reasons
    other = shop.audit(shop.saved(trained), ["blowzed"], f"corpus.path={shop.lines(['a blowzed fox, blowzed'])}")
    assert other["blowzed"]["reason"] == "not in the vocabulary"


def test_the_length_limit_of_unigram(shop):
    words = ["abcdefghijklmno", "pqrstuvwxyzαβγδε"]
    found = shop.audit(shop.train("unigram", corpus=[" ".join(words)] * 9), words)
    assert [row["cause"] for row in found.values()] == ["whole", "over the length limit"]


@pytest.mark.parametrize("kind", SUBWORD)
def test_case_punctuation_and_alphabet_in_each_kind(shop, kind):
    found = shop.audit(shop.train(kind), ["AWESOME", "the-lawn", "lawж"])
    assert [row["cause"] for row in found.values()] == [
        "letter case",
        "cut at punctuation before the model",
        "a character outside the alphabet",
    ]
    assert "U+0436" in found["lawж"]["reason"]


def test_an_entry_that_is_never_chosen(shop):
    unigram = Tokenizer(models.Unigram([("?", 0.0), ("a", -1.0), ("b", -1.0), ("ab", -9.0)], 0))
    bpe = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, []))
    assert [shop.audit(shop.saved(tokenizer), ["ab"])["ab"]["reason"] for tokenizer in (unigram, bpe)] == [
        "in the vocabulary, but never chosen: its pieces score higher",
        "in the vocabulary, but never chosen: the merges lead elsewhere",
    ]


def test_a_word_that_only_ever_starts_a_line(shop):
    folder = shop.train("bpe", corpus=["Dear D D D"] * 3)
    assert pieces(load(folder), "Dear") == ["Dear"]
    assert shop.audit(folder, ["Dear"])["Dear"]["reason"] == "whole only with no space before it"


def test_one_piece_is_not_whole_where_bpe_drops_a_character(shop):
    tokenizer = Tokenizer(models.BPE({"a": 0}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    found = shop.audit(shop.saved(tokenizer), ["a", "az", "aaZ"])
    assert [row["cause"] for row in found.values()] == ["whole", *["a character outside the alphabet"] * 2]
    shop.convert(shop.saved(tokenizer), f"corpus.path={shop.lines(['a az'])}")
    assert "Words kept whole: 50.0%" in shop.said


@pytest.mark.parametrize("space", [False, True])
def test_byte_level_bpe_that_lacks_some_bytes(shop, space):
    tokenizer = Tokenizer(models.BPE({"Ġ": 0, "a": 1}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=space)
    assert [row["reason"] for row in shop.audit(shop.saved(tokenizer), ["a", "aa", "aж"]).values()] == [
        "whole",
        "not in the vocabulary",
        "a character outside the alphabet: ж (U+0436) has no entry, nor have all its bytes",
    ]


def test_a_corpus_gives_a_row_for_each_distinct_word(shop):
    corpus = shop.lines(["cats cat", "cat CAT cat cats"])
    folder = shop.make("audit", f"corpus.path={corpus}", path=shop.lines(ENTRIES))
    assert [(word, row["count"]) for word, row in rows(folder).items()] == [("cat", 3), ("cats", 2), ("CAT", 1)]
    schema = pq.read_schema(folder / "words.parquet")
    assert schema.names[:5] == ["word", "count", "pieces", "n_pieces", "reason"]
    assert schema.field("pieces").type.value_type == pa.string()


def test_many_words_are_summed_up_on_the_terminal(shop):
    corpus = shop.lines(["cat"] * 79 + ["CAT"] + ["cat" + "s" * n for n in range(1, 21)])
    said = shop.run("stage=audit", f"tokenizer.path={shop.lines(ENTRIES)}", f"corpus.path={corpus}")
    table = [line.split()[-2:] for line in said.splitlines()[1:5]]
    assert table == [["100", "22"], ["3.10", "10.55"], ["79.0%", "4.5%"], ["1.0%", "4.5%"]]
    assert f"not in the vocabulary (20 distinct)\n      remedy: {REMEDIES['not in the vocabulary']}" in said


def test_control_characters_are_shown_as_escapes(shop):
    shop.audit(shop.lines(ENTRIES), ["cat\x1b[2J"])
    assert "\x1b" not in shop.said
    assert "cat\\x1b[2J  ->" in shop.said


def test_the_default_tokenizer_is_the_models(shop, tiny):
    assert shop.run("stage=audit", f"model.name={tiny}", "audit.ask=[ONLY]") == "ONLY  ->  only  (whole)\n"


def test_errors(shop):
    vocabulary = shop.lines(ENTRIES)
    with pytest.raises(WordtableError, match=r"nothing to audit\. Set corpus\.path"):
        shop.make("audit", path=vocabulary)
    with pytest.raises(WordtableError, match=r"min_frequency needs the text .* corpus\.path"):
        shop.audit(vocabulary, ["cat"], min_frequency=2)
    with pytest.raises(WordtableError, match=r"audit\.words=.* is empty"):
        shop.audit(vocabulary, [" "])
    with pytest.raises(WordtableError, match="needs an unknown token"):
        shop.audit(shop.saved(Tokenizer(models.WordLevel({"cat": 0}, "[UNK]"))), ["dog"])
