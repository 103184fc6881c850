"""The reports on skipped records and files are shared with the table, so they hold nothing that was skipped."""

import json

import pytest

from tests.corpus.files import planned, put, refusal
from wordtable.corpus.formats import arrow

MARK = "s3cr3t"
WORD = "1\tword" + "\t_" * 8 + "\n"
GOOD = {
    "jsonl": '{"text": "word", "at": [0, 4], "w": ["word"], "id": 1}\n',
    "csv": "text,w\nword,['word']\n",
    "conllu": f"# sent_id = 1\n{WORD}\n",
    "conll": "word O\n\n",
}
SPANS, WORDS = {"spans_column": "at"}, {"words_column": "w"}


@pytest.mark.parametrize(
    ("kind", "record", "keys"),
    [
        ("jsonl", {"text": [MARK]}, {}),
        ("jsonl", {"text": {MARK: 1}}, {}),
        ("jsonl", {MARK: "text"}, {}),
        ("jsonl", {"text": "a", "w": MARK}, WORDS),
        ("jsonl", {"text": "a", "w": [[MARK]]}, WORDS),
        ("jsonl", {"text": "a", "w": [MARK]}, WORDS),
        ("jsonl", {"text": "a", "at": [[MARK, 1]]}, SPANS),
        ("jsonl", {"text": MARK, "at": {"start": 0, "end": 6, "text": "other"}}, SPANS),
        ("csv", f"a,['{MARK}' ... 'z']", WORDS),
        ("conllu", MARK, {}),
        ("conllu", WORD.replace("1", MARK), {}),
        ("conllu", WORD.replace("1\tword", f"2\t{MARK}"), {}),
        ("conllu", f"# {MARK} = 1\n{WORD}", {"id_column": "sent_id"}),
        ("conll", f"a O\n{MARK}", {}),
    ],
)
def test_a_skipped_record_is_quoted_only_in_a_refusal(tmp_path, logged, kind, record, keys):
    good = GOOD[kind]
    path = put(tmp_path / f"a.{kind}", good + (record if isinstance(record, str) else json.dumps(record)))
    (report,) = planned(path, max_bad_records=1, **keys)[1].bad_record_reports
    assert report.startswith(f"a.{kind}:{good.count(chr(10)) + 1}: ")
    assert MARK not in report + logged.text
    assert MARK in refusal(path, **keys)


def test_the_numbers_of_a_skipped_record_are_not_reported(tmp_path):
    path = put(tmp_path / "a.jsonl", GOOD["jsonl"] + '{"text": "a", "at": [0, 5550123]}')
    assert "5550123" not in planned(path, max_bad_records=1, **SPANS)[1].bad_record_reports[0]


@pytest.mark.parametrize(
    ("name", "content"), [("b.csv", f"{MARK},2\n"), ("b.txt.gz", f"{MARK}"), ("b.json", f"[{MARK}"), ("b.dat", MARK)]
)
def test_a_skipped_file_is_not_quoted(tmp_path, logged, name, content):
    put(tmp_path / "a.txt", "word")
    (tmp_path / name).write_text(content)
    (report,) = planned(tmp_path, max_bad_files=1)[1].bad_files
    assert report.startswith(name)
    assert MARK[:2] not in report + logged.text  # gzip quotes two bytes


def test_the_message_of_a_library_is_not_passed_on(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise PermissionError(13, "Permission denied", str(tmp_path / "b.parquet"))

    monkeypatch.setattr(arrow.pq, "ParquetFile", fail)
    put(tmp_path / "a.txt", "word")
    put(tmp_path / "b.parquet", "PAR1")
    assert planned(tmp_path, max_bad_files=1)[1].bad_files == [
        "b.parquet cannot be read as parquet (Permission denied)."
    ]
    assert str(tmp_path) in refusal(tmp_path)
