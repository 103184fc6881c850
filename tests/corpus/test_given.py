"""The user's own words and spans."""

import pandas as pd
import pytest

from tests.corpus.files import EXAMPLES, put, read, refusal, save, tuples
from tests.plain import Plain, assert_exact, vectors

ODD = ["", "New York", "\u200b", " ", "[SEP]", "\n", "can't", ""]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_one_row_for_each_given_word_whatever_it_holds(tmp_path, extract, tiny, name):
    lists = [ODD, [], [""], ["last"]]
    path = save(tmp_path / name, [{"tokens": words, "tags": list(range(len(words)))} for words in lists])
    rows = extract(f"corpus.path={path}", "corpus.words_column=tokens", "corpus.keep_columns=[tags]", static=False)
    expected = [(number, at, word, at) for number, words in enumerate(lists) for at, word in enumerate(words)]
    assert tuples(rows, "doc_index", "word_index", "word", "tags") == expected
    assert [word for word, status in tuples(rows, "word", "status") if status != "no_pieces"] == [
        "New York",
        "[SEP]",
        "can't",
        "last",
    ]
    assert_exact(vectors(rows), Plain(tiny).vectors([" ".join(words) for words in lists], rows))


@pytest.mark.parametrize(
    ("text", "words", "spans"),
    [
        (" I  can't!", ["I", "ca", "n't", "!"], [(1, 2), (4, 6), (6, 9), (9, 10)]),
        ("a  b", ["a", " ", "b"], [(0, 1), (1, 2), (3, 4)]),
        ("the banks, a bank", ["the", "a", "bank"], [(0, 3), (11, 12), (13, 17)]),
        ("😀我们去河边", ["我们", "河边"], [(1, 3), (4, 6)]),
    ],
)
def test_words_are_found_in_the_text_beside_them(tmp_path, text, words, spans):
    (document,) = read(save(tmp_path / "a.jsonl", [{"text": text, "tokens": words}]), words_column="tokens")
    assert (document.text, document.spans) == (text, spans)


def test_lists_as_pandas_writes_them_into_csv(tmp_path):
    frame = pd.DataFrame(
        {"text": ['it\'s "x"'], "tokens": [["it's", '"x"']], "spans": [[(0, 2), (5, 8)]], "tags": [["A", "B"]]}
    )
    frame.to_csv(tmp_path / "a.csv")
    (by_words,) = read(tmp_path / "a.csv", words_column="tokens", keep_columns=("tags",))
    (by_spans,) = read(tmp_path / "a.csv", spans_column="spans", keep_columns=("tags",))
    assert (by_words.words, by_spans.spans) == (["it's", '"x"'], [(0, 2), (5, 8)])
    assert by_words.kept == by_spans.kept == (["A", "B"],)


@pytest.mark.parametrize(
    ("cell", "problem"),
    [("['a' 1]", "holds"), ("a b", "is not a list"), ("[a]", "is not a list"), ("[1]", "holds"), ("[null]", "holds")],
)
def test_a_cell_that_is_no_list_of_words_is_refused(tmp_path, cell, problem):
    message = refusal(put(tmp_path / "a.csv", f"tokens\n{cell}\n"), words_column="tokens")
    assert message.startswith(f"a.csv:2: 'tokens' {problem}")


def test_a_list_in_the_text_column_is_sent_to_words_column(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"text": ["a", "b"]}])
    assert "corpus.words_column" in refusal(path)
    assert read(path, words_column="text")[0].words == ["a", "b"]


def test_mentions_with_their_labels(extract):
    path = EXAMPLES / "corpus-mentions.jsonl"
    rows = extract(f"corpus.path={path}", "corpus.spans_column=spans", "corpus.keep_columns=[label]")
    expected = [(0, "Bank of New York", "ORG"), (1, "New York", "LOC"), (2, "May", "DATE"), (0, "bank", "LOC")]
    assert tuples(rows, "word_index", "word", "label") == expected


def test_spans_may_overlap_repeat_cut_a_word_and_come_in_any_order(tmp_path, extract, tiny):
    texts = ["😀 The riverbank of New York", "no spans", "fish"]
    spans = [[[19, 27], [0, 27], [11, 15], [19, 27], [5, 5], [1, 2], [1, 6]], [], [[0, 4]]]
    path = save(tmp_path / "a.parquet", [{"text": text, "at": at} for text, at in zip(texts, spans, strict=True)])
    rows = extract(f"corpus.path={path}", "corpus.spans_column=at", static=False)
    expected = [(n, at, texts[n][a:b], a, b) for n, pairs in enumerate(spans) for at, (a, b) in enumerate(pairs)]
    assert tuples(rows, "doc_index", "word_index", "word", "start", "end") == expected
    assert rows["status"].to_pylist()[4:6] == ["no_pieces", "no_pieces"]
    assert_exact(vectors(rows), Plain(tiny).vectors(texts, rows))


@pytest.mark.parametrize(
    "value",
    [
        [[2, 6]],
        [2, 6],
        {"start": 2, "end": 6},
        [{"start": 2, "end": 6, "label": "x"}],
        {"start": [2], "end": [6]},
        "[[2, 6]]",
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_shapes_of_a_span(tmp_path, name, value):
    assert read(save(tmp_path / name, [{"text": "a bank", "at": value}]), spans_column="at")[0].spans == [(2, 6)]
