"""Corpora as other tools and people really save them."""

import json

import pytest

from tests.corpus.files import ids, put, read, refusal, save, texts, tuples
from tests.running import refusal as stage_refusal
from tests.running import stage
from wordtable import open_table


def spans(*paths, **keys):
    return [[document.text[start:end] for start, end in document.spans] for document in read(*paths, **keys)]


@pytest.mark.parametrize(
    ("text", "words", "places"),
    [
        ("there is the cat", ["the", "cat"], [(9, 12), (13, 16)]),
        ("I cannot go", ["I", "can", "not", "go"], [(0, 1), (2, 5), (5, 8), (9, 11)]),
        ("bathe the dog", ["the", "dog"], [(6, 9), (10, 13)]),
        ("今天下午", ["天", "下午"], [(1, 2), (2, 4)]),
    ],
)
def test_a_given_word_is_never_placed_inside_another(tmp_path, text, words, places):
    (document,) = read(save(tmp_path / "a.jsonl", [{"text": text, "tokens": words}]), words_column="tokens")
    assert (document.text, document.spans) == (text, places)


def test_stray_quotes_never_join_records(tmp_path):
    path = put(tmp_path / "a.tsv", 'text\tlabel\n"Otters swim\t1\nHerons wait\t0\nso they say"\t1\n')
    assert "corpus.quoted=false" in refusal(path)
    assert texts(path, quoted=False) == ['"Otters swim', "Herons wait", 'so they say"']


@pytest.mark.parametrize(
    "comment", ["# a comment", "# id 5239d808-f300\tdomain=en", "#begin document (bc/cctv); part 000"]
)
def test_a_comment_in_conll_gives_no_row(tmp_path, comment):
    path = put(tmp_path / "a.conll", f"{comment}\notters O\nswim O\n\n# O\n#tag B-X\n")
    assert [document.words for document in read(path)] == [["otters", "swim"], ["#", "#tag"]]


def test_lists_as_numpy_writes_them(tmp_path, extract):
    path = put(tmp_path / "a.csv", "tokens,tags\n['Otters' 'swim'],[1 0]\n")
    rows = extract(f"corpus.path={path}", "corpus.words_column=tokens", "corpus.keep_columns=[tags]")
    assert tuples(rows, "word", "tags") == [("Otters", 1), ("swim", 0)]


@pytest.mark.parametrize(("unit", "start"), [("character", 5), ("utf16", 6), ("byte", 8)])
def test_span_units(tmp_path, unit, start):
    path = save(
        tmp_path / "a.jsonl",
        [{"text": "😀 in Oxford now", "at": [{"start": start, "end": start + 6, "text": "Oxford"}]}],
    )
    assert spans(path, spans_column="at", span_unit=unit) == [["Oxford"]]
    if unit != "character":
        assert "corpus.span_unit" in refusal(path, spans_column="at")


@pytest.mark.parametrize("cell", ["3:9", [[3, 9, "LOC"]], [["3", "9"]], [3, 9], {"start": [3], "end": [9]}])
def test_span_forms(tmp_path, cell):
    assert spans(save(tmp_path / "a.jsonl", [{"text": "In Oxford", "at": cell}]), spans_column="at") == [["Oxford"]]


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.parquet"])
def test_a_span_in_two_columns(tmp_path, name):
    path = save(tmp_path / name, [{"text": "In Oxford", "start1": "3", "end1": "9"}])
    assert spans(path, spans_column="start1:end1") == [["Oxford"]]


