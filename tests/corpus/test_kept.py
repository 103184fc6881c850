"""`corpus.keep_columns`."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.corpus.files import planned, put, read, refusal, save, tuples
from wordtable import WordtableError
from wordtable.corpus.columns.kept import MAX_KEPT_NESTING


def kinds(*paths, **keys):
    return [(column.type, column.per_row) for column in planned(*paths, **keys)[1].kept]


def test_json_values_get_one_type_over_all_shards(tmp_path, extract):
    first = {"text": "a b", "day": "2024-01-05", "score": 1, "topics": [], "meta": {}, "never": None}
    second = {"text": "c", "score": 0.5, "topics": ["x"], "meta": {"by": "me"}, "late": True}
    names = ["day", "score", "topics", "meta", "never", "late"]
    path = save(tmp_path / "a.jsonl", [first, second])
    rows = extract(f"corpus.path={path}", f"corpus.keep_columns=[{','.join(names)}]", "output.shard_bytes=1")
    expected = [("2024-01-05", 1.0, [], {"by": None}, None, None)] * 2 + [(None, 0.5, ["x"], {"by": "me"}, None, True)]
    assert tuples(rows, *names) == expected
    assert rows.schema.field("score").type == pa.float64()


def test_parquet_columns_keep_their_types(tmp_path, extract):
    columns = {
        "day": pa.array([date(2024, 1, 5)]),
        "time": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "UTC")),
        "price": pa.array([Decimal("1.50")]),
        "small": pa.array([3], pa.int8()),
        "large": pa.array([2**64 - 1], pa.uint64()),
        "raw": pa.array([b"\xff"]),
        "a.b": pa.array([{"when": datetime(2024, 1, 5, tzinfo=UTC)}]),
        "pairs": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())),
    }
    coded = {
        "genre": pa.array(["news"]).dictionary_encode(),
        "tags": pa.array([["N"]], pa.large_list(pa.large_string())),
    }
    pq.write_table(pa.table({"words": [["a"]], **columns, **coded}), tmp_path / "a.parquet")
    keep = f"corpus.keep_columns=[{','.join(columns | coded)}]"
    rows = extract(f"corpus.path={tmp_path}", "corpus.words_column=words", keep)
    assert rows.select(list(columns | coded)).equals(pa.table(columns | {"genre": ["news"], "tags": ["N"]}))


@pytest.mark.parametrize("shard_bytes", [1, 1000])
def test_files_that_declare_different_types(tmp_path, shard_bytes):
    pq.write_table(pa.table({"text": ["a"], "n": pa.array([70_000], pa.int32())}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"text": ["b"], "n": pa.array([1], pa.int8())}), tmp_path / "b.parquet")
    assert kinds(tmp_path, keep_columns=("n",), shard_bytes=shard_bytes) == [(pa.int32(), False)]
    save(tmp_path / "c.jsonl", [{"text": "c", "n": 0.5}])
    assert kinds(tmp_path, keep_columns=("n",), shard_bytes=shard_bytes) == [(pa.float64(), False)]


@pytest.mark.parametrize("values", [(1, "one"), ("a", ["a"]), (1, 2**70), (0.5, True)], ids=str)
@pytest.mark.parametrize("files", [1, 2])
def test_values_of_no_one_type_are_refused_by_record(tmp_path, values, files):
    records = [{"text": "a", "x": value} for value in (None, *values, None)]
    for number in range(files):
        save(tmp_path / f"{number}.jsonl", records[number * 2 :][: 4 // files])
    where = "0.jsonl:3" if files == 1 else "1.jsonl:1" if values[1] == 2**70 else "1.jsonl"  # types differ by file
    assert refusal(tmp_path, keep_columns=("x",)).startswith(f"{where}: 'x' (corpus.keep_columns)")


@pytest.mark.parametrize("second", ["a.jsonl", "b.jsonl"])
def test_a_long_integer_is_never_rounded_to_fit_beside_fractions(tmp_path, extract, second):
    put(tmp_path / "a.jsonl", '{"text": "a", "x": 9007199254740993}\n')
    with open(tmp_path / second, "a") as file:
        file.write('{"text": "b", "x": 0.5}\n')
    with pytest.raises(WordtableError, match=r"'x' \(corpus.keep_columns\) cannot be a column"):
        extract(f"corpus.path={tmp_path}", "corpus.keep_columns=[x]")


def test_a_value_nested_to_the_limit_can_be_read_back(tmp_path, extract):
    def nested(levels):
        value = json.loads("[" * levels + "1" + "]" * levels)
        return save(tmp_path / "a.jsonl", [{"text": "a", "x": value}]), value

    path, value = nested(MAX_KEPT_NESTING)
    assert extract(f"corpus.path={path}", "corpus.keep_columns=[x]")["x"].to_pylist() == [value]
    assert "levels deep" in refusal(nested(MAX_KEPT_NESTING + 1)[0], keep_columns=("x",))


@pytest.mark.parametrize("name", ["status", "Word", "context"])
def test_a_clash_is_refused_with_the_way_out(tmp_path, extract, name):
    overrides = [f"corpus.path={save(tmp_path / 'a.csv', [{'text': 'a', name: 'mine'}])}", "output.context_chars=5"]
    with pytest.raises(WordtableError, match=rf"keep_columns=\[{name} as my_{name}\]"):
        extract(*overrides, f"corpus.keep_columns=[{name}]")
    assert extract(*overrides, f"corpus.keep_columns=[{name} as my_{name}]")[f"my_{name}"].to_pylist() == ["mine"]


TAGGED = [
    {"words": ["a", "b"], "tags": ["A", "B"], "topics": ["x", "y"]},
    {"words": ["c"], "tags": None, "topics": ["x", "y"]},
    {"words": ["d"], "tags": ["D"], "topics": []},
]


def test_only_a_list_that_goes_with_the_words_is_spread(tmp_path, extract):
    path = save(tmp_path / "a.jsonl", TAGGED)
    rows = extract(f"corpus.path={path}", "corpus.words_column=words", "corpus.keep_columns=[tags,topics]")
    assert tuples(rows, "tags", "topics") == [("A", ["x", "y"]), ("B", ["x", "y"]), (None, ["x", "y"]), ("D", [])]
    keys = {"words_column": "words", "keep_columns": ("tags",), "document_columns": ("tags",)}
    assert kinds(path, **keys) == [(pa.list_(pa.string()), False)]


def test_tags_that_do_not_match_their_words_are_a_broken_record(tmp_path):
    path = save(tmp_path / "a.jsonl", [*TAGGED, {"words": ["e", "f"], "tags": ["E"]}, TAGGED[0]])
    keys = {"words_column": "words", "keep_columns": ("tags",)}
    assert refusal(path, **keys).startswith("a.jsonl:4: 'tags' has 1 values for 2 words")
    assert [document.index for document in read(path, max_bad_records=1, **keys)] == [0, 1, 2, 4]


def test_a_skipped_record_is_reported_once(tmp_path, logged):
    path = save(tmp_path / "a.jsonl", [*TAGGED, {"words": ["e", "f"], "tags": ["E"]}, {"words": 1}])
    planned(path, words_column="words", keep_columns=("tags",), max_bad_records=2)
    assert logged.text.count("Skipped a.jsonl:4") == logged.text.count("Skipped a.jsonl:5") == 1


def test_a_cell_in_brackets_stays_text_beside_lists(tmp_path):
    path = save(
        tmp_path / "a.csv", [{"words": ["a"], "note": note, "n": n} for note, n in [("[sic]", "007"), ("", "")]]
    )
    assert [one.kept for one in read(path, words_column="words", keep_columns=("note", "n"))] == [
        ("[sic]", "007"),
        (None, None),
    ]


def test_plain_text_has_no_columns(tmp_path):
    assert "Plain text has no columns" in refusal(put(tmp_path / "a.txt", "a"), keep_columns=("date",))
