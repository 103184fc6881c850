"""`corpus.context`: the rows stay as they are, and their vectors are those of the joined text."""

import pytest

from tests.corpus.files import put, save, tuples
from tests.plain import assert_exact, vectors
from tests.texts import LINES
from wordtable import WordEmbedder, open_table

GROUPS = [LINES[:3], LINES[3:4], [LINES[4], "", LINES[5]] * 4]


@pytest.fixture
def corpus(tmp_path):
    records = [
        {"text": text, "book": number, "at": [[0, 3]] if text else []}
        for number, group in enumerate(GROUPS)
        for text in group
    ]
    return f"corpus.path={save(tmp_path / 'a.jsonl', records)}"


def test_a_group_is_read_as_one_text_and_never_divided(corpus, extract, tiny):
    keys = [corpus, "window.size=48", "output.shard_bytes=10"]
    without, rows = extract(*keys, static=False), extract(*keys, "corpus.context=book", static=False)
    assert rows.drop_columns("embedding") == without.drop_columns("embedding")
    joined = WordEmbedder(tiny, precision="fp32", window_size=48).embed([" ".join(group) for group in GROUPS])
    assert_exact(vectors(rows), vectors(joined))
    assert len(open_table(extract.folder).manifest["shards"]) == 3


def test_targets_and_spans_get_the_same_context(corpus, extract, tmp_path):
    keys = [corpus, "corpus.context=book", "window.size=48"]
    everything = extract(*keys, static=False)
    found = extract(*keys, f"words.only={put(tmp_path / 'only', 'The')}", static=False)
    right = everything.filter([word == "The" for word in everything["word"].to_pylist()])
    assert len(right) > 0
    assert_exact(vectors(found), vectors(right))
    spans = extract(*keys, "corpus.spans_column=at", static=False)
    assert_exact(vectors(spans.filter([word == "The" for word in spans["word"].to_pylist()]))[:1], vectors(right)[:1])


def sentence(*words):
    return "".join(f"{n}\t{word}" + "\t_" * 8 + "\n" for n, word in enumerate(words, 1)) + "\n"


@pytest.mark.parametrize("name", ["a.conllu", "a.conll"])
def test_newdoc(name, tmp_path, extract, tiny):
    if name == "a.conllu":
        content = (
            f"# newdoc id = x\n{sentence('the', 'bank')}{sentence('a', 'river')}# newdoc id = y\n{sentence('old')}"
        )
    else:
        content = "-DOCSTART- O\n\nthe O\nbank O\n\na O\nriver O\n\n-DOCSTART- O\n\nold O\n"
    rows = extract(f"corpus.path={put(tmp_path / name, content)}", "corpus.context=newdoc", static=False)
    assert_exact(vectors(rows), vectors(WordEmbedder(tiny, precision="fp32").embed(["the bank a river", "old"])))
    if name == "a.conllu":
        rows = extract(
            f"corpus.path={tmp_path / name}", "corpus.keep_columns=[newdoc id as book]", "output.shard_bytes=1"
        )
        assert tuples(rows, "book") == [("x",)] * 4 + [("y",)]