@pytest.mark.parametrize(
    "content",
    [
        "id;text\n1;Otters, mostly\n2;swim\n",
        "sep=;\nid;text\n1;Otters, mostly\n2;swim\n",
        "id\ttext\n1\tOtters, mostly\n2\tswim\n",
    ],
)
def test_a_separator_that_the_header_shows_is_just_read(tmp_path, content):
    assert texts(put(tmp_path / "a.csv", content)) == ["Otters, mostly", "swim"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a"])
def test_dotted_names(tmp_path, name):
    path = save(tmp_path / name, [{"translation": {"fr": "la loutre"}, "meta": {"url": "a/1"}, "meta.url": "own"}])
    assert texts(path, text_column="translation.fr") == ["la loutre"]
    assert ids(path, text_column="translation.fr", id_column="meta.url") == ["own"]


def test_public_data_loads_with_keys_alone(data):
    uses = spans(
        f"{data}/dwug_en/data/*/uses.csv", text_column="context", spans_column="indexes_target_token", quoted=False
    )
    assert (len(uses), uses[0]) == (9107, ["afternoon"])
    pairs = spans(data / "mcl-wic/dev.en-en.data", format="json", text_column="sentence1", spans_column="start1:end1")
    first = json.loads((data / "mcl-wic/dev.en-en.data").read_text(encoding="utf-8"))[0]
    assert (len(pairs), pairs[0]) == (1000, [first["sentence1"][int(first["start1"]) : int(first["end1"])]])


def test_what_is_left_out_is_said_and_nothing_else_is(tmp_path, tiny, logged):
    model = [f"model.name={tiny}", "model.static=true"]
    put(tmp_path / "corpus/a.txt", "one")
    put(tmp_path / "corpus/failed/b.txt", "two")
    put(tmp_path / "corpus/failed/.wordtable/logs/run.log", "")
    stage(*model, f"corpus.path={tmp_path}/corpus/a.txt", f"output.dir={tmp_path}/corpus/table")
    stage("stage=export", f"table.path={tmp_path}/corpus/table", f"output.dir={tmp_path}/corpus/export")
    assert texts(tmp_path / "corpus") == ["one", "two"]
    assert all(name in logged.text for name in ("export/vectors.txt", "table/data/train-", "failed/.wordtable"))


def test_skipping_is_not_advised_where_no_record_can_be_read(tmp_path):
    assert "max_bad_records" not in refusal(save(tmp_path / "a.jsonl", [{"body": "one"}, {"body": "two"}]))
    assert "max_bad_records" in refusal(save(tmp_path / "b.jsonl", [{"body": "one"}, {"text": "two"}]))


def test_a_wrong_kept_name_shows_before_the_model_is_looked_for(tmp_path, logged):
    path = save(tmp_path / "a.jsonl", [{"text": "one", "label": 1}])
    stage_refusal(
        f"corpus.path={path}", "corpus.keep_columns=[lable]", "model.name=./absent", f"output.dir={tmp_path}/out"
    )
    assert "no column 'lable'" in logged.text


def test_a_kept_text_is_stored_once_and_the_announced_size_counts_context(tmp_path, extract, logged):
    text = " ".join(f"w{number}" for number in range(3000))
    rows = extract(f"corpus.path={save(tmp_path / 'a.jsonl', [{'text': text}])}", "corpus.keep_columns=[text]")
    assert rows["text"][2999].as_py() == text
    assert open_table(extract.folder).manifest["shards"][0]["bytes"] < 3000 * 200
    extract(f"corpus.path={tmp_path}/a.jsonl", "output.context_chars=2000")
    announced = float(logged.text.rpartition("rows and ")[2].partition("MB")[0]) * 1e6
    assert announced == pytest.approx(open_table(extract.folder).manifest["shards"][0]["bytes"], rel=0.3)


def test_unreadable_files_may_be_skipped_up_to_a_number(tmp_path, extract, tiny):
    put(tmp_path / "a.txt", "one")
    (tmp_path / "b.txt.gz").write_bytes(b"not gzip")
    assert "b.txt.gz cannot be read" in refusal(tmp_path)
    assert tuples(extract(f"corpus.path={tmp_path}", "corpus.max_bad_files=1"), "word") == [("one",)]
    assert "b.txt.gz" in open_table(extract.folder).manifest["bad_files"][0]
    (tmp_path / "c.txt.gz").write_bytes(b"nor this")
    assert "more than corpus.max_bad_files=1" in refusal(tmp_path, max_bad_files=1)
