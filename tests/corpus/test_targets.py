"""`words.only`."""

import numpy as np
import pytest

from tests.corpus.files import EXAMPLES, put, read, tuples
from tests.plain import Plain, assert_exact, vectors
from wordtable import WordtableError, open_table
from wordtable.corpus.columns.given import locate_words
from wordtable.corpus.documents import Document
from wordtable.engine import Engine
from wordtable.model.tuned import TunedBackend
from wordtable.settings.schema import WordSettings
from wordtable.words.selection import Selection
from wordtable.words.targets import Targets


def found(documents, entries, rule="unicode"):
    documents = [Document(one) if isinstance(one, str) else one for one in documents]
    rows = Selection(WordSettings(rule=rule), Targets(entries)).find_rows(documents)
    return list(zip(rows.document.tolist(), rows.index.tolist(), rows.words.to_pylist(), strict=True))


@pytest.mark.parametrize(
    ("texts", "entries", "expected"),
    [
        (["Bank banks bank, riverbank bank-note"], ["bank"], [(0, 2, "bank")]),
        (
            ["in New York City"],
            ["York City", "New York City", "York", "New York"],
            [(0, 1, "New York"), (0, 1, "New York City"), (0, 2, "York"), (0, 2, "York City")],
        ),
        (["ha ha ha"], ["ha ha"], [(0, 0, "ha ha"), (0, 1, "ha ha")]),
        (["New \n York", "New", "York", "New, York", "New Yorker"], ["New  York"], [(0, 0, "New \n York")]),
        (["C++ in the U.S. Army"], ["C++", "U.S. Army"], [(0, 0, "C++"), (0, 5, "U.S. Army")]),
        (["今天下午我们去河边散步。"], ["今天下午", "散步"], [(0, 0, "今天下午"), (0, 5, "散步")]),
    ],
)
def test_whole_words_and_phrases_match_with_their_overlaps(texts, entries, expected):
    assert [(number, word) for number, _, word in found(texts, entries)] == [(n, word) for n, _, word in expected]
    if texts[0].isascii():  # elsewhere the count of words is the dictionary's
        assert found(texts, entries) == expected


def test_the_rule_decides_what_a_whole_word_is():
    assert found(["a bank, a bank"], ["a bank"], "whitespace") == [(0, 2, "a bank")]


def test_an_entry_matches_however_the_corpus_divides_it():
    assert found(read(EXAMPLES / "corpus-treebank.conllu"), ["doesn't", "le", "Học sinh đọc"]) == [
        (0, 3, "le"),
        (1, 1, "doesn't"),
        (2, 0, "Học sinh đọc"),
    ]
    assert found([locate_words(["well", "-", "known"], "well-known")], ["well-known"]) == [(0, 0, "well-known")]


def test_empty_given_words_neither_break_nor_double_a_match():
    document = locate_words(["", "New", "", " ", "York", ""], "New  York")
    assert found([document], ["New", "New York", "New York City"]) == [(0, 1, "New"), (0, 1, "New  York")]


def test_spans_are_chosen_and_never_joined():
    document = Document("New York", spans=[(0, 3), (4, 8), (0, 8)])
    assert found([document], ["New York"]) == [(0, 2, "New York")]


def test_targets_with_their_contexts(tmp_path, extract, tiny):
    texts = ["The river bank was steep.", "Nothing here.", "A bank in New York"]
    only = put(tmp_path / "only.txt", "\ufeffbank\r\n\r\n river bank \r\nNew York\r\nbank\r\nabsent")
    corpus = put(tmp_path / "a.txt", "\n".join(texts))
    rows = extract(f"corpus.path={corpus}", f"words.only={only}", "output.context_chars=4", static=False)
    assert tuples(rows, "doc_index", "word_index", "word", "context") == [
        (0, 1, "river bank", "The river bank was"),
        (0, 2, "bank", "ver bank was"),
        (2, 1, "bank", "A bank in "),
        (2, 3, "New York", " in New York"),
    ]
    assert_exact(vectors(rows), Plain(tiny).vectors(texts, rows))


def test_a_target_has_the_tag_of_its_first_word(tmp_path, extract):
    only = put(tmp_path / "only.txt", "fish\npas changé\n")
    rows = extract(f"corpus.path={EXAMPLES}/corpus-treebank.conllu", f"words.only={only}", "corpus.keep_columns=[upos]")
    assert tuples(rows, "word", "upos") == [("pas changé", "ADV"), ("fish", "VERB")]


def test_windows_without_a_target_never_reach_the_model(tmp_path, extract, tiny, monkeypatch):
    seen, states = [], TunedBackend.__call__

    def watched(backend, ids, lengths, wanted=None):
        seen.extend(np.split(ids, np.cumsum(lengths)[:-1]))
        return states(backend, ids, lengths, wanted)

    filler = "the old man and the sea " * 30
    corpus = put(tmp_path / "a.txt", f"{filler}\n{filler}bank {filler}bank\nno target\n")
    overrides = [f"corpus.path={corpus}", "window.size=32"]
    everything = extract(*overrides, static=False)
    embed = Engine.embed

    def embed_watched(*arguments, **options):  # by now the probe has run
        monkeypatch.setattr(TunedBackend, "__call__", watched)
        return embed(*arguments, **options)

    monkeypatch.setattr(Engine, "embed", embed_watched)
    rows = extract(*overrides, f"words.only={put(tmp_path / 'only.txt', 'bank')}", static=False)
    bank = Plain(tiny).tokenizer.convert_tokens_to_ids("bank")
    assert [bank in window for window in seen] == [True, True]
    among_all = everything.filter([word == "bank" for word in everything["word"].to_pylist()])
    assert rows.drop_columns("embedding").equals(among_all.drop_columns("embedding"))
    assert_exact(vectors(rows), vectors(among_all))


def test_targets_that_never_occur_give_a_table_without_rows(tmp_path, extract):
    only = put(tmp_path / "only.txt", "zebra")
    assert len(extract(f"corpus.path={EXAMPLES / 'sample.txt'}", f"words.only={only}", static=False)) == 0
    assert open_table(extract.folder).complete


@pytest.mark.parametrize(
    ("content", "problem"), [(b" \n", "is empty"), (b"caf\xe9", "not UTF-8"), (None, "does not exist")]
)
def test_a_list_that_cannot_be_used_is_refused(tmp_path, extract, content, problem):
    only = put(tmp_path / "only.txt", content) if content else tmp_path / "only.txt"
    with pytest.raises(WordtableError, match=rf"words\.only=.*{problem}"):
        extract(f"corpus.path={EXAMPLES / 'sample.txt'}", f"words.only={only}")
