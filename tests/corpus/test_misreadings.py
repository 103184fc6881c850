"""Input that could be read as something that it is not gets a refusal whose advice works."""

import pytest

from tests.corpus.files import planned, put, read, refusal, save, texts
from wordtable.corpus.decision.decide import decide
from wordtable.corpus.decision.existing import ExistingTable
from wordtable.corpus.listing.files import list_files
from wordtable.settings.schema import CorpusSettings

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'3f' * 32}\nsize 10797148\n"
TREEBANK = "# text = Otters swim\n" + "".join(
    f"{number}\t{word}" + "\t_" * 8 + "\n" for number, word in enumerate(["Otters", "swim"], 1)
)


@pytest.mark.parametrize("unit", ["line", "paragraph", "file"])
@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("conll", "Otters\tB-ANIMAL\nswim\tO\n"),
        ("conll", "-DOCSTART- -X- -X- O\n\nOtters NNS B-NP O\nswim VBP B-VP O\n"),
        ("conll", "\ufeffOtters NOUN\r\nswim VERB\r\n"),
        ("conll", "Otters\tSUBST\nswim\tVVFIN\n\n" * 3),
        ("conllu", TREEBANK),
        ("jsonl", '{"text": "Otters swim"}\n'),
        ("jsonl", '{"text": "Otters swim", "long": "' + "x" * 20_000 + '"}\n'),
        ("json", '[\n  {\n    "text": "Otters swim"\n  }\n]'),
    ],
    ids=lambda value: value[:20],
)
def test_another_format_named_as_plain_text(tmp_path, kind, content, unit):
    path = put(tmp_path / "a.txt.gz", content)
    assert f"set corpus.format={kind}." in refusal(path, unit=unit, limit=1)
    assert texts(path, format=kind)[0] == texts(put(tmp_path / f"a.{kind}", content))[0] == "Otters swim"
    assert texts(path, format="text", unit="file") == [content.lstrip("\ufeff").replace("\r", "")]


@pytest.mark.parametrize(
    "content",
    [
        "Jackie O\n",
        "Take Vitamin B-complex\nand drink a lot\nof water\n",
        "Otters swim .\nHerons wait .\nFish flee .\n",
        "cat\tdog\t7.3\ncup\tmug\t9.1\n",
        "Paris\tFR\nBonn\tDE\nRome\tIT\n",
        'Send this:\n{"a": 1}\nand wait.\n',
        "CHAPTER I\n\nCHAPTER II\n\nCHAPTER III\n\n",
        "# only a heading\n",
        POINTER + "is what a pointer looks like.\n",
    ],
)
def test_plain_text_that_resembles_a_format_needs_no_key(tmp_path, content):
    assert texts(put(tmp_path / "a.txt", content)) == [line for line in content.splitlines() if line]


def test_conll_named_as_plain_text_in_a_data_set(tmp_path):
    put(tmp_path / "train.txt", "Otters B-ANIMAL\nswim O\n")
    assert "corpus.format=conll" in refusal(dataset=str(tmp_path))
    assert texts(dataset=str(tmp_path), format="conll") == ["Otters swim"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.json", "a.conll", "a.parquet", "a.txt.gz"])
def test_a_git_lfs_pointer(tmp_path, name):
    (tmp_path / name).write_text(POINTER)
    assert "git lfs pull" in refusal(tmp_path, max_bad_records=9)
    assert "git lfs pull" in refusal(tmp_path, format="text")
    put(tmp_path / "b.txt", "text")
    assert "Git LFS pointer" in planned(tmp_path, max_bad_files=1)[1].bad_files[0]


def test_a_stray_quote_in_a_csv(tmp_path):
    path = put(tmp_path / "a.csv", 'id,text\n1,"Otters swim\n2,Herons wait\n3,a pipe of 5"\n4,last\n')
    assert refusal(path, max_bad_records=9).startswith("a.csv:2: a quote joins the lines up to 4")
    assert texts(path, quoted=False) == ['"Otters swim', "Herons wait", 'a pipe of 5"', "last"]
    assert texts(path, quoted=True) == ["Otters swim\n2,Herons wait\n3,a pipe of 5", "last"]


@pytest.mark.parametrize("cell", ["Hello\nBye, Ann", "Hello\n\nBye, Ann", "Dear Bo,\nall is well\nBye, Ann", "a\nb\nc"])
def test_ordinary_cells_with_line_breaks(tmp_path, cell):
    assert texts(save(tmp_path / "a.csv", [{"id": 1, "text": cell}])) == [cell]


def test_newdoc_without_any_mark(tmp_path):
    path = put(tmp_path / "a.conll", "one O\n\ntwo O\n")
    assert "corpus.context=file" in refusal(path, context="newdoc")
    assert [document.continues for document in read(path, context="file")] == [False, True]
    assert [document.continues for document in read(path)] == [False, False]


@pytest.mark.parametrize(
    ("name", "content", "key", "value"),
    [
        ("a.jsonl", '{"text": "one"}', "unit", "paragraph"),
        ("a.txt", "title\none", "skip_rows", 1),
        ("a.txt", "1;one", "delimiter", ";"),
        ("a.csv", "text\none", "columns", ("word", "tag")),
        ("a.conllu", TREEBANK, "text_column", "text_en"),
    ],
)
def test_a_key_that_the_format_cannot_obey(tmp_path, name, content, key, value):
    path = put(tmp_path / name, content)
    assert refusal(path, **{key: value}).startswith((f"corpus.{key} does not apply", f"corpus.{key} has no text"))
    assert texts(path)
    settings = CorpusSettings(path=(str(path),), **{key: value})
    kept_by_a_table = decide(list_files(settings), settings, {}, ExistingTable()).require()
    assert [document.text for document in kept_by_a_table.documents()] == texts(path)


def test_a_key_that_changes_nothing_or_serves_other_files_is_taken(tmp_path, logged):
    path = save(tmp_path / "a.parquet", [{"text": "one"}])
    assert texts(path, encoding="cp1252", quoted=False, delimiter=";", span_unit="byte") == ["one"]
    assert logged.text.count("changes nothing") == 4
    put(tmp_path / "b.txt", "two\nthree")
    assert texts(tmp_path, unit="file") == ["one", "two\nthree"]


def test_a_document_column_that_is_not_kept(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"words": ["a", "b"], "topics": ["x", "y"]}])
    keys = {"words_column": "words", "keep_columns": ("topics as about",)}
    assert "one of topics" in refusal(path, document_columns=("about",), **keys)
    assert not planned(path, document_columns=("topics",), **keys)[1].kept[0].per_row
