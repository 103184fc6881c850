import base64
import json
import shutil
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import CharBPETokenizer, Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, BertConfig

from tests.models import GPT2, MBERT, MINILM, ROBERTA
from tests.tokenizer_tools.workshop import KINDS, REVIEWS, TEXTS, ids, load, pieces, transformers_ids
from wordtable.errors import WordtableError

CORPUS = f"corpus.path={REVIEWS}"
BERT = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cafe", "##s"]


def files(shop, **texts):
    """A folder with these files. The last underscore of a keyword is the dot."""
    folder = shop.fresh()
    folder.mkdir()
    for name, text in texts.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(text if isinstance(text, str) else json.dumps(text))
    return folder


def published(shop, model, *names):
    folder = files(shop)
    for name in names:
        shutil.copyfile(hf_hub_download(model, name), folder / name)
    return folder


def sentencepiece_model(shop, **options):
    sentencepiece = pytest.importorskip("sentencepiece")
    prefix = shop.fresh()
    settings = {"vocab_size": 400, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1} | options
    sentencepiece.SentencePieceTrainer.train(input=str(REVIEWS), model_prefix=str(prefix), **settings)
    return Path(f"{prefix}.model"), sentencepiece.SentencePieceProcessor(f"{prefix}.model")


def test_a_vocab_txt_says_what_was_taken_and_which_key_changes_it(shop):
    vocabulary = shop.lines(BERT)
    assert load(shop.convert(vocabulary)).encode("Cafés").ids == [2, 5, 6, 3]
    assert "Took tokenizer.lowercase=true and tokenizer.strip_accents=true" in shop.said
    assert pieces(load(shop.convert(vocabulary, lowercase=False)), "Cafés cafes") == ["[UNK]", "cafe", "##s"]
    assert pieces(load(shop.convert(vocabulary, lowercase=True, strip_accents=False)), "Cafe Café") == ["cafe", "[UNK]"]


def test_a_vocab_txt_from_windows(shop):
    path = shop.fresh(".txt")
    path.write_bytes("\r\n".join([*BERT, "", ""]).encode("utf-8-sig"))
    assert load(shop.convert(path)).get_vocab() == {entry: number for number, entry in enumerate(BERT)}


@pytest.mark.parametrize(
    ("model", "names", "keys"),
    [
        (MINILM, ["vocab.txt"], {}),
        (MBERT, ["vocab.txt"], {}),
        (ROBERTA, ["vocab.json", "merges.txt"], {}),
    ],
)
def test_bare_files_give_the_published_ids(shop, model, names, keys):
    folder = shop.convert(published(shop, model, *names), **keys)
    assert transformers_ids(AutoTokenizer.from_pretrained(folder)) == transformers_ids(
        AutoTokenizer.from_pretrained(model)
    )


@pytest.mark.slow
def test_a_hub_name(shop):
    folder = shop.convert(GPT2, CORPUS)
    assert "The ids differ from those of the source in 0 of 10 documents." in shop.said
    assert "No special tokens go around a text. tokenizer.template=bert" in shop.said
    converted, source = AutoTokenizer.from_pretrained(folder), AutoTokenizer.from_pretrained(GPT2)
    assert transformers_ids(converted) == transformers_ids(source)
    assert (converted.eos_token, converted.model_max_length) == (source.eos_token, source.model_max_length)


def test_the_space_before_a_text_is_left_open_by_bpe_files(shop):
    trained = shop.train("bpe")
    folder = shop.convert(trained / "merges.txt", add_prefix_space=True)
    assert "took a space. tokenizer.add_prefix_space=false changes that" in shop.said
    assert AutoTokenizer.from_pretrained(folder).tokenize("the") == ["Ġthe"]


def test_bpe_files_that_mark_the_end_of_a_word(shop):
    source, folder = CharBPETokenizer(), files(shop)
    source.train([str(REVIEWS)], show_progress=False)
    source.save_model(str(folder))
    converted = load(shop.convert(folder))
    assert ids(converted) == ids(source)
    assert converted.decode(converted.encode("the straw").ids) == "the straw"


