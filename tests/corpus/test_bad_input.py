"""Files as people save them give the clean result or a message that names the cause; broken ones never pass."""

import json
import re

import pytest

from tests.corpus.files import COMPRESSORS, follow, planned, put, read, refusal, save, texts, tuples
from tests.running import command
from wordtable import open_table
from wordtable.corpus.documents import MAX_DOCUMENT_CHARS, MAX_TEXT_BYTES

TEXTS = ["Un café, merci", "NA", "007"]
CLEAN = {
    "a.txt": "Un café, merci\nNA\n007\n",
    "a.csv": 'id,text\n1,"Un café, merci"\n2,NA\n3,007\n',
    "a.tsv": "id\ttext\n1\tUn café, merci\n2\tNA\n3\t007\n",
    "a.jsonl": '{"text": "Un café, merci"}\n{"text": "NA"}\n{"text": "007"}\n',
    "a.json": '[{"text": "Un café, merci"},\n{"text": "NA"},\n{"text": "007"}]\n',
}
HABITS = {
    "byte-order mark": lambda content: "\ufeff" + content,
    "CRLF": lambda content: content.replace("\n", "\r\n"),
    "CR": lambda content: content.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "blank lines": lambda content: "\n" + content.replace("\n", "\n \n\n"),
    "typed header": lambda content: content.replace("text", " Text"),
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("name", CLEAN)
def test_habits_change_nothing(tmp_path, name, habit):
    assert texts(put(tmp_path / name, HABITS[habit](CLEAN[name]))) == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        'id,text\n,\n1,"Un café, merci"\n , \n2,NA\n"",""\n3,007\n,\n',
        'id,text,,\n1,"Un café, merci",,\n2,NA\n3,007,,,\n',
        '\ufeff"text","id"\n"Un café, merci","1"\n"NA","2"\n"007","3"\n',
        '"id", "text", x\n1, "Un café, merci", a\n2, NA, b\n3, 007, c\n',
    ],
    ids=["empty rows", "empty columns", "all quoted", "a space after each comma"],
)
def test_ways_to_write_a_csv_change_nothing(tmp_path, content):
    assert texts(put(tmp_path / "a.csv", content)) == TEXTS


def test_a_record_with_empty_text_is_a_document(tmp_path):
    assert texts(put(tmp_path / "a.csv", "id,text\n1,\n2,b\n")) == ["", "b"]
    assert texts(put(tmp_path / "a.jsonl", '{"text": null}\n{"text": ""}\n{"text": "b"}')) == ["", "", "b"]


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("id;text\n1;Un café, merci\n2;NA\n3;007\n", {"delimiter": ";"}),
        ('"id";"text"\n1;"Un café, merci"\n2;"NA"\n3;"007"\n', {"delimiter": ";"}),
        (CLEAN["a.tsv"], {"delimiter": "tab"}),
        ("Orders\nid;Text\n1;Un café, merci\n2;NA\n3;007\n", {"skip_rows": 1, "delimiter": ";"}),
        ('"Spring" orders\n' + CLEAN["a.csv"], {"skip_rows": 1}),
        ("sep=;\nid;Text\n1;Un café, merci\n2;NA\n3;007\n", {"skip_rows": 1, "delimiter": ";"}),
    ],
)
def test_a_separator_that_is_beyond_doubt_needs_no_key(tmp_path, content, keys):
    assert texts(put(tmp_path / "a.csv", content)) == texts(tmp_path / "a.csv", **keys) == TEXTS


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("Orders, May\n\n" + CLEAN["a.csv"], {"skip_rows": 2}),
        ("Orders;May\nid;Text\n1;Un café, merci\n2;NA\n3;007\n", {"skip_rows": 1, "delimiter": ";"}),
    ],
)
def test_the_message_gives_the_keys_that_mend_a_csv(tmp_path, content, keys):
    path = put(tmp_path / "a.csv", content)
    assert follow(path) == {"corpus.skip_rows": TEXTS}
    assert texts(path, **keys) == TEXTS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", CLEAN)
def test_another_encoding_must_be_named_unless_the_first_bytes_do(tmp_path, name, encoding):
    path = put(tmp_path / name, CLEAN[name].encode(encoding))
    if encoding == "cp1252":
        assert re.match(rf"{name}.*corpus\.encoding", refusal(path))
        assert follow(path) == {"corpus.encoding": TEXTS}
    else:
        assert texts(path, shard_bytes=1) == TEXTS
    assert texts(path, encoding=encoding, shard_bytes=1) == TEXTS


