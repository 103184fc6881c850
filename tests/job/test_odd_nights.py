"""Whatever happens to the files from night to night, the table is that of a fresh run on the same records."""

import gzip
import os

import pytest

from tests.job.nights import add_to, records
from tests.job.tables import manifest
from tests.running import refusal, stage
from wordtable import open_table

both_stages = pytest.mark.parametrize("name", ["extract", "types"])


@both_stages
@pytest.mark.parametrize(("file", "text"), [("1.jsonl", records(1, 4)), ("1.txt", "the bank\nold man river\nsea\n")])
@pytest.mark.parametrize("missing", [1, 9])
def test_a_file_that_was_caught_in_mid_copy(nights, name, file, text, missing):
    nights.keys.append(f"stage={name}")
    nights.write(file, text[:-missing])
    nights.run()
    nights.write(file, text)
    nights.run()
    nights.assert_like_one_go()
    assert manifest(nights.out)["bad_record_reports"] == []


@both_stages
def test_a_file_that_grows_and_is_then_compressed(nights, name):
    nights.keys.append(f"stage={name}")
    nights.run_nights(2)
    (nights.folder / "1.jsonl").unlink()
    nights.write("1.jsonl.gz", gzip.compress((records(1, 3) + records(5, 2)).encode()))
    nights.run()
    nights.assert_like_one_go()


def test_a_log_that_is_rotated(nights):
    nights.write("log.jsonl", records(1, 3))
    nights.run()
    nights.write("log-1.jsonl", records(1, 3) + records(2, 1))
    nights.write("log.jsonl", records(3, 2))
    nights.run()
    nights.assert_like_one_go()


@both_stages
def test_a_corpus_that_gets_a_second_folder(nights, name, tmp_path):
    nights.keys.append(f"stage={name}")
    nights.run_nights(2)
    (tmp_path / "more").mkdir()
    (tmp_path / "more/3.jsonl").write_text(records(3, 2))
    nights.keys.append(f"corpus.path=[{nights.folder},{tmp_path}/more]")
    nights.run()
    nights.assert_like_one_go()


def test_a_kept_list_that_fitted_the_spans_only_by_chance(nights):
    nights.keys += ["corpus.spans_column=spans", "corpus.keep_columns=[tags]"]
    nights.write("1.jsonl", [{"text": "the bank", "spans": [[4, 8]], "tags": ["a"]}])
    nights.run()
    before = open_table(nights.out).rows()
    nights.write("2.jsonl", [{"text": "old man", "spans": [[0, 3]], "tags": ["b", "c"]}] * 5)
    assert "corpus.document_columns" in nights.refuse()
    assert open_table(nights.out).rows() == before
    nights.run("corpus.document_columns=[tags]", "output.overwrite=true")
    nights.assert_like_one_go("corpus.document_columns=[tags]")


@pytest.mark.parametrize(
    ("first", "later"),
    [(None, 5), (None, ["a", "b", "c"]), ([], ["a", "b", "c"]), ([], [1, 2, 3]), (None, {"a": 1}), (1, 2.5)],
    ids=str,
)
def test_a_column_whose_type_shows_only_later(nights, first, later):
    nights.keys.append("corpus.keep_columns=[note]")
    for night, note in enumerate([first, later, first]):
        nights.write(f"{night}.jsonl", [{"text": "the bank", "note": note}])
        nights.run()
    nights.assert_like_one_go()


def test_a_key_of_means_whose_type_shows_only_later(nights):
    nights.keys += ["stage=types", "types.by=[word,year]"]
    for night, year in enumerate([None, 1990, None]):
        nights.write(f"{night}.jsonl", [{"text": "the bank", "year": year}])
        nights.run()
    nights.assert_like_one_go()


@both_stages
def test_a_file_that_is_one_context_and_grows(nights, name):
    nights.keys += [f"stage={name}", "corpus.context=file"]
    nights.run_nights(2)
    add_to(nights.folder / "1.jsonl", records(5, 2))
    nights.run()
    nights.assert_like_one_go()


@pytest.mark.parametrize(
    ("file", "content", "counts"),
    [("2.jsonl.gz", gzip.compress(records(2, 50).encode())[:-30], (1, 0)), ("2.jsonl", "{broken\n[\n", (0, 2))],
    ids=["cut off", "bad records"],
)
def test_a_night_whose_only_file_is_bad(nights, file, content, counts):
    nights.run_nights(1)
    nights.write(file, content)
    assert "already up to date" not in nights.run()
    status, report = nights.read_status()
    assert (status, report["bad_files"], report["bad_records"]) == (0, *counts)
    nights.run()
    assert nights.read_status() == (status, report)
    nights.assert_like_one_go()


def test_means_follow_a_table_that_was_made_again_under_other_names(base, tmp_path):
    extract = [*base, f"output.dir={tmp_path}/words", "output.overwrite=true"]
    types = ["stage=types", "types.by=[doc_id]", f"table.path={tmp_path}/words", f"output.dir={tmp_path}/means"]
    for name in ("old.txt", "new.txt"):
        (tmp_path / name).write_text("the bank\n")
        stage(*extract, f"corpus.path={tmp_path / name}")
        stage(*types, "output.overwrite=true")
        assert open_table(tmp_path / "means").rows()["doc_id"].to_pylist() == [f"{name}:1"]


def test_a_changed_list_of_words_is_named_whatever_it_is_called(nights, tmp_path):
    words = tmp_path / "corpus.words"
    words.write_text("the\n")
    nights.keys += ["stage=types", f"words.only={words}"]
    nights.run_nights(1)
    words.write_text("bank\n")
    message = refusal(*nights.keys)
    assert "words.only" in message
    assert "lacks the sums" not in message


@pytest.mark.slow
def test_the_hidden_folder_stays_bounded(nights, monkeypatch):
    monkeypatch.setattr("wordtable.job.protocol.reporting._RUNS_LOGGED", 2)
    nights.run_nights(1)
    counts = []
    for night in range(6):
        os.utime(nights.folder / "1.jsonl", (night, night))
        monkeypatch.setattr("time.strftime", lambda *_, night=night: f"3000-{night}")  # a log is named by its second
        nights.run()
        counts.append(sum(path.is_file() for path in nights.out.glob(".wordtable/**/*")))
    assert len(set(counts[2:])) == 1
