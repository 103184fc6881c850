import json

import datasets
import duckdb
import numpy as np
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.plain import vectors
from tests.running import stage
from tests.texts import LINES, SAMPLE
from wordtable import open_table


def extract(model, out, *overrides, corpus=SAMPLE):
    assert stage(f"corpus.path={corpus}", f"model.name={model}", f"output.dir={out}", *overrides) == 0
    return open_table(out)


def test_the_table_has_the_documented_columns_files_and_summary(tiny, tmp_path, capsys):
    table = extract(tiny, tmp_path, "output.shard_bytes=400", "model.precision=fp32")
    assert [(field.name, field.type) for field in table.schema] == [
        ("doc_index", pa.int64()),
        ("doc_id", pa.string()),
        ("word_index", pa.int32()),
        ("word", pa.string()),
        ("start", pa.int32()),
        ("end", pa.int32()),
        ("n_pieces", pa.int32()),
        ("status", pa.string()),
        ("embedding", pa.list_(pa.float32(), 32)),
    ]
    rows = table.rows().to_pylist()
    assert all(LINES[row["doc_index"]][row["start"] : row["end"]] == row["word"] for row in rows)
    assert [(row["doc_index"], row["start"]) for row in rows] == sorted((r["doc_index"], r["start"]) for r in rows)
    assert (rows[0]["doc_id"], rows[-1]["doc_id"]) == ("sample.txt:1", "sample.txt:12")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".wordtable", "README.md", "_manifest.json", "data"]
    manifest = json.loads((tmp_path / "_manifest.json").read_text())
    names = sorted(path.name for path in (tmp_path / "data").iterdir())
    assert [shard["name"] for shard in manifest["shards"]] == names
    assert names[0] == f"train-00000-of-{len(names):05}.parquet"
    assert manifest["rows"] == sum(manifest["status_counts"].values()) == len(rows) == 170
    facts = ("format_version", "documents", "dim", "bad_records", "backend", "precision")
    assert [manifest[fact] for fact in facts] == [4, 12, 32, 0, "tuned", "fp32"]
    summary = capsys.readouterr().out
    for told in ("documents  12", "words      170", "no_pieces 0", "words a second", str(tmp_path), "load_dataset"):
        assert told in summary


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("empty_shards", [False, True])
@pytest.mark.slow
def test_five_readers_open_it_as_it_is(tiny, tmp_path, dtype, empty_shards):
    (tmp_path / "only.txt").write_text("kite\nlettre")
    out, only = tmp_path / "out", [f"words.only={tmp_path / 'only.txt'}"] * empty_shards
    table = extract(tiny, out, "output.shard_bytes=200", f"output.dtype={dtype}", *only)
    assert empty_shards == any(shard["rows"] == 0 for shard in table.manifest["shards"])
    words = table.rows()["word"].to_pylist()
    assert table.vectors().dtype == dtype
    assert list(datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "cache"))["word"]) == words
    assert pq.read_table(out / "data")["word"].to_pylist() == words
    assert pandas.read_parquet(out / "data")["word"].tolist() == words
    assert polars.read_parquet(out / "data")["word"].to_list() == words
    found = duckdb.execute("SELECT word, embedding FROM read_parquet(?)", [f"{out}/data/*.parquet"]).fetchall()
    assert [word for word, _ in found] == words
    assert (np.array([vector for _, vector in found]) == table.vectors()).all()


def test_context_stays_inside_its_document(tiny, tmp_path):
    for row in extract(tiny, tmp_path, "output.context_chars=12", "corpus.limit=3").rows().to_pylist():
        assert row["doc_index"] < 3
        assert row["context"] == LINES[row["doc_index"]][max(row["start"] - 12, 0) : row["end"] + 12]


def test_float16_is_the_rounded_float32(tiny, tmp_path):
    half, full = (extract(tiny, tmp_path / dtype, f"output.dtype={dtype}").rows() for dtype in ("float16", "float32"))
    assert (vectors(half) == vectors(full).astype(np.float16)).all()


def test_a_word_of_a_megabyte_is_one_row(tiny, tmp_path):
    (tmp_path / "long.txt").write_text(f"before {'ab' * 500_000} after")
    rows = extract(tiny, tmp_path / "out", corpus=tmp_path / "long.txt").rows()
    assert [len(word) for word in rows["word"].to_pylist()] == [6, 1_000_000, 5]
    assert rows["status"].to_pylist() == ["ok", "unknown", "ok"]
