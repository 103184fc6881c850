"""Ordinary corpora are read rightly without a key. The others are refused once, with advice that works."""

import io
import json
import random
import sys
import zipfile

import pandas as pd
import pytest

from tests.advice import follow_advice
from tests.corpus.files import follow, ids, planned, put, read, read_by, refusal, save, texts, texts_by, tuples
from tests.corpus.test_as_published import pack, save_workbook
from tests.running import stage
from wordtable import WordtableError, open_table
from wordtable.runtime import logs

TEXTS = ["The ferry left before dawn.", "Café owners counted the chairs.", "Rain fell on the quay."]
RECORDS = [{"text": text} for text in TEXTS]


def write_treebank(sentences):
    return "".join(
        f"# text = {text}\n"
        + "".join(f"{number}\t{word}" + "\t_" * 8 + "\n" for number, word in enumerate(text.split(), 1))
        + "\n"
        for text in sentences
    )


def words_by(*arguments):
    return [document.words for document in read_by(*arguments)]


PARAGRAPH = "The ferry left before dawn, and came back at noon."
OUTER_RECORDS = {
    "answers": {"data": [{"title": "Ferry", "parts": [{"context": PARAGRAPH, "qas": [{"at": [{"text": "noon"}]}]}]}]},
    "hashtags": {"posts": [{"id": "1", "body": PARAGRAPH, "entities": {"tags": [{"text": "ferry"}]}}]},
    "no inner records": {"posts": [{"id": "1", "body": PARAGRAPH, "entities": {"tags": []}}]},
    "one post": {"body": PARAGRAPH, "entities": {"tags": [{"text": "ferry"}]}},
    "an array": [{"body": PARAGRAPH, "tags": [{"text": "ferry"}]}],
}


@pytest.mark.parametrize("shape", OUTER_RECORDS)
def test_outer_records_without_the_text_column_are_never_passed_over(shape, tmp_path):
    path = put(tmp_path / "a.json", json.dumps(OUTER_RECORDS[shape]))
    assert ("'context'" if shape == "answers" else "'body'") in refusal(path)
    assert list(follow(path).values()) == [[PARAGRAPH]]


def test_records_below_a_description_or_below_a_record_without_text(tmp_path):
    assert texts(put(tmp_path / "a.json", json.dumps({"about": "Notes from the harbour.", "data": RECORDS}))) == TEXTS
    assert follow(put(tmp_path / "a.json", json.dumps({"text": None, "replies": RECORDS}))) == {
        "corpus.json_key": TEXTS
    }
    assert texts(put(tmp_path / "a.json", json.dumps({"text": PARAGRAPH, "tags": [{"text": "noon"}]}))) == [PARAGRAPH]


def test_a_treebanks_release_gives_each_sentence_once(tmp_path):
    for split, sentences in (("dev", TEXTS[:2]), ("test", TEXTS[2:])):
        put(tmp_path / f"xx-ud-{split}.conllu", write_treebank(sentences))
        put(tmp_path / f"xx-ud-{split}.txt", " ".join(sentences).replace(" the", "\nthe"))
    for name in ("stats.xml", "eval.log", "LICENSE.txt", "README.md", "CONTRIBUTING.md"):
        put(tmp_path / name, "About")
    assert texts(tmp_path) == texts(tmp_path, keep_columns=("upos",)) == TEXTS
    assert texts(tmp_path, limit=3) == TEXTS


def test_only_equal_text_makes_a_file_in_another_format_a_copy(tmp_path):
    save(tmp_path / "a.jsonl", RECORDS * 2)
    save(tmp_path / "a.csv", RECORDS * 2)
    put(tmp_path / "a.txt", "Something else.")
    assert texts(tmp_path) == [*TEXTS * 2, "Something else."]
    put(tmp_path / "a.txt", "\n".join([*TEXTS * 2, "And more."]))
    assert "a.txt starts with the text of" in refusal(tmp_path)


def test_a_repository_gets_one_refusal_with_a_glob_for_its_data(tmp_path):
    for name in (
        "requirements.txt",
        "Makefile",
        "tools/load.py",
        "CODE_OF_CONDUCT.md",
        "DATA_LICENSE.txt",
        "docs/a.md",
    ):
        put(tmp_path / name, "not the corpus")
    save(tmp_path / "data/a.jsonl", RECORDS[:2])
    save(tmp_path / "data/b.jsonl", RECORDS[2:])
    assert f"corpus.path={tmp_path}/data/*.jsonl" in refusal(tmp_path)
    assert follow(tmp_path) == {"corpus.path": TEXTS}


