import json
from collections import defaultdict

import numpy as np
import pytest

from tests.plain import vectors
from tests.running import stage
from tests.texts import LINES, awkward
from wordtable import open_table
from wordtable.aggregate import sums
from wordtable.job.finish import finisher, merge_tasks
from wordtable.job.protocol.sums_folder import SumsFolder


@pytest.fixture
def run(tiny, tmp_path):
    corpus = tmp_path / "corpus.jsonl"
    texts = [*LINES, *awkward(20, 100), "THE Bank \u200b \u200b"]
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))

    def run(name, *overrides):
        shared = [f"corpus.path={corpus}", f"model.name={tiny}", "model.precision=fp32", "output.shard_bytes=900"]
        stage(f"stage={name}", f"output.dir={tmp_path / name}", *shared, *overrides)
        return open_table(tmp_path / name).rows()

    return run


def assert_group_by(types, occurrences, key=str, least=1):
    groups = defaultdict(list)
    for row in occurrences.to_pylist():
        groups[key(row["word"])].append(row)
    order = sorted((word for word in groups if len(groups[word]) >= least), key=lambda w: (-len(groups[w]), w))
    assert types.column_names == ["word", "count", "embedding", "status"]
    assert types["word"].to_pylist() == order
    assert types["count"].to_pylist() == [len(groups[word]) for word in order]
    means = [np.mean([r["embedding"] for r in groups[word] if r["n_pieces"]] or [[0] * 32], axis=0) for word in order]
    assert np.allclose(vectors(types), means, atol=1e-5)


def test_it_equals_a_group_by(run, tmp_path):
    assert_group_by(run("types"), run("extract"))
    assert [path.parent.name for path in (tmp_path / "types").rglob("*.parquet")] == ["data"]


def test_with_many_partitions_and_shards(run, tmp_path, monkeypatch):
    monkeypatch.setattr(merge_tasks, "RANGE_BYTES", 10_000)
    monkeypatch.setattr(merge_tasks, "SHARD_BYTES", 5000)
    monkeypatch.setattr(SumsFolder, "group_bytes", 2000)
    monkeypatch.setattr(sums, "_BYTES_HELD", 1000)
    assert_group_by(run("types"), run("extract"))
    assert len(list((tmp_path / "types" / "data").iterdir())) > 5


def test_lowercase_and_min_count(run):
    assert_group_by(run("types", "types.lowercase=true", "types.min_count=3"), run("extract"), str.lower, 3)


def test_only_some_words(run, tmp_path):
    (tmp_path / "only.txt").write_text("bank\nNew York\nabsent")
    only = f"words.only={tmp_path / 'only.txt'}"
    types = run("types", only)
    assert types["word"].to_pylist() == ["bank", "New York"]
    assert_group_by(types, run("extract", only))


def test_no_word_is_frequent_enough(run):
    assert len(run("types", "types.min_count=100000")) == 0


def test_a_phrase_is_one_word_whatever_its_whitespace(tiny, tmp_path):
    (tmp_path / "a.txt").write_text("New York, New\nYork and New  York")
    (tmp_path / "only").write_text("New York")
    keys = [f"corpus.path={tmp_path}/a.txt", "corpus.unit=file", f"words.only={tmp_path}/only", f"model.name={tiny}"]
    stage("stage=types", *keys, f"output.dir={tmp_path}/out")
    assert open_table(tmp_path / "out").rows(["word", "count"]).to_pylist() == [{"word": "New York", "count": 3}]


@pytest.mark.slow
def test_sums_are_folded_as_the_run_goes(run, tmp_path, monkeypatch):
    merge, left = finisher.merge_sums, []
    monkeypatch.setattr(
        finisher,
        "merge_sums",
        lambda *given: left.extend(tmp_path.glob("types/.wordtable/partial/*")) or merge(*given),
    )
    run("types", "output.shard_bytes=50")
    assert open_table(tmp_path / "types").manifest["planned_shards"] > 60
    assert 0 < len(left) <= 9
