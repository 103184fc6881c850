"""Treebanks and tagged columns give exactly their words."""

import pytest

from tests.corpus.files import EXAMPLES, ids, put, read, refusal, tuples
from tests.plain import Plain, assert_exact, vectors

TREEBANK = EXAMPLES / "corpus-treebank.conllu"
SENTENCES = ["Le prix du café n'a pas changé.", "Ann doesn't fish, but Bo does.", "Học sinh đọc sách."]


def syntactic_words(path):
    rows = []
    for sentence in path.read_text("utf-8").split("\n\n"):
        lines = sentence.split("\n")
        name = next((line.removeprefix("# sent_id = ") for line in lines if line.startswith("# sent_id")), None)
        cells = [line.split("\t") for line in lines]
        rows += [(name, int(row[0]) - 1, row[1], row[3], row[2]) for row in cells if row[0].isdigit()]
    return rows


@pytest.mark.parametrize(
    "name", ["en_ewt-ud-dev", "fr_gsd-ud-dev", "th_pud-ud-test", "vi_vtb-ud-dev", "zh_gsdsimp-ud-dev"]
)
def test_a_treebank_gives_its_syntactic_words(data, extract, name):
    path = data / "ud" / f"{name}.conllu"
    rows = extract(f"corpus.path={path}", "corpus.keep_columns=[upos,lemma]", "words.max_unknown=1")
    assert tuples(rows, "doc_id", "word_index", "word", "upos", "lemma") == syntactic_words(path)


def test_wnut17_gives_its_tokens_and_tags(data, extract):
    path = data / "wnut17" / "emerging.dev.conll"
    sentences = path.read_text("utf-8").strip("\n").split("\n\n")
    expected = [(number, *line.split("\t")) for number, lines in enumerate(sentences) for line in lines.split("\n")]
    assert tuples(extract(f"corpus.path={path}", "corpus.keep_columns=[tag]"), "doc_index", "word", "tag") == expected


def test_multiword_tokens_empty_nodes_and_words_with_spaces(extract, tiny):
    rows = extract(f"corpus.path={TREEBANK}", "corpus.keep_columns=[UPOS,lemma,head,text]", static=False)
    assert tuples(rows, "doc_id", "word_index", "word", "UPOS", "lemma") == syntactic_words(TREEBANK)
    places = tuples(rows, "word", "start", "end", "head")
    assert places[2:4] == [("de", 8, 10, 5), ("le", 8, 10, 5)]
    assert places[11:13] == [("does", 4, 8, 4), ("n't", 8, 11, 4)]
    assert places[19] == ("Học sinh", 0, 8, 2)
    assert rows["status"].to_pylist()[1:5] == ["ok", "shared", "shared", "ok"]
    assert rows["text"].unique().to_pylist() == SENTENCES
    assert_exact(vectors(rows), Plain(tiny).vectors(SENTENCES, rows))


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content.replace("# text =", "# note ="),
        lambda content: content.replace("SpaceAfter=No", "_"),
        lambda content: "\ufeff" + content.replace("\n", "\r\n").rstrip(),
        lambda content: "# newdoc\n\n" + content.replace("\n\n", "\n \n\n"),
    ],
    ids=["SpaceAfter alone", "text alone", "from Windows", "loose lines"],
)
def test_the_true_spacing_is_found(tmp_path, change):
    found = read(put(tmp_path / "a.conllu", change(TREEBANK.read_text("utf-8"))))
    assert [document.text for document in found] == SENTENCES
    assert [(one.words, one.spans) for one in found] == [(one.words, one.spans) for one in read(TREEBANK)]


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Ann\tAnn", "Ann Ann", "9 fields"),
        ("7\tBo", "8\tBo", "ID 7"),
        ("2-3\t", "2-30\t", "range"),
        ("7\tBo", "x\tBo", "ID"),
    ],
)
def test_a_broken_sentence_is_a_broken_record(tmp_path, old, new, problem):
    path = put(tmp_path / "a.conllu", TREEBANK.read_text("utf-8").replace(old, new))
    assert refusal(path).startswith("a.conllu:15: ")
    assert problem in refusal(path)
    assert ids(path, max_bad_records=1) == ["fr-1", "vi-1"]


@pytest.mark.parametrize("keys", [{"keep_columns": ("pos",)}, {"id_column": "pos"}])
def test_a_missing_field_gets_the_list(keys):
    message = refusal(TREEBANK, **keys)
    assert "no column 'pos'" in message
    assert "'upos'" in message


@pytest.mark.parametrize(
    "content",
    [
        "#tag\tO\nParis\tB-LOC\n\n#\tO\n",
        "#tag O\nParis   B-LOC \n\n\n# O",
        "#tag\tO\t\r\nParis\tB-LOC\t\r\n\t\r\n#\tO\t\r\n",
        "-DOCSTART- -X- -X- O\n\n#tag NN B-NP O\nParis NNP I-NP B-LOC\n\n# SYM O O\n",
        "# newdoc\n# id = 1\n#tag\tO\nParis\tB-LOC\n\n#\tO\n",
    ],
    ids=["tabs", "spaces", "tabs at the end", "CoNLL-2003", "comments"],
)
def test_tagged_columns(tmp_path, content):
    found = [
        (one.text, one.words, *one.kept) for one in read(put(tmp_path / "a.conll", content), keep_columns=("tag",))
    ]
    assert found == [("#tag Paris", ["#tag", "Paris"], ["O", "B-LOC"]), ("#", ["#"], ["O"])]


@pytest.mark.parametrize(
    "content", ["a\tO\n\xa0\tO\n\u200b\tO\nb\tO\n", "a O\n\xa0 O\n\u200b O\nb O\n", "a\n\xa0\n\u200b\nb\n"]
)
def test_invisible_words_are_words(tmp_path, content):
    assert [one.words for one in read(put(tmp_path / "a.conll", content))] == [["a", "\xa0", "\u200b", "b"]]


def test_numbered_columns_must_be_named(tmp_path):
    path = put(tmp_path / "a.conll", "1 We PRON\n2 sat VERB\n3 down ADV\n")
    assert "corpus.columns=[id,word,tag]" in refusal(path)
    (document,) = read(path, columns=("id", "word", "pos"), keep_columns=("pos",))
    assert (document.text, document.kept) == ("We sat down", (["PRON", "VERB", "ADV"],))
    assert "corpus.format=conllu" in refusal(TREEBANK, format="conll")


def test_a_sentence_may_start_by_counting(tmp_path):
    assert read(put(tmp_path / "a.conll", "1 CD O\n2 CD O\n3 CD O\ngo VB O\n"))[0].words == ["1", "2", "3", "go"]


def test_a_line_without_its_tag_is_a_broken_record(tmp_path):
    assert refusal(put(tmp_path / "a.conll", "a\tO\n\nb\tO\nc\n")).startswith(
        "a.conll:3: a line has 1 columns where 2 are expected: that of 'c'"
    )