def test_one_refusal_names_every_odd_file(tmp_path):
    save(tmp_path / "a.jsonl", RECORDS)
    odd = {
        "b.pdf": "%PDF-1.7",
        "c.dat": "?",
        "d.txt": "Ann\tB-PER\nleft\tO\n",
        "e.csv": "id,body\n1,Rain fell.\n",
        "f.json": '{"version": 1}',
        "g.parquet": "PAR1",
        "h.zip": "PK",
        "i.txt": "caf\xe9\n".encode("cp1252"),
    }
    for name, content in odd.items():
        put(tmp_path / name, content)
    assert all(name in refusal(tmp_path) for name in odd)
    assert (
        follow(tmp_path)
        == follow(tmp_path, "corpus.max_bad_files=2")
        == {
            "corpus.path": TEXTS,
            "corpus.max_bad_files": TEXTS,
        }
    )


@pytest.mark.parametrize("name", ["old.zip", "old.tar.gz"])
def test_only_equal_bytes_make_a_file_of_an_archive_a_copy(name, tmp_path):
    pack(tmp_path / name, {"a.txt": b"One.", "b.txt": b"Two."})
    put(tmp_path / "a.txt", "Six.")
    put(tmp_path / "unpacked/here/b.txt", "Two.")
    assert texts(tmp_path) == ["Six.", "One.", "Two."]


@pytest.mark.parametrize("ending", [".tar", ".tar.gz"])
def test_joined_tars_are_both_read(ending, tmp_path):
    parts = [pack(tmp_path / f"{name}{ending}", {f"{name}.txt": name.encode()}).read_bytes() for name in ("a", "b")]
    (tmp_path / f"both{ending}").write_bytes(b"".join(parts))
    assert texts(tmp_path / f"both{ending}") == ["a", "b"]
    (tmp_path / f"both{ending}").write_bytes(parts[0] * 2)
    assert "several files named a.txt" in refusal(tmp_path / f"both{ending}")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_that_would_hide_a_file_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "twice.zip", "w") as archive:
        archive.writestr("a.txt", "One.")
        archive.writestr("a.txt", "Two.")
    assert "several files named a.txt" in refusal(tmp_path / "twice.zip")
    parts = [pack(tmp_path / "part.zip", {f"{name}.txt": b"One."}).read_bytes() for name in "ab"]
    assert "several zip archives" in refusal(put(tmp_path / "both.zip", b"".join(parts)))


@pytest.mark.parametrize(
    "content",
    [
        "id\ttext\tlabel\n" + "".join(f"n{number}\t{text}\tyes\n" for number, text in enumerate(TEXTS)),
        "id\tsentence\n" + "".join(f"n{number}\t{text}\n" for number, text in enumerate(TEXTS)),
        "label,Text\n" + "".join(f"yes,{text}\n" for text in TEXTS),
        "".join(f"{text}\t1\n" for text in TEXTS),
        "".join(f"yes\t{text}\n" for text in TEXTS),
    ],
)
def test_a_table_named_as_plain_text(content, tmp_path):
    assert list(follow(put(tmp_path / "a.txt", content)).values()) in (
        [[TEXTS, content.splitlines()]],
        [TEXTS, content.splitlines()],
    )


@pytest.mark.parametrize(
    "content",
    [
        "<!DOCTYPE html>\n<html><body><p>Rain fell.</p></body></html>\n",
        "<html lang=en>\n<p>Rain fell.</p>\n</html>\n",
        "".join(f"__label__yes {text}\n" for text in TEXTS),
        "The/DT ferry/NN left/VBD ./.\n",
        "The_DT ferry_NN left_VBD ._.\nRain_NN fell_VBD\n",
        "\tThe/at ferry/nn left/vbd ./.\n",
    ],
)
def test_markup_that_no_format_reads_must_be_converted(content, tmp_path):
    path = put(tmp_path / "a.txt", content)
    assert "Convert it" in refusal(path)
    assert follow(path) == {"corpus.format": content.splitlines()}


