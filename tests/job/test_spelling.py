"""Words that the tokenizer cannot spell: a corpus of them is refused, and a table marks them."""

import gzip
from unittest.mock import patch

import pytest

from tests.advice import follow_advice
from tests.running import refusal, stage
from wordtable import WordEmbedder, open_table
from wordtable.engine import Engine
from wordtable.job.plan import spelling
from wordtable.job.work import corpus_shards

KNOWN, UNKNOWN = "the old man and sea\n", "один два три пять сто\n"


@pytest.mark.parametrize("keys", [[], ["stage=types"], ["model.static=true"], ["worker.plan_only=true"]], ids=str)
def test_a_corpus_that_the_model_cannot_spell_is_refused_before_its_work(keys, job, corpus, out):
    corpus.write_text(KNOWN * 80 + UNKNOWN * 120)
    with patch.object(Engine, "embed", side_effect=AssertionError):
        message = refusal(*job, *keys)
    assert "cannot spell about 60%" in message
    assert "words.max_unknown=1" in message
    assert not list(out.glob("data/*"))
    assert follow_advice(stage, *job, *keys) == {"words.max_unknown": 0}
    if "worker.plan_only=true" not in keys:
        rows = open_table(out).rows().to_pylist()
        assert {row["word"] for row in rows} == set((KNOWN + UNKNOWN).split())
        assert {row["word"] for row in rows if row["status"] == "unknown"} == set(UNKNOWN.split())


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (UNKNOWN * 199, []),
        (KNOWN * 100 + UNKNOWN * 100, []),
        (KNOWN * 80 + UNKNOWN * 120, ["words.max_unknown=0.7"]),
        (KNOWN.replace(" ", " \u200b \u200b ") * 200, ["words.max_unknown=0"]),
    ],
    ids=["small", "half", "allowed", "zero-width spaces"],
)
def test_what_is_not_refused(text, keys, job, corpus):
    corpus.write_text(text)
    assert stage(*job, *keys, "output.shard_bytes=5000") == 0


def test_a_large_corpus_is_judged_by_all_of_it(job, tmp_path):
    keys = [*job, f"corpus.path={tmp_path}/a.txt.gz", "output.shard_bytes=10000", "worker.plan_only=true"]
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress((KNOWN * 10_000 + UNKNOWN * 20_000).encode()))
    assert "cannot spell about 6" in refusal(*keys)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress((UNKNOWN * 10_000 + KNOWN * 20_000).encode()))
    assert stage(*keys) == 0


def test_an_update_and_an_embedder_take_any_text(job, corpus, out, tiny):
    corpus.write_text(KNOWN)
    stage(*job, "output.update=append", "output.shard_bytes=5000")
    corpus.write_text(KNOWN + UNKNOWN * 300)
    stage(*job, "output.update=append", "output.shard_bytes=5000")
    assert open_table(out).manifest["status_counts"]["unknown"] == 1500
    assert len(WordEmbedder(tiny).embed([UNKNOWN] * 300)) == 1500


@pytest.mark.parametrize("way", ["corpus", "update", "table"])
def test_a_table_of_means_marks_unknown_words(way, job, corpus, out):
    corpus.write_text("the sea 😀 \u200b 😀 два\n")
    if way == "table":
        stage(*job, f"output.dir={out}-rows")
        stage("stage=types", f"table.path={out}-rows", f"output.dir={out}")
    elif way == "update":
        text = corpus.read_text()
        corpus.write_text("два sea\n")
        stage(*job, "stage=types", "output.update=sync")
        corpus.write_text(text)
        stage(*job, "stage=types", "output.update=sync")
    else:
        stage(*job, "stage=types")
    rows = open_table(out).rows(["word", "status"]).to_pydict()
    assert dict(zip(*rows.values(), strict=True)) == {
        "😀": "unknown",
        "два": "unknown",
        "\u200b": "no_pieces",
        "the": "ok",
        "sea": "ok",
    }


def test_status_can_be_a_key(job, corpus, out):
    corpus.write_text("the 😀\n")
    stage(*job, "stage=types", "types.by=[word,status]")
    assert open_table(out).schema.names == ["word", "status", "count", "embedding"]


def test_a_long_stream_is_read_to_its_end_only_before_it_is_refused(job, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_shards, "_MAX_SKIP_BYTES", 50_000)
    keys = [*job, f"corpus.path={tmp_path}/a.txt.gz", "output.shard_bytes=10000", "model.static=true"]
    for text, furthest in [(KNOWN * 20_000, 5), (UNKNOWN * 2000 + KNOWN * 16_400, 39)]:
        (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text.encode()))
        with patch.object(spelling, "_count_in", side_effect=spelling._count_in) as spy:
            assert stage(*keys, "worker.plan_only=true") == 0
        assert max(spy.call_args.args[2]) == pytest.approx(furthest, abs=1)
