"""`corpus.context`: the rows stay as they are, and their vectors are those of the joined text."""

import random

import numpy as np
import pytest

from tests.corpus.files import put, save, tuples
from tests.models import GPT2
from tests.plain import assert_exact, vectors
from tests.running import read_rows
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


def score(model, folder, records, *keys):
    keys = [f"model.name={model}", "model.precision=fp32", f"output.dir={folder}/out", *keys]
    scores = "output.scores=[surprisal,corrected_surprisal,entropy]"
    return read_rows(f"corpus.path={save(folder / 'a.jsonl', records)}", scores, *keys)


def assert_read_alike(rows, right):
    assert tuples(rows, "word", "n_pieces", "status") == tuples(right, "word", "n_pieces", "status")
    assert_exact(vectors(rows), vectors(right))
    for name in ("surprisal", "corrected_surprisal", "entropy"):
        np.testing.assert_allclose(rows[name].to_numpy(), right[name].to_numpy(), atol=1e-3)


def draw_sentence(draw):
    """Draw a sentence as it is written, and its records, which have stray whitespace and empty ones among them."""
    spaced = ["the", "old man", "river  bank", "😀", "é", "(a", ".5", "...and", ',"', "-", '"so"', "[x]", "!a b"]
    attached = [",", ".", ";", ":", "!", "?", ")", "]", "}", "?!", "...", ").", ", and", ".\tSo"]
    spaces = ["", "", " ", "  ", "\t", "\n", "\xa0", "\u3000"]
    written, records = "", []
    for _ in range(draw.randint(1, 12)):
        is_attached = draw.random() < 0.3
        text = draw.choice(attached if is_attached else spaced)
        written += text if is_attached or not written else f" {text}"
        records.append(draw.choice(spaces) + text + draw.choice(spaces))
    for _ in range(draw.randint(0, 3)):
        records.insert(draw.randint(0, len(records)), draw.choice(spaces))
    return written, records


@pytest.mark.parametrize(
    ("seed", "keys"),
    [(0, ["output.shard_bytes=1000"]), (1, ["window.size=16", 'model.prefix="So: "']), (2, ["window.words_before=2"])],
)
def test_records_get_the_scores_and_vectors_of_the_sentence_as_it_is_written(byte_level, tmp_path, seed, keys):
    draw = random.Random(seed)
    sentences = [*(draw_sentence(draw) for _ in range(60)), ("", [" ", ""]), ("alone", [" alone "])]
    records = [{"text": text, "item": number} for number, (_, texts) in enumerate(sentences) for text in texts]
    rows = score(byte_level, tmp_path, records, "corpus.context=item", *keys)
    assert_read_alike(rows, score(byte_level, tmp_path, [{"text": text} for text, _ in sentences], *keys))
    places = "doc_index", "word_index", "start", "end", "word"
    assert tuples(rows, *places) == tuples(score(byte_level, tmp_path, records, *keys), *places)


def test_the_wrapped_paragraphs_of_a_group_are_read_as_one_line(byte_level, tmp_path):
    path = put(tmp_path / "a.txt", "  the old \n man sat\n\n\n   by the\nsea\n\n.\n")
    keys = [f"model.name={byte_level}", "model.precision=fp32", f"output.dir={tmp_path}/out"]
    rows = read_rows(f"corpus.path={path}", "corpus.unit=paragraph", "corpus.context=file", *keys)
    assert_exact(
        vectors(rows), vectors(WordEmbedder(byte_level, precision="fp32").embed(["the old man sat by the sea."]))
    )


@pytest.mark.slow
def test_an_empty_cell_costs_gpt2_no_surprisal(tmp_path):
    cells = [" The", " nurse ", "", "sent the letter", "."]
    rows = score(GPT2, tmp_path, [{"text": cell} for cell in cells], "corpus.context=file")
    assert_read_alike(rows, score(GPT2, tmp_path, [{"text": "The nurse sent the letter."}]))
