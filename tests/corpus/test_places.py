"""Given words and spans lie where the text has them, or the corpus is refused."""

import random

import pytest

from tests.corpus.files import planned, put, read, refusal, save, tuples
from wordtable import WordEmbedder, WordtableError
from wordtable.corpus.in_memory import read_documents


def written(path, **keys):
    return [[document.text[start:end] for start, end in document.spans] for document in read(path, **keys)]


@pytest.mark.parametrize(
    ("text", "tokens", "places"),
    [
        ('He (Bo) said "go".', "He -LRB- Bo -RRB- said `` go '' .", 'He ( Bo ) said " go " .'),
        ("[a]{b} 1/2*", r"-LSB- a -RSB- -lcb- b -rcb- 1\/2 \*", "[ a ] { b } 1/2 *"),
        ("“Don’t”—‘no’…", "`` Do n't '' -- ` no ' ...", "“ Do n’t ” — ‘ no ’ …"),
        ("It's R&D, well-run", "It &apos;s R &amp; D , well @-@ run", "It 's R & D , well - run"),
        ("The Cafe\u0301 STRASSE", "the café straße", "The Cafe\u0301 STRASSE"),
        ("😀 (in the U.S.)", "😀 -LRB- in the U.S. . -RRB-", "😀 ( in the U.S.  )"),
        ("(there the)", "-LRB- the -RRB-", "( the )"),
    ],
)
def test_respelled_tokens_are_found_in_the_text(tmp_path, text, tokens, places):
    path = save(tmp_path / "a.jsonl", [{"text": text, "tokens": tokens.split()}])
    (document,) = read(path, words_column="tokens")
    assert (document.text, document.words) == (text, tokens.split())
    assert written(path, words_column="tokens") == [places.split(" ")]


def test_escaped_tokens_keep_their_places_in_any_order(tmp_path):
    forms = [("(", "-LRB-"), (")", "-RRB-"), ('"', "``"), ('"', "''"), ("…", "..."), ("&", "&amp;"), ("Été", "été")]
    draw, records, expected = random.Random(0), [], []
    for _ in range(200):
        pairs = draw.choices([*forms, ("otter", "otter"), ("😀", "😀")], k=8)
        text, spans = "", []
        for spelled, _ in pairs:
            text += " " * draw.randint(text[-1:].isalpha() and spelled.isalpha(), 2)
            spans.append((len(text), len(text + spelled)))
            text += spelled
        records.append({"text": text, "tokens": [token for _, token in pairs]})
        expected.append(spans)
    assert [one.spans for one in read(save(tmp_path / "a.jsonl", records), words_column="tokens")] == expected


def treebank(text, *forms):
    return f"# text = {text}\n" + "".join(f"{at}\t{form}" + "\t_" * 8 + "\n" for at, form in enumerate(forms, 1))


def test_a_treebank_with_escaped_forms(tmp_path, extract):
    rows = extract(f"corpus.path={put(tmp_path / 'a.conllu', treebank('(the bank)', '-LRB-', 'the', 'bank', '-RRB-'))}")
    assert tuples(rows, "word", "start", "end") == [("-LRB-", 0, 1), ("the", 1, 4), ("bank", 5, 9), ("-RRB-", 9, 10)]


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("a.jsonl", '{"text": "teh cat", "w": ["the", "cat"]}', ["corpus.words_column=w"]),
        ("a.conllu", treebank("teh cat", "the", "cat"), []),
        ("a.conll", "# text = teh cat\nthe O\ncat O\n", []),
    ],
)
def test_words_that_are_not_in_their_text_are_a_bad_record(tmp_path, extract, name, content, keys):
    path = put(tmp_path / name, content)
    with pytest.raises(
        WordtableError, match=rf"{name}:1: the given words are not in .*'the'.*\n.*\n.*text_column=null"
    ):
        extract(f"corpus.path={path}", *keys)
    rows = extract(f"corpus.path={path}", *keys, "corpus.text_column=null")
    assert tuples(rows, "word", "start", "end") == [("the", 0, 3), ("cat", 4, 7)]


@pytest.mark.parametrize(
    ("unit", "text", "start", "as_characters"),
    [
        ("utf16", "😀😀 the bank was shut", 9, "nk w"),
        ("utf16", "😀 a bank x", 5, "ank "),
        ("byte", "é é bank was", 6, "nk w"),
    ],
)
def test_spans_in_another_unit(tmp_path, unit, text, start, as_characters):
    path = save(tmp_path / "a.jsonl", [{"text": "a bank", "at": [2, 6]}, {"text": text, "at": [start, start + 4]}])
    for keys in ({}, {"max_bad_records": 9, "max_bad_files": 9}, {"limit": 2}):
        message = refusal(path, spans_column="at", **keys)
        assert message.startswith("a.jsonl:2: the spans are whole words only if they count")
        assert f"'bank'.\nIf they stand for whole words, set corpus.span_unit={unit}." in message
    assert written(path, spans_column="at", span_unit=unit) == [["bank"], ["bank"]]
    assert written(path, spans_column="at", span_unit="character") == [["bank"], [as_characters]]


def test_spans_in_another_unit_are_not_skipped_for_lying_outside(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"text": "😀 bank", "at": [3, 7]}, {"text": "😀 a b c", "at": [3, 4]}])
    assert "corpus.span_unit=utf16" in refusal(path, spans_column="at", max_bad_records=1)


def test_spans_that_are_meant_to_cut_words_need_no_key(tmp_path):
    by_chance = {"text": "é unhappy x", "at": [3, 10]}  # a whole word in bytes
    morphemes = [{"text": "é unhappy", "at": [2, 4]}, {"text": "😀 riverbank", "at": [2, 7]}]
    assert planned(save(tmp_path / "a.jsonl", [by_chance, *morphemes]), spans_column="at")[1].records == 3


def test_spans_in_another_unit_from_python(tiny):
    texts, spans = ["😀😀 the bank was shut"], [[(9, 13)]]
    with pytest.raises(WordtableError, match=r"Document 0: .*UTF-16 units.*\nGive span_unit='utf16'"):
        WordEmbedder(tiny, static=True).embed(texts, spans=spans)
    assert WordEmbedder(tiny, static=True).embed(texts, spans=spans, span_unit="utf16")["word"].to_pylist() == ["bank"]
    assert [one.spans for one in read_documents(texts, spans, span_unit="character")] == spans
