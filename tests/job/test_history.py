"""A table's history counts what it says that it counts."""

import json

import pytest

from tests.job.nights import add_to, records
from tests.job.tables import manifest
from tests.running import stage


@pytest.mark.parametrize(
    ("keys", "words"),
    [(["stage=documents", "documents.unit=chunk"], 8), (["stage=align", "align.target=other"], 10), ([], 8)],
)
def test_a_run_counts_words_whatever_its_rows_are(keys, words, base, out, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "the old man and the sea are old", "other": "the sea"}))
    stage(*base, *keys, f"corpus.path={tmp_path}/a.jsonl", f"output.dir={out}")
    assert [run["words"] for run in manifest(out)["runs"]] == [words]


def test_a_document_that_is_redone_or_moved_is_not_added(nights):
    first = nights.write("a.jsonl", records(1, 5))
    second = nights.write("b.jsonl", records(2, 3))
    nights.run()
    nights.run("output.drop=[a.jsonl]")
    first.write_text(records(3, 7))
    second = second.rename(nights.folder / "c.jsonl")
    nights.run("output.update=sync")
    add_to(second, records(4, 1))
    nights.write("d.jsonl", records(5, 2))
    nights.run()
    counts = [(one["documents_added"], one["documents_embedded"]) for one in manifest(nights.out)["updates"]]
    assert counts == [(0, 0), (2, 7), (3, 3)]