@pytest.mark.parametrize(
    "content",
    [
        "CONTENTS\n\n" + "".join(f"Chapter {number}\n" for number in "I II III IV V VI VII VIII".split()) + "\n\nEnd\n",
        "Part A\nPart B\nPart C\n\nPart D\nPart E\n\nPart F\n",
        "Use <b> for bold, and/or I/O.\nThe text, as it were\n",
        "and/or\nhe/she\nkm/h\n",
        "text\nmore text\n",
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.md"])
def test_prose_that_resembles_markup_is_read(name, content, tmp_path):
    put(tmp_path / "README.md", "About")
    put(tmp_path / name, content)
    assert texts(tmp_path) == list(filter(None, content.splitlines()))


def test_conll_under_the_name_of_a_table(tmp_path):
    path = put(tmp_path / "a.tsv", "Ann\tB-PER\nleft\tO\n\nRain\tO\n")
    assert follow(path, run=words_by) == {"corpus.format": [["Ann", "left"], ["Rain"]]}


@pytest.mark.parametrize(
    ("name", "content", "keys", "right"),
    [
        ("a.conll", "1 Ann B\n2 left O\n3 early O\n", [], {"corpus.columns": ["Ann left early"]}),
        ("a.conll", write_treebank(TEXTS), [], {"corpus.format": TEXTS}),
        ("a.conll", "d 0 0 Ann NNP" + " *" * 7 + "\n", [], {"corpus.columns": ["Ann"]}),
        ("a.conll", "Ann B\n\nBo B\n", ["corpus.context=newdoc"], {"corpus.context": [["Ann", "Bo"]] * 2}),
        ("a.csv", "id,body\n1,Rain fell.\n", [], {"corpus.text_column": ["Rain fell."]}),
        ("a.csv", "7;Rain fell.;yes\n", [], {"corpus.columns": ["Rain fell."]}),
        ("a.tsv", 'text\n"Rain," he said.\n', [], {"corpus.quoted": ['"Rain," he said.']}),
        ("a.csv", 'text\n"A \\"b\\" c"\n', [], {"corpus.escape": ['A "b" c']}),
        ("a.tsv", '1\t"Go on."\n', ["corpus.columns=[id,text]"], {"corpus.quoted": [['"Go on."'], ["Go on."]]}),
        ("a.tsv", '1\t"He said ""go""."\n', [], {"corpus.columns corpus.quoted": ['He said "go".']}),
        ("a.jsonl", json.dumps(RECORDS), [], {"corpus.format": TEXTS}),
        ("a.jsonl", json.dumps(RECORDS, indent=1), [], {"corpus.format": TEXTS}),
        ("a.json", '[[1, "Rain fell."]]', [], {"corpus.columns": ["Rain fell."]}),
        ("a.json", json.dumps({"a": RECORDS[:1], "b": RECORDS[1:]}), [], {"corpus.json_key": [TEXTS[:1], TEXTS[1:]]}),
        ("a.jsonl", '{"id": "a", "body": "Rain fell."}', [], {"corpus.text_column": ["Rain fell."]}),
        ("a.jsonl", '{"text": {"lang": "en", "raw": "Rain fell."}}', [], {"corpus.text_column": ["Rain fell."]}),
        ("a.jsonl", '{"text": [{"by": "Ann", "said": "Rain fell."}]}', [], {"corpus.text_column": ["Rain fell."]}),
        ("a.jsonl", '{"chat": [{"by": "Ann", "said": "Rain fell."}]}', [], {"corpus.text_column": ["Rain fell."]}),
        ("a.jsonl", '{"text": ["Rain", "fell"]}', [], {"corpus.words_column corpus.text_column": ["Rain fell"]}),
        ("a.jsonl", json.dumps({"text": TEXTS}), [], {}),
        ("a.jsonl", '{"text": "teh", "w": ["the"]}', ["corpus.words_column=w"], {"corpus.text_column": ["the"]}),
    ],
)
def test_each_suggestion_leads_to_the_right_text(name, content, keys, right, tmp_path):
    assert follow(put(tmp_path / name, content), *keys) == right


def test_each_suggestion_for_spans_and_lists_leads_to_the_right_rows(tmp_path):
    def spans_by(*arguments):
        return [one.text[start:end] for one in read_by(*arguments) for start, end in one.spans]

    path = save(tmp_path / "a.jsonl", [{"text": "😀 in Oxford now", "at": [6, 12]}])
    assert follow(path, "corpus.spans_column=at", run=spans_by) == {"corpus.span_unit": [["Oxford"], ["xford "]]}
    path = save(tmp_path / "a.jsonl", [{"text": "Café Oxford", "at": [6, 12]}])
    assert follow(path, "corpus.spans_column=at", run=spans_by) == {"corpus.span_unit": ["Oxford"]}
    rows = [{"w": ["a", "b"], "tags": tags} for tags in (["x", "y"], ["x", "y"], ["z"])]
    path = save(tmp_path / "a.jsonl", rows)
    found = follow(
        path, "corpus.words_column=w", "corpus.keep_columns=[tags]", run=lambda *keys: read_by(*keys)[2].kept
    )
    assert found == {"corpus.document_columns": (["z"],)}


def test_the_advice_on_a_saved_data_set_and_on_a_name_that_is_taken(tmp_path, extract):
    path = save(tmp_path / "saved", [{"text": "Rain", "status": "new"}])
    assert follow_advice(texts_by, f"corpus.dataset={path}") == {"corpus.dataset corpus.path": ["Rain"]}
    found = follow(path, "corpus.keep_columns=[status]", run=lambda *keys: tuples(extract(*keys), "word", "my_status"))
    assert found == {"corpus.keep_columns": [("Rain", "new")]}


@pytest.mark.parametrize("lines_before", [0, 20_000])
def test_an_encoding_is_suggested_only_where_it_garbles_nothing(lines_before, tmp_path):
    path = put(tmp_path / "b.txt", ("Rain.\n" * lines_before + "Un café.\n").encode("cp1252"))
    assert follow(path)["corpus.encoding"][-1] == "Un café."
    put(tmp_path / "a.txt", "A naïve plan.\n")
    message = refusal(tmp_path)
    assert "corpus.encoding applies to every file" in message
    assert "Convert this file" in message
    assert all(found == ["A naïve plan."] for found in follow(tmp_path).values())
    assert follow(put(path, "Naïve.\n".encode() + path.read_bytes())) == {}


ROLLING = [["", "the<00:00:01.000><c> ferry</c>"], ["the ferry", " "], ["the ferry", "no"], ["no", " "], ["no", "no"]]


@pytest.mark.parametrize(
    ("cues", "right"),
    [
        ([[line or " " for line in cue] for cue in ROLLING], ["the ferry", "no", "no"]),
        ([["a"], ["a", "b"], ["a", "b", "c"], ["b", "c", "d"]], ["a", "b", "c", "d"]),
        ([["la la"], ["la la"], ["la la"]], ["la la"] * 3),
        ([["No."], ["No.", "Why?"], ["Rain."], ["Oh."]], ["No.", "No.\nWhy?", "Rain.", "Oh."]),
        ([["<ruby>河<rt>かわ</rt>岸<rt>ぎし</ruby>で"]], ["河岸で"]),
    ],
)
def test_subtitles_give_the_text_that_a_viewer_sees_once(cues, right, tmp_path):
    content = "WEBVTT\n\n" + "".join(
        f"00:0{at}.000\t-->\t00:09.000\n" + "\n".join(cue) + "\n\n" for at, cue in enumerate(cues)
    )
    assert texts(put(tmp_path / "a.vtt", content)) == texts(tmp_path / "a.vtt", shard_bytes=1) == right


def test_entities_and_bare_attributes(tmp_path):
    [cue] = read(put(tmp_path / "a.vtt", "00:01.000 --> 00:02.000\n<v A &amp; B>?x&copy=1"), keep_columns=("speaker",))
    assert (cue.text, cue.kept) == ("?x&copy=1", ("A & B",))
    content = "<doc id='1'>\n<p heading>\nAnn&#39;s\tN\n&amp;amp;\tX\ncaf&eacute;\tN\n</p>\n</doc>\n"
    assert [one.words for one in read(put(tmp_path / "a.vrt", content))] == [["Ann's", "&amp;", "café"]]


def test_a_csv_from_pandas_whose_cells_hold_paragraphs(tmp_path):
    cells = ["Dear Bo\nthe ferry left, as usual\nRain fell, and more", "One, two\n\nThree, four\nFive, six"]
    for frame in (pd.DataFrame({"text": cells}), pd.DataFrame({"text": cells, "label": 1})):
        for index in (True, False):
            frame.to_csv(tmp_path / "a.csv", index=index)
            assert texts(tmp_path / "a.csv") == cells


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_file_without_a_kept_column_gives_nulls(ending, tmp_path):
    save(tmp_path / f"a.{ending}", [{"text": "One", "label": "yes"}])
    save(tmp_path / f"b.{ending}", [{"text": "Two"}])
    assert [one.kept for one in read(tmp_path, keep_columns=("label",))] == [("yes",), (None,)]
    assert "no column 'lable'" in refusal(tmp_path, keep_columns=("lable",))


def test_a_workbooks_empty_result_and_its_errors(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", a=[["id", "text"], [1, '=""'], [2, "Rain"], [3, "#N/A"]])
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet] = parts[sheet].replace(b'<c r="B2">', b'<c r="B2" t="str">')  # as Excel saves it
    pack(tmp_path / "a.zip", parts).rename(path)
    assert refusal(path).startswith("a.xlsx:4: 'text' holds a spreadsheet's error")
    assert texts(path, max_bad_records=1) == ["", "Rain"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.parquet"])
def test_several_text_columns_are_joined(name, tmp_path, extract):
    path = save(tmp_path / name, [{"title": "Ferry", "text": "It left."}, {"title": "", "text": "Rain."}])
    rows = extract(f"corpus.path={path}", "corpus.text_column=[title,text]")
    assert tuples(rows, "word", "start") == [("Ferry", 0), ("It", 6), ("left", 9), (".", 13), ("Rain", 0), (".", 4)]
    assert "no column 'titel'" in refusal(path, text_column=("titel", "text"))


CHATS = [
    {
        "id": f"c{number}",
        "messages": [{"role": role, "content": text} for role, text in zip("uau", TEXTS[:count], strict=False)],
    }
    for number, count in enumerate([3, 0, 2])
]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "saved"])
@pytest.mark.parametrize("shard_bytes", [1, 40, 1000])
def test_each_message_of_a_chat_is_a_document(name, shard_bytes, tmp_path):
    keys = {"text_column": "messages.content", "shard_bytes": shard_bytes}
    path = save(tmp_path / name, CHATS)
    documents = read(path, id_column="id", keep_columns=("messages.role", "id"), **keys)
    assert [(one.id, one.text, *one.kept) for one in documents] == [
        (f"{chat['id']}#{at}", message["content"], message["role"], chat["id"])
        for chat in CHATS
        for at, message in enumerate(chat["messages"])
    ]
    assert [str(one.type) for one in planned(path, keep_columns=("messages.role",), **keys)[1].kept] == ["string"]
    assert ids(path, **keys)[1].endswith(":1#1")


WRITERS = {
    "a.txt": lambda texts: "\n".join(texts),
    "a.md": lambda texts: "\r\n\r\n".join(texts),
    "a.txt.gz": lambda texts: "\n".join(texts).encode("utf-16"),
    "a.csv": lambda texts: "Notes\n" + pd.DataFrame({"Text": texts}).to_csv(sep=";"),
    "b.csv": lambda texts: pd.DataFrame({"text": texts}).to_csv().encode("utf-8-sig"),
    "a.tsv": lambda texts: pd.DataFrame({"text": texts}).to_csv(sep="\t"),
    "a.jsonl.zst": lambda texts: pd.DataFrame({"text": texts}).to_json(orient="records", lines=True),
    "lines.json": lambda texts: pd.DataFrame({"text": texts}).to_json(orient="records", lines=True),
    "texts.json": json.dumps,
    "nested.json": lambda texts: json.dumps({"about": "Some notes", "data": [{"text": text} for text in texts]}),
    **{
        f"{orient}.json": lambda texts, orient=orient: pd.DataFrame({"text": texts}).to_json(orient=orient)
        for orient in ("columns", "index", "split", "table", "records")
    },
    "a.parquet": lambda texts: pd.DataFrame({"text": texts}).to_parquet(),
    "a.xlsx": lambda texts: (pd.DataFrame({"text": texts}).to_excel(book := io.BytesIO()), book.getvalue())[1],
    "a.conllu": write_treebank,
    "a.conll": lambda texts: "\n".join("".join(f"{word}\tO\n" for word in text.split()) for text in texts),
    "a.vrt": lambda texts: "".join(
        "<s>\n" + "".join(f"{word}\tX\n" for word in text.split()) + "</s>\n" for text in texts
    ),
    "a.srt": lambda texts: "".join(f"{at}\n00:00:01,000 --> 00:00:02,000\n{text}\n\n" for at, text in enumerate(texts)),
}


@pytest.mark.parametrize("seed", range(8))
def test_the_same_documents_give_the_same_words_in_every_format_and_layout(seed, tmp_path):
    draw = random.Random(seed)
    words = ["the", "Ferry", "naïve", "河", "😀", "it's", '"so"', "a,b", "x;y", "007", "NA", "1.5", "C:\\new", "|", "."]
    documents = [" ".join(["Rain", *draw.choices(words, k=draw.randint(1, 30))]) for _ in range(draw.randint(2, 30))]
    for name, write in WRITERS.items():
        loose = put(tmp_path / name / "folder" / name, write(documents))
        layouts = [loose, loose.parent, loose.parent / "*"]
        layouts += [pack(tmp_path / name / packed, {name: loose.read_bytes()}) for packed in ("in.zip", "in.tar.gz")]
        for path in layouts:
            assert texts(path, shard_bytes=draw.choice([1, 100, 10_000])) == documents, path


def test_the_log_says_how_files_are_read_and_holds_none_of_their_text(tmp_path, extract, logged, capsys):
    put(tmp_path / "train.csv", "Notes\nid;Text\n1;Quokkas swim.\n")
    put(tmp_path / "test.txt", "Herons wait.")
    put(tmp_path / "README.md", "About")
    extract(f"corpus.path={tmp_path}")
    assert "1 file as csv, divided by ';', from line 2, with the text in 'Text', into the split train" in logged.text
    assert "1 file as text, by line, into the split test: test.txt" in logged.text
    assert "describe the corpus: README.md" in logged.text
    assert "Quokkas" not in logged.text + "".join(capsys.readouterr())
    reading = open_table(extract.folder).manifest["inputs"][0]["reading"]
    assert reading == {"format": "csv", "encoding": "utf-8", "text_column": "Text", "skip_rows": 1, "delimiter": ";"}


def test_a_terminal_shows_the_first_document_and_no_stored_log_does(tmp_path, tiny, capsys, monkeypatch):
    monkeypatch.setattr(logs.logging.getLogger("wordtable"), "handlers", [logs._StderrHandler()])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    path = put(tmp_path / "a.jsonl", '{"text": "Quokkas \\u001b[2J swim."}\n')
    keys = [f"corpus.path={path}", f"model.name={tiny}", "model.static=true", f"output.dir={tmp_path}/out"]
    stage(*keys)
    assert "The first document, a.jsonl:1: Quokkas \\x1b[2J swim." in capsys.readouterr().err
    put(path, '{"text": "Rain"}\n' * 5000 + '{"text": ["Quokkas"]}\n')
    with pytest.raises(WordtableError, match="Quokkas"):
        stage(*keys, "output.overwrite=true")
    stored = [one for one in (tmp_path / "out/.wordtable").rglob("*") if one.is_file()]
    assert any(b"holds what is not text" in one.read_bytes() for one in stored)
    assert not any(b"Quokkas" in one.read_bytes() for one in stored)


def test_plan_only_prints_three_documents_of_each_split_with_their_words(tmp_path, tiny, capsys):
    for name in ("train/a.txt", "train/b.txt"):
        put(tmp_path / "in" / name, f"It's {name[6]}.\nSecond.\n")
    put(tmp_path / "in/test/c.conll", "New_York B\n")
    stage(f"corpus.path={tmp_path}/in", f"model.name={tiny}", f"output.dir={tmp_path}/out", "worker.plan_only=true")
    assert capsys.readouterr().out.splitlines()[:10] == [
        "The first documents of the split train:",
        *("  train/a.txt:1: It's a.", "    words: It's | a | ."),
        *("  train/a.txt:2: Second.", "    words: Second | ."),
        *("  train/b.txt:1: It's b.", "    words: It's | b | ."),
        "The first documents of the split test:",
        *("  test/c.conll:1: New_York", "    words: New_York"),
    ]