def test_a_word_level_vocabulary(shop):
    for source in (shop.lines(["[UNK]", "a-b"]), files(shop, vocab_json={"[UNK]": 0, "a-b": 1})):
        assert load(shop.convert(source, kind="wordlevel")).encode("a-b a").ids == [1, 0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_tokenizer_json_is_kept_as_it_is(shop, kind):
    source = load(shop.train(kind))
    expected = ids(source)
    source.enable_truncation(4)
    source.enable_padding(length=4)
    folder = shop.convert(shop.saved(source))
    assert "Turned off the truncation and padding" in shop.said
    assert transformers_ids(AutoTokenizer.from_pretrained(folder)) == expected


def test_a_tokenizer_json_wins_over_a_bert_config_that_would_rebuild_it(shop, logged):
    source = load(shop.train("bpe"))
    folder = files(shop, tokenizer_json=source.to_str())
    BertConfig().save_pretrained(folder)
    assert ids(load(shop.convert(folder))) == ids(source)
    assert "Its tokenizer.json is used as it is" in logged.text


def test_templates_and_a_missing_decoder(shop):
    source = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1, "##b": 2}, unk_token="[UNK]"))
    source.pre_tokenizer = pre_tokenizers.Whitespace()
    folder = shop.convert(shop.saved(source), template="bert")
    assert "Added [PAD], [CLS], [SEP], [MASK] after the last id." in shop.said
    assert json.loads((folder / "added_tokens.json").read_text()) == {"[PAD]": 3, "[CLS]": 4, "[SEP]": 5, "[MASK]": 6}
    converted = AutoTokenizer.from_pretrained(folder)
    pair = converted("ab", "a")
    assert (pair.input_ids, pair.token_type_ids) == ([4, 1, 2, 5, 1, 5], [0, 0, 0, 0, 1, 1])
    assert converted.decode([1, 2]) == "ab"
    assert load(shop.convert(folder, template="none")).encode("ab").ids == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "unigram"},
        {"model_type": "bpe"},
        {"model_type": "char"},
        {"model_type": "unigram", "byte_fallback": True, "user_defined_symbols": "<sep>"},
        {"model_type": "bpe", "byte_fallback": True, "user_defined_symbols": "<sep>"},
        {"model_type": "bpe", "normalization_rule_name": "identity", "remove_extra_whitespaces": False},
        {"model_type": "unigram", "add_dummy_prefix": False},
    ],
    ids=str,
)
def test_a_sentencepiece_model_keeps_its_ids(shop, options):
    path, reader = sentencepiece_model(shop, **options)
    converted = AutoTokenizer.from_pretrained(shop.convert(path, CORPUS))
    assert "differ from those of SentencePiece in 0 of 10" in shop.said
    texts = [*TEXTS, "the <sep> lawn<sep>s", " ﬁne"]
    assert converted(texts, add_special_tokens=False).input_ids == reader.encode(texts)
    assert converted.decode(reader.encode(TEXTS[0])) == TEXTS[0]


def test_a_corpus_shows_where_the_ids_differ(shop):
    trained = shop.train(corpus=["the The lawn"] * 2)
    corpus = shop.lines(["the lawn", "lawn The"])
    shop.convert(trained / "vocab.txt", f"corpus.path={corpus}", lowercase=True)
    number = load(trained).token_to_id
    assert "tokenizer.json beside vocab.txt in 1 of 2 documents" in shop.said
    assert (
        f"{corpus.name}:2, from piece 1:\n    source:    The({number('The')})\n    converted: the({number('the')})"
        in shop.said
    )


def test_text_that_spells_a_special_token_is_counted_apart(shop):
    shop.convert(sentencepiece_model(shop)[0], f"corpus.path={shop.lines(['the <unk> lawn', 'the lawn'])}")
    assert "in 1 of 2 documents" in shop.said
    assert "the only difference is text that spells a special token" in shop.said


def test_a_special_token_does_not_hide_a_later_difference(shop):
    trained = shop.train(corpus=["the The"] * 2)
    shop.convert(trained / "vocab.txt", f"corpus.path={shop.lines(['[MASK] The'])}", lowercase=True)
    assert ":1 without its special tokens, from piece 0:\n    source:    The(" in shop.said


def test_a_vocabulary_with_holes_gets_no_vocab_txt(shop):
    folder = shop.convert(shop.saved(Tokenizer(models.WordPiece({"[UNK]": 0, "a": 2}, unk_token="[UNK]"))))
    assert "vocab.txt is left out" in shop.said
    assert not (folder / "vocab.txt").exists()


