"""Every format and compression gives the text that was saved."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, DatasetDict

from tests.corpus.files import COMPRESSORS, EXAMPLES, ids, put, read, refusal, save, texts

TEXTS = ["Plain words.", 'A "quote", a comma;\ta tab', "two\nlines\r\nor three", "NA", "null", "007", "2024-01-05"]
TEXTS += ["1e3", "True", "", "  été 😀 今天 ", "a\u2028b\x85c\x0cd"]
RECORDS = [{"id": f"{number:03}", "text": text} for number, text in enumerate(TEXTS)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.tsv", "a.parquet", "saved", "A.CSV", "A.JSONL.GZ"])
def test_text_and_ids_come_back_as_saved(tmp_path, name):
    documents = read(save(tmp_path / name, RECORDS), id_column="id")
    assert [{"id": document.id, "text": document.text} for document in documents] == RECORDS
    assert [document.index for document in documents] == list(range(len(RECORDS)))


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("kind", ["jsonl", "json", "csv"])
def test_compressed_files(tmp_path, kind, compression):
    assert texts(save(tmp_path / f"a.{kind}{compression}", RECORDS)) == TEXTS


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compressed_files_joined_with_cat_are_read_to_the_end(tmp_path, compression):
    path = tmp_path / f"a.txt{compression}"
    path.write_bytes(COMPRESSORS[compression](b"one\n") + COMPRESSORS[compression](b"two\n"))
    assert texts(path) == ["one", "two"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("line", [("a.txt:2", " one "), ("a.txt:3", "two\u2028too"), ("a.txt:6", "three")]),
        ("paragraph", [("a.txt:2", " one \ntwo\u2028too"), ("a.txt:6", "three")]),
        ("file", [("a.txt:1", "\n one \ntwo\u2028too\n \t\n\nthree\n")]),
    ],
)
def test_units_of_plain_text(tmp_path, unit, expected, line_end):
    path = put(tmp_path / "a.txt", "\ufeff\n one \ntwo\u2028too\n \t\n\nthree\n".replace("\n", line_end))
    assert [(document.id, document.text) for document in read(path, unit=unit)] == expected


def test_doc_id_is_the_first_line_or_the_row(tmp_path):
    records = [{"text": "one\ntwo"}, {"text": "three"}]
    assert ids(save(tmp_path / "a.csv", records)) == ["a.csv:2", "a.csv:4"]
    assert ids(save(tmp_path / "a.json", records)) == ["a.json:1", "a.json:2"]
    assert ids(save(tmp_path / "a.parquet", records)) == ["a.parquet:1", "a.parquet:2"]
    assert ids(put(tmp_path / "a.jsonl", '\n{"text": "a"}\n \n{"text": "b"}')) == ["a.jsonl:2", "a.jsonl:4"]


def test_a_number_is_an_id_and_an_empty_id_gives_way_to_the_line(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"text": "a", "n": 0}, {"text": "b", "n": None}, {"text": "c", "n": ""}])
    assert ids(path, id_column="n") == ["0", "a.jsonl:2", "a.jsonl:3"]


@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_parquet_strings_of_every_kind(tmp_path, kind):
    pq.write_table(pa.table({"text": pa.array([*TEXTS, None], kind)}), tmp_path / "a.parquet")
    assert texts(tmp_path / "a.parquet") == [*TEXTS, ""]


@pytest.mark.parametrize(
    "content",
    ['{"text": "a"}\n{"text": "b"}\n', '\ufeff[{"text": "a"},\r\n {"text": "b"}]', '{"text":"a"}\r\n{"text":"b"}'],
)
def test_json_may_be_an_array_or_a_record_a_line(tmp_path, content):
    assert texts(put(tmp_path / "a.json", content)) == ["a", "b"]


def test_a_json_file_may_be_one_record(tmp_path):
    assert texts(put(tmp_path / "a.json", '{\n  "text": "a"\n}\n')) == ["a"]


def test_format_overrides_the_extension(tmp_path):
    path = put(tmp_path / "dump.dat", "text\nhello\n")
    assert "corpus.format" in refusal(path)
    assert texts(path, format="csv") == ["hello"]
    assert texts(path, format="text") == ["text", "hello"]


def test_unquoted_cells_keep_their_quotes(tmp_path):
    path = put(tmp_path / "a.tsv", 'n\ttext\n1\t"Yes," she said\n2\t"open\n3\tshut"\n')
    assert "corpus.quoted=false" in refusal(path)
    assert texts(path, quoted=False) == ['"Yes," she said', '"open', 'shut"']


def test_saved_splits_are_chosen_by_name(tmp_path):
    splits = {"train": Dataset.from_dict({"text": ["a"]}), "test": Dataset.from_dict({"text": ["b"]})}
    DatasetDict(splits).save_to_disk(tmp_path)
    assert texts(tmp_path, split="test") == texts(tmp_path / "test") == ["b"]
    assert "corpus.split takes one of train, test" in refusal(tmp_path)


def test_a_saved_data_set_that_lacks_a_file_is_refused(tmp_path):
    (save(tmp_path / "saved", RECORDS) / "data-00001-of-00002.arrow").unlink()
    assert "data-00001-of-00002.arrow" in refusal(tmp_path / "saved")


def test_limit_reads_no_further(tmp_path):
    assert texts(put(tmp_path / "a.jsonl", '{"text": "a"}\n{"text": "b"}\nbroken\n'), limit=2) == ["a", "b"]


def assert_same_in_seven_forms(source, folder, extract, *overrides, static):
    with open(source, encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    put(folder / "hub" / "test.csv", source.read_bytes())
    names = ["a.tsv", "a.jsonl", "a.jsonl.gz", "a.parquet", "saved"]
    forms = [f"corpus.path={save(folder / name, records)}" for name in names] + [f"corpus.dataset={folder / 'hub'}"]
    first = extract(f"corpus.path={source}", *overrides, static=static).drop_columns("doc_id")
    assert "".join(first["word"].to_pylist()) == "".join("".join(record["text"].split()) for record in records)
    assert first["doc_index"][-1].as_py() == len(records) - 1
    for form in forms:
        assert extract(form, *overrides, static=static).drop_columns("doc_id").equals(first), form


@pytest.mark.slow
def test_the_sample_gives_the_same_words_and_vectors_in_seven_forms(tmp_path, extract):
    source = EXAMPLES / "corpus-reviews.csv"
    assert_same_in_seven_forms(source, tmp_path, extract, "corpus.keep_columns=[id,date]", static=False)


def test_banking77_gives_the_same_words_and_vectors_in_seven_forms(data, tmp_path, extract):
    source = data / "banking77" / "test.csv"
    assert_same_in_seven_forms(source, tmp_path, extract, "corpus.keep_columns=[category]", static=False)