@pytest.mark.parametrize("name", CLEAN)
def test_a_file_marked_as_utf8_is_not_read_as_something_else(tmp_path, name):
    assert texts(put(tmp_path / name, "\ufeff" + CLEAN[name]), encoding="cp1252") == TEXTS


def test_a_stray_byte_is_found_on_its_line(tmp_path):
    path = put(tmp_path / "a.txt", b"fine\n" * 5000 + b"caf\xe9\nlast\n")
    assert refusal(path).startswith("a.txt:5001: it is not UTF-8")
    assert texts(path, max_bad_records=1)[-2:] == ["fine", "last"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.parquet", "saved"])
def test_a_missing_column_gets_the_list(tmp_path, name):
    path = save(tmp_path / name, [{"body": "a", "year": "2024"}])
    for keys in [{}, {"id_column": "x"}, {"keep_columns": ("x",)}, {"spans_column": "x"}, {"words_column": "x"}]:
        message = refusal(path, **keys, text_column="body" if keys else "text")
        assert f"(corpus.{next(iter(keys), 'text_column')}). The columns are: 'body', 'year'" in message


def test_two_columns_of_one_name_are_refused_unless_one_is_exact(tmp_path):
    assert "2 columns are named 'text'" in refusal(put(tmp_path / "a.csv", "text,text\na,b\n"))
    assert texts(put(tmp_path / "a.csv", "Text,text\na,b\n")) == ["b"]


BROKEN = {
    "not valid JSON": '{"text": "a", ',
    "not a JSON object": '"a"',
    "lone surrogate": r'{"text": "a \ud83d", "spans": []}',
    "not text": '{"text": 7, "spans": []}',
    "no column 'text'": '{"spans": []}',
    "outside its text": '{"text": "abc", "spans": [[1, 4]]}',
    "ends before it starts": '{"text": "abc", "spans": [[2, 1]]}',
    "whole numbers": '{"text": "abc", "spans": [[0, 1.5]]}',
    "not a list": '{"text": "abc", "spans": 3}',
    "levels deep": "[" * 100_000,
}
GOOD = '{"text": "good", "spans": [[0, 4]]}\n'


@pytest.mark.parametrize("problem", BROKEN)
def test_a_broken_record_stops_the_run_with_file_and_line(tmp_path, problem):
    put(tmp_path / "x" / "a.jsonl", f"{GOOD}\n{BROKEN[problem]}\n{GOOD}")
    assert re.match(rf"x/a\.jsonl:3: .*{problem}.*\n.*max_bad_records", refusal(tmp_path, spans_column="spans"))


def test_broken_records_are_skipped_reported_and_counted(tmp_path, extract, logged):
    path = put(tmp_path / "a.jsonl", GOOD + "\n".join(BROKEN.values()) + "\n" + GOOD)
    rows = extract(f"corpus.path={path}", "corpus.spans_column=spans", f"corpus.max_bad_records={len(BROKEN)}")
    assert tuples(rows, "doc_index", "word") == [(0, "good"), (len(BROKEN) + 1, "good")]
    manifest = open_table(extract.folder).manifest
    assert (manifest["documents"], manifest["bad_records"]) == (2, len(BROKEN))
    assert all(f"Skipped a.jsonl:{line}:" in logged.text for line in range(2, len(BROKEN) + 2))
    assert "more than corpus.max_bad_records=3" in refusal(path, spans_column="spans", max_bad_records=3)


@pytest.mark.parametrize("keys", [{"id_column": "x"}, {"keep_columns": ("x",)}, {"words_column": "x"}])
def test_a_lone_surrogate_in_any_column_is_a_broken_record(tmp_path, keys):
    value = r'"\udc00"' if "id_column" in keys else r'["\udc00"]'
    assert "a.jsonl:1: it holds a lone surrogate" in refusal(
        put(tmp_path / "a.jsonl", f'{{"text":"a","x":{value}}}'), **keys
    )


def test_a_row_with_too_many_or_too_few_cells_is_a_broken_record(tmp_path):
    path = put(tmp_path / "a.csv", "text,label\nyes, please,x\nalone\nfine,y\n")
    assert refusal(path).startswith("a.csv:2: it has 3 cells")
    assert [(document.index, document.text) for document in read(path, max_bad_records=2)] == [(2, "fine")]


@pytest.mark.parametrize("rest", ["c,3\n", '"c",3\n'])
def test_an_open_quote_never_merges_rows(tmp_path, rest):
    path = put(tmp_path / "a.csv", 'text,n\na,1\n"b,2\n' + rest)
    assert refusal(path, max_bad_records=9).startswith("a.csv:3: a quote is left open")


@pytest.mark.parametrize("content", ['[{"text": "a"},\n{"text": "b"}', '[{"text": "a"}]\n[{"text": "b"}'])
def test_a_broken_array_is_never_a_shorter_corpus(tmp_path, content):
    assert refusal(put(tmp_path / "a.json", content), max_bad_records=9).startswith("a.json:2: it is not valid JSON")


@pytest.mark.parametrize("name", [*(f"a.jsonl{compression}" for compression in COMPRESSORS), "a.parquet"])
def test_a_cut_off_file_is_an_error_that_names_it(tmp_path, name):
    put(tmp_path / "0.txt", "a whole file")
    path = save(tmp_path / name, [{"text": str(number**3)} for number in range(2000)])
    whole = path.read_bytes()
    for length in (0, 1, 12, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert refusal(tmp_path, max_bad_records=9).startswith(f"{name} cannot be read"), length


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", ""),
        ("a.txt", "\ufeff \n\n"),
        ("a.csv", "text\n"),
        ("a.csv", ""),
        ("a.json", "[]"),
        ("a.jsonl", "broken"),
    ],
)
def test_an_empty_corpus_is_an_error(tmp_path, name, content):
    assert "The corpus is empty" in refusal(put(tmp_path / name, content), max_bad_records=1)