BYTES = {"Ġ": 0, "a": 1}
EMPTY = Tokenizer(models.BPE()).to_str()


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"vocab_txt": "[UNK]\na\nb\na\n"}, r"repeats the entry 'a', on lines 2 and 4.*\n.*another name"),
        ({"vocab_txt": "a\nb\n"}, r"no unknown token.*\n.*add \[UNK\]"),
        ({"vocab_json": '{"a": 0, "a": 1}'}, "repeats the entry 'a'"),
        ({"vocab_json": {"a": 0, "b": 0}}, "repeats the id 0"),
        ({"vocab_json": {"a": "b"}}, "neither a tokenizer.json"),
        ({"vocab_json": BYTES}, "no merges.txt beside it"),
        ({"vocab_json": BYTES, "merges_txt": "#version: 0.2\nĠ a\n"}, r"merges\.txt:2: 'Ġ a' is not a valid merge"),
        ({"vocab_json": {"a": 0}, "merges_txt": ""}, "marks words neither with Ġ"),
        ({"tokenizer_json": EMPTY[:40]}, r"tokenizer\.json is broken: it is not valid JSON.*\n.*save it again"),
        ({"tokenizer_json": []}, "is broken: it is not a JSON object"),
        ({"tokenizer_json": {"model": {"type": "BPE"}}}, "is broken: it is JSON, but not a tokenizer"),
        ({"tokenizer_json": EMPTY}, "has an empty vocabulary"),
        ({"a-vocab_txt": "a", "b-vocab_txt": "b"}, "holds both a-vocab.txt and b-vocab.txt"),
        ({"notes_md": ""}, "holds no tokenizer"),
    ],
)
def test_faulty_files(shop, texts, message):
    with pytest.raises(WordtableError, match=message):
        shop.convert(files(shop, **texts))
    assert len(list(shop.folder.iterdir())) == 1


def test_word_level_is_suggested_only_for_a_vocabulary_that_it_can_read(shop):
    def follow(*entries):
        folder = files(shop, vocab_json={entry: number for number, entry in enumerate(entries)})
        outcomes = shop.follow("convert_tokenizer", f"tokenizer.path={folder}")
        return {keys: pieces(load(found), "old sea gull") for keys, found in outcomes.items()}

    assert follow("<unk>", "old", "sea") == {"tokenizer.kind": ["old", "sea", "<unk>"]}
    assert follow("old", "sea") == follow("<unk>", "old", "Ġsea") == follow("<unk>", "old</w>") == {}


def test_faulty_sentencepiece_models(shop):
    with pytest.raises(WordtableError, match="has whole words as pieces"):
        shop.convert(sentencepiece_model(shop, model_type="word")[0])
    with pytest.raises(WordtableError, match="cannot be read as a SentencePiece model"):
        shop.convert(shop.lines(["no model"], ".model"))


def test_sentencepiece_is_an_extra(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(WordtableError, match=r"Install that extra: pip install .*\[sentencepiece\]"):
        shop.convert(shop.lines([""], ".model"))


def test_a_missing_source(shop):
    with pytest.raises(WordtableError, match=r"tokenizer\.path is not set"):
        shop.make("convert_tokenizer")
    with pytest.raises(WordtableError, match=r"tokenizer\.path=absent/vocab\.txt does not exist"):
        shop.convert("absent/vocab.txt")
    with pytest.raises(WordtableError, match=r"merges\.txt has no vocab\.json beside it"):
        shop.convert(files(shop, merges_txt="a b") / "merges.txt")


def test_a_rank_file_converts_once_its_pattern_is_named(shop):
    entries = [*(bytes([byte]) for byte in range(256)), b"th", b"the", b" the", b"12", "é".encode(), b"123", b"1234"]
    lines = [f"{base64.b64encode(entry).decode()} {rank}" for rank, entry in enumerate(entries)]
    path = shop.lines(lines, ".model")
    with pytest.raises(WordtableError, match=r"tiktoken(.|\n)*tokenizer\.split_pattern=cl100k"):
        shop.convert(path)
    [folders] = shop.follow("convert_tokenizer", f"tokenizer.path={path}").values()
    by_three, by_one = ["123", "4"], ["1", "2", "3", "4"]
    assert [pieces(load(folder), "1234") for folder in folders] == [by_three, by_three, ["1234"], by_one]
    folder = shop.convert(path, split_pattern="cl100k")
    assert AutoTokenizer.from_pretrained(folder).encode("the the\né1234") == [257, 258, 10, 260, 261, ord("4")]
    with pytest.raises(WordtableError, match=r"tokenizer\.path is not one"):
        shop.convert(folder, split_pattern="cl100k")


def test_words_with_their_counts_are_no_vocabulary(shop):
    for lines in (["the 7", "old 2"], ["the 7", "old 2", "[UNK]"]):
        with pytest.raises(WordtableError, match="a word and its count"):
            shop.convert(shop.lines(lines))
    assert pieces(load(shop.convert(shop.lines(["the", "old", "[UNK]"]), kind="wordlevel")), "the old") == [
        "the",
        "old",
    ]
