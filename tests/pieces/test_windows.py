import random

import numpy as np
import pytest
import torch

from tests.models import tiny_model
from tests.plain import POOL, Plain, assert_exact, vectors
from tests.running import settings, stage
from tests.texts import LINES
from tests.words.test_rules import split_words
from wordtable import WordEmbedder, open_table
from wordtable.checkpoint.files import find_model
from wordtable.corpus.documents import Document
from wordtable.engine import Engine
from wordtable.model.source import ModelSource
from wordtable.words.selection import Selection

LONG = " ".join(LINES[:7])


def laid_out(model, text, *overrides):
    chosen = settings("model.precision=fp32", *overrides)
    engine = Engine(ModelSource(find_model(str(model)), chosen), chosen, torch.device("cpu"))
    prepared = engine.make_preparer(Selection(chosen.words)).prepare([Document(text)])
    return prepared.rows, prepared.layout.windows, *prepared.layout.alignment.extents()[1:]


@pytest.fixture(scope="module")
def causal(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("causal"), "llama")


@pytest.mark.parametrize("seed", range(6))
def test_windows_are_cut_between_words_and_each_word_takes_the_best(tiny, causal, seed):
    size = random.Random(seed).randrange(12, 60)
    overlap, model = random.Random(seed).randrange(size - 2), causal if seed % 2 else tiny
    _, windows, low, high = laid_out(model, LONG, f"window.size={size}", f"window.overlap={overlap}")
    assert (windows.end - windows.start).max() <= size - 2 * (model is tiny)
    assert set(windows.start) <= set(low)
    assert set(windows.end) <= set(high)
    for first, last, chosen in zip(low, high, windows.of_row, strict=True):
        left, right = first - windows.start, windows.end - last
        context = np.where((left >= 0) & (right >= 0), left if model is causal else np.minimum(left, right), -1)
        assert context[chosen] == context.max() >= 0


@pytest.mark.parametrize("prefix", ["", "passage: "])
def test_a_word_has_the_vector_that_its_window_alone_gives_it(tiny, prefix):
    text = " ".join(word for word in LONG.split() if word.isalpha())
    rows, windows, low, high = laid_out(tiny, text, "window.size=32", f"model.prefix={prefix}")
    found = vectors(WordEmbedder(tiny, window_size=32, prefix=prefix, precision="fp32").embed([text]))
    plain, alone = Plain(tiny), WordEmbedder(tiny, static=True)
    assert len(windows.start) > 3
    for number, (start, end) in enumerate(zip(windows.start, windows.end, strict=True)):
        inside = np.flatnonzero((low >= start) & (high <= end))
        window = [text[rows.start[inside[0]] : rows.end[inside[-1]]]]
        mine = windows.of_row[inside] == number
        assert_exact(found[inside[mine]], plain.vectors(window, alone.embed(window), prefix=prefix)[mine])


@pytest.mark.parametrize("pooling", POOL)
@pytest.mark.parametrize("batch_tokens", [1, 1024])
@pytest.mark.slow
def test_a_word_longer_than_a_window_is_pooled_over_all_its_pieces(causal, pooling, batch_tokens):
    """Layer 0 of a model with rotary positions is the embedding matrix, so the static vector is the answer."""
    model, text = causal, ["a " + "-".join(LONG.split()[:4] * 5) + " b"]
    table = WordEmbedder(
        model, layers=[0], pooling=pooling, precision="fp32", window_size=8, batch_tokens=batch_tokens
    ).embed(text)
    assert table["status"].to_pylist() == ["ok", "cut", "ok"]
    assert_exact(vectors(table), vectors(WordEmbedder(model, static=True, pooling=pooling).embed(text)))


def test_a_word_in_the_middle_of_a_long_text_has_context_on_both_sides(tiny):
    words = ["bank"] * 3000
    embed = WordEmbedder(tiny, precision="fp32").embed
    before = vectors(embed([" ".join(words)]))
    words[1500] = "river"
    changed = np.flatnonzero((vectors(embed([" ".join(words)])) != before).any(axis=1))
    assert set(range(1500 - 60, 1500 + 60)) <= set(changed)


def test_a_novel_as_one_document_loses_no_word(data, tiny, tmp_path):
    book = data / "books" / "alice.txt"
    stage(f"corpus.path={book}", "corpus.unit=file", f"model.name={tiny}", f"output.dir={tmp_path}")
    text, table = book.read_text(encoding="utf-8-sig"), open_table(tmp_path)
    words = table.rows(["word"])["word"].to_pylist()
    assert "".join(words) == "".join(text.split())
    assert words == split_words([text], "unicode")
    assert table.vectors().any(axis=1).all()
    _, windows, low, high = laid_out(tiny, text)
    context = np.minimum(low - windows.start[windows.of_row], windows.end[windows.of_row] - high)
    assert context[100:-100].min() >= 50