@pytest.mark.slow
def test_the_command_shows_a_message_without_a_traceback(tmp_path):
    done = command(f"corpus.path={put(tmp_path / 'a.csv', 'id;body')}", f"output.dir={tmp_path / 'out'}")
    assert done.returncode == 1
    start, error, _ = done.stderr.splitlines()
    assert "Starting stage=extract" in start
    assert error.startswith("error: a.csv:1: there is no column 'text'")


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.json", "a.parquet"])
@pytest.mark.slow
def test_a_document_over_the_limit_is_refused(tmp_path, name):
    text = "a" * (MAX_DOCUMENT_CHARS + 1)
    path = put(tmp_path / name, text) if name == "a.txt" else save(tmp_path / name, [{"text": text}])
    assert re.match(rf"{name}:\d: .*limit of 20,000,000 characters", refusal(path))


def test_a_text_of_wide_characters_is_limited_by_its_bytes(tmp_path):
    line = "河" * (MAX_TEXT_BYTES // 6) + "\n"
    path = put(tmp_path / "a.txt", line * 2)
    assert planned(path, unit="file")[1].records == 1
    put(path, line * 2 + "河")
    assert planned(path, unit="line")[1].records == 3
    assert re.match(r"a.txt:1: a record .* 25,000,000 bytes.*\n.*corpus.unit", refusal(path, unit="file"))
    assert re.match(r"a.txt:3: a group of corpus.context .* bytes", refusal(path, unit="line", context="file"))


def test_the_limit_holds_for_a_document_of_many_lines(tmp_path):
    line = "a" * 9999 + "\n"
    path = put(tmp_path / "a.txt", line * (MAX_DOCUMENT_CHARS // len(line)))
    assert planned(path, unit="file")[1].records == 1
    assert "corpus.unit" in refusal(put(path, path.read_text() + line), unit="paragraph")


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_nesting_up_to_the_limit_is_read(tmp_path, name):
    def nested(levels):
        return save(tmp_path / name, [{"text": "a", "x": json.loads("[" * (levels - 1) + "]" * (levels - 1))}])

    assert texts(nested(100)) == ["a"]
    assert f"{name}:1: it is nested more than 100 levels" in refusal(nested(101))


def test_arrays_that_were_joined_are_all_read(tmp_path):
    assert texts(put(tmp_path / "a.json", '[{"text": "a"}]\n[{"text": "b"}]')) == ["a", "b"]
