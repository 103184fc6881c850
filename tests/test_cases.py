"""What a word is, case by case. The pieces come from real tokenizers."""

import json
from functools import cache

import numpy as np
import pytest

from tests.models import GPT2, MBERT, MINILM, XLMR
from tests.plain import assert_exact, vectors
from wordtable import WordEmbedder

EXAMPLE = "This is an example with token-embeddings and word-embeddings"

CASES = [
    {"text": EXAMPLE, "model": MBERT, "words": EXAMPLE.split(), "n_pieces": [1, 1, 1, 1, 1, 7, 1, 6]},
    {"text": "only ONLY", "model": MBERT, "words": ["only", "ONLY"], "n_pieces": [1, 3]},
    {"text": "bank bank", "words": ["bank", "bank"]},
    {"given": ["a", "\u200b", "", "b"], "words": ["a", "\u200b", "", "b"], "status": ["ok", *["no_pieces"] * 2, "ok"]},
    {"text": " \t", "words": []},
    {"text": "water , 水", "model": XLMR, "words": ["water", ",", "水"], "status": ["ok"] * 3},
    {"text": "so 😀 fine", "model": GPT2, "words": ["so", "😀", "fine"], "status": ["ok"] * 3},
    {"text": "oﬃce re\u0301el ¼", "model": XLMR, "words": ["oﬃce", "re\u0301el", "¼"]},
    {
        "text": "\x01\x02one two",
        "model": XLMR,
        "rule": "whitespace",
        "words": ["\x01\x02one", "two"],
        "n_pieces": [1, 1],
    },
    {"text": "a <s> b", "model": XLMR, "rule": "whitespace", "words": ["a", "<s>", "b"], "n_pieces": [1, 3, 1]},
    {"text": "a [SEP] b", "rule": "whitespace", "words": ["a", "[SEP]", "b"], "n_pieces": [1, 3, 1]},
    {"text": "the " + "y" * 101, "words": ["the", "y" * 101], "status": ["ok", "unknown"]},
    {"text": "so...", "model": GPT2, "words": ["so", ".", ".", "."], "status": ["ok", *["shared"] * 3]},
    {"given": ["Good", "day"], "model": GPT2, "words": ["Good", "day"], "same_vectors_as_text": "Good day"},
]


@cache
def embedder(model, rule):
    return WordEmbedder(model, rule=rule, layers=[1], precision="fp32")


def check(case):
    embed = embedder(case.get("model", MINILM), case.get("rule", "unicode")).embed
    table = embed([case["given"] if "given" in case else case["text"]])
    assert table["word"].to_pylist() == case["words"]
    for column in {"n_pieces", "status"} & case.keys():
        assert table[column].to_pylist() == case[column]
    text = case.get("text") or " ".join(case["given"])
    for row in table.to_pylist():
        assert text[row["start"] : row["end"]] == row["word"]
        assert any(row["embedding"]) == (row["n_pieces"] > 0) == (row["status"] != "no_pieces")
    if len(set(case["words"])) == 1 < len(table):
        assert len(np.unique(vectors(table), axis=0)) == len(table)
    if "same_vectors_as_text" in case:
        assert_exact(vectors(table), vectors(embed([case["same_vectors_as_text"]])))


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case["words"])[:30])
@pytest.mark.slow
def test_our_cases(case):
    check(case)


def pytest_generate_tests(metafunc):
    if "shared_case" in metafunc.fixturenames:
        path = metafunc.config.rootpath.parent / "shared" / "cases" / "words.jsonl"
        cases = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
        metafunc.parametrize("shared_case", cases, ids=[case["why"] for case in cases])


@pytest.mark.slow
def test_the_cases_beside_the_checkout(shared_case):
    check(shared_case)


@pytest.mark.parametrize(
    ("static", "begins"), [(False, [0.02206, -0.15721, -0.00913]), (True, [0.02204, -0.04144, -0.00041])]
)
@pytest.mark.slow
def test_a_hyphenated_word_has_the_mean_of_all_its_pieces(static, begins):
    table = WordEmbedder(MBERT, static=static, precision="fp32").embed([EXAMPLE])
    assert len(table) == 8
    assert vectors(table)[5, :3] == pytest.approx(begins, abs=2e-5)
