"""A fault in our own code must show as what it is, and never pass for a bad file or a failing storage."""

import sys

import pytest

from tests.corpus.files import planned, put, refusal, save
from wordtable import WordtableError
from wordtable.corpus.columns.wanted import Columns
from wordtable.corpus.listing import files as listing
from wordtable.storage.locations import locate
from wordtable.storage.store import Store


def typo(*_):
    raise AttributeError("a typo")


@pytest.mark.parametrize("name", ["b.jsonl", "b.json", "b.csv.gz", "b.parquet"])
def test_a_typo_in_a_reader_skips_no_file(tmp_path, monkeypatch, name):
    put(tmp_path / "a.txt", "word")
    save(tmp_path / name, [{"text": "word"}])
    monkeypatch.setattr(Columns, "make_document", typo)
    with pytest.raises(AttributeError, match="a typo"):
        planned(tmp_path, max_bad_files=1)


def test_a_typo_in_the_listing_is_not_blamed_on_the_path(tmp_path, monkeypatch):
    put(tmp_path / "a.txt", "word")
    monkeypatch.setattr(listing, "find_companions", typo)
    with pytest.raises(AttributeError, match="a typo"):
        planned(tmp_path)


def test_a_typo_while_writing_is_not_blamed_on_remote_storage(tmp_path):
    store = Store("output.dir", f"memory://{tmp_path}")
    with pytest.raises(AttributeError, match="a typo"), store.writing("file"):
        typo()
    assert not store.exists("file")


@pytest.mark.parametrize("content", ["{", "[]", '{"splits": 1}'])
def test_a_damaged_list_of_splits_is_refused(tmp_path, content):
    put(tmp_path / "dataset_dict.json", content)
    assert f"corpus.path={tmp_path} cannot be read" in refusal(tmp_path)


def test_a_multiword_token_without_words_is_a_broken_record(tmp_path):
    path = put(tmp_path / "a.conllu", "5-6\tdu" + "\t_" * 8 + "\n")
    assert "a.conllu:1: a multiword token's range does not match" in refusal(path)


def test_a_missing_s3fs_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setattr(sys.modules["fsspec.registry"], "registry", {})
    with pytest.raises(WordtableError, match="Install the S3 extra"):
        locate("corpus.path", "s3://bucket/a.txt")
