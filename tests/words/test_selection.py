"""Which words get a row."""

from collections import Counter

import pytest

from tests.corpus.files import put, save, tuples
from tests.running import refusal, stage
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.pieces.fast_tokenizer import FastSplitter
from wordtable.words.forms import match_pattern


@pytest.fixture
def run(tiny, tmp_path):
    def run(records, *keys, only=None):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        keys = [*keys, f"words.only={put(tmp_path / 'only', only)}"] if only else keys
        stage(f"corpus.path={save(tmp_path / 'a.jsonl', records)}", f"model.name={tiny}", f"output.dir={out}", *keys)
        return open_table(out)

    return run


def test_matching_by_a_column_that_is_not_kept(run, logged):
    records = [{"tokens": ["She", "is", "here"], "lemma": ["she", "be", "here"]}, {"tokens": ["Were"], "lemma": ["be"]}]
    table = run(records, "corpus.words_column=tokens", "words.match=lemma", only="be\nzebra")
    assert tuples(table.rows(), "word", "word_index", "target") == [("is", 1, "be"), ("Were", 0, "be")]
    assert "lemma" not in table.schema.names
    assert table.manifest["entries"] == {"be": {"found": 2, "kept": 2}, "zebra": {"found": 0, "kept": 0}}
    assert "never matched: zebra" in logged.text


def test_any_case_and_a_pattern(run):
    records = [{"text": "The Queen and the QUEEN walked on Straße singing"}]
    rows = run(records, "words.ignore_case=true", only="queen\nstrasse").rows()
    assert tuples(rows, "word", "target") == [("Queen", "queen"), ("QUEEN", "queen"), ("Straße", "strasse")]
    assert tuples(run(records, r"words.pattern=\w+(ed|ing)").rows(), "word", "word_index") == [
        ("walked", 5),
        ("singing", 8),
    ]


@pytest.mark.slow
def test_a_sample_is_the_same_for_any_shards_and_counts_what_it_found(run):
    records = [{"text": f"bank {'river' if number % 50 == 0 else 'sea'} bank"} for number in range(200)]
    keys, only = ["words.max_per_word=10"], "bank\nriver"
    whole = run(records, *keys, only=only)
    assert whole.manifest["entries"] == {"bank": {"found": 400, "kept": 10}, "river": {"found": 4, "kept": 4}}
    places = tuples(whole.rows(), "doc_index", "word_index")
    assert (
        tuples(
            run(records, *keys, "output.shard_bytes=40", "model.static=true", only=only).rows(),
            "doc_index",
            "word_index",
        )
        == places
    )
    assert tuples(run(records, *keys, "words.seed=1", only=only).rows(), "doc_index", "word_index") != places
    assert Counter(run(records, *keys).rows()["word"].to_pylist()) == {"bank": 10, "sea": 10, "river": 4}


@pytest.mark.slow
def test_a_sample_is_uniform(tiny):
    drawn = Counter()
    for seed in range(40):
        embedder = WordEmbedder(tiny, static=True, max_per_word=25, seed=seed)
        drawn.update(index // 25 for index in embedder.embed(["bank"] * 100)["doc_index"].to_pylist())
    assert all(200 < count < 300 for count in drawn.values())
    assert drawn.total() == 1000


def test_documents_without_a_row_are_not_tokenized(tiny, monkeypatch):
    embedder, seen, split = WordEmbedder(tiny, static=True), [], FastSplitter.split
    monkeypatch.setattr(
        FastSplitter, "split", lambda self, texts, starts: seen.extend(texts) or split(self, texts, starts)
    )
    embedder.embed(["banks", "a bank", "a river"], only=["bank"])
    assert seen == ["a bank"]


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        (["words.pattern=(a"], "not a regular expression"),
        (["words.match=lemma"], "words.only"),
        (["words.match=lemma", "words.only=ONLY"], "no column 'lemma' (words.match)"),
        (["words.max_per_word=2", "output.update=append"], "cannot be combined with words.max_per_word"),
    ],
)
def test_refusals(keys, says, tiny, tmp_path):
    keys = [key.replace("ONLY", str(put(tmp_path / "only", "be"))) for key in keys]
    assert says in refusal(
        f"corpus.path={save(tmp_path / 'a.csv', [{'text': 'is'}])}",
        f"model.name={tiny}",
        f"output.dir={tmp_path}/out",
        *keys,
    )


COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
MIXED = [{"text": f"a {COMPOSED} noir"}, {"text": f"{DECOMPOSED} noir"}, {"text": f"cafe {DECOMPOSED}"}]
FOUND = [(COMPOSED, 2, 6), (DECOMPOSED, 0, 5), (DECOMPOSED, 5, 10)]


@pytest.mark.parametrize("entry", [COMPOSED, DECOMPOSED])
def test_an_entry_is_found_however_its_accents_are_encoded(run, entry):
    table = run(MIXED, "model.static=true", only=entry)
    assert tuples(table.rows(), "word", "start", "end") == FOUND
    assert table.manifest["entries"] == {entry: {"found": 3, "kept": 3}}
    phrase = f"{entry} noir".upper()
    rows = run(MIXED, "model.static=true", "words.ignore_case=true", only=phrase).rows()
    assert tuples(rows, "word", "target") == [(f"{COMPOSED} noir", phrase), (f"{DECOMPOSED} noir", phrase)]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (COMPOSED, [COMPOSED, DECOMPOSED]),
        (DECOMPOSED, [COMPOSED, DECOMPOSED]),
        (r"\w{4}", [COMPOSED, DECOMPOSED, "cafe"]),
        ("[^\u00e9]+", ["cafe"]),
        (r".*\u0301", [DECOMPOSED]),
    ],
)
def test_a_pattern_takes_an_accented_letter_for_one(tiny, pattern, words):
    rows = WordEmbedder(tiny, static=True, pattern=pattern).embed([f"{COMPOSED} {DECOMPOSED} cafe"])
    assert rows["word"].to_pylist() == words


def test_a_sample_takes_both_encodings_for_one_word(tiny):
    assert len(WordEmbedder(tiny, static=True, max_per_word=3).embed([f"{COMPOSED} {DECOMPOSED}"] * 5)) == 3


def test_a_pattern_has_the_character_classes_of_pythons_re():
    words = ["m²", "m²" * 20, "हिन्दी", "हिन्दी" * 20]  # long words are matched in a subprocess
    assert match_pattern(r"\w+", False, words).tolist() == [True, True, False, False]


def test_a_pattern_that_backtracks_is_stopped(monkeypatch):
    monkeypatch.setattr("wordtable.words.forms._SECONDS_A_WORD", 0.05)
    with pytest.raises(WordtableError, match="on the word 'aaa"):
        match_pattern("(a+)+b", False, ["a" * 60])
