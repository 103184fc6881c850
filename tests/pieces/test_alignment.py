"""Seeded properties over awkward Unicode, for WordPiece, byte-level BPE and Unigram."""

import json

import numpy as np
import pytest
from transformers import AutoTokenizer

from tests.models import GPT2, MINILM, ROBERTA, T5, tiny_model
from tests.plain import assert_exact, vectors
from tests.running import stage
from tests.texts import awkward
from wordtable import WordEmbedder, open_table
from wordtable.pieces.fast_tokenizer import FastSplitter

PLACE = ["doc_index", "word_index", "word", "start", "end"]
TOKENIZERS = [MINILM, GPT2, ROBERTA, T5]


@pytest.fixture(scope="module", params=TOKENIZERS)
def model(request, tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"), tokenizer=request.param)


@pytest.mark.parametrize("rule", ["unicode", "whitespace"])
def test_every_model_gives_the_same_rows_and_they_cover_the_text(model, tiny, rule):
    texts = awkward(10, 300)
    table = WordEmbedder(model, rule=rule, window_size=24).embed(texts)
    assert table.select(PLACE) == WordEmbedder(tiny, rule=rule, static=True).embed(texts).select(PLACE)
    covered = [np.zeros(len(text), int) for text in texts]
    for row in table.select(PLACE).to_pylist():
        assert texts[row["doc_index"]][row["start"] : row["end"]] == row["word"]
        covered[row["doc_index"]][row["start"] : row["end"]] += 1
    for text, counts in zip(texts, covered, strict=True):
        assert all(count == 1 for char, count in zip(text, counts, strict=True) if not char.isspace())
    assert (vectors(table).any(axis=1) == (table["n_pieces"].to_numpy() > 0)).all()


def test_a_plain_word_keeps_its_own_pieces_after_any_text(model):
    """Offsets that shift would give the last word some of its neighbour's pieces."""
    texts = [text + " bank river" for text in awkward(11, 400, longest=8)]
    embedder = WordEmbedder(model, static=True, rule="whitespace")
    table, right = embedder.embed(texts), vectors(embedder.embed(["a bank river"]))[1:]
    last = np.flatnonzero(np.diff(table["doc_index"].to_numpy(), append=-1))
    assert (vectors(table)[last] == right[1]).all()


def test_a_word_has_the_pieces_that_share_a_character_with_it(model):
    texts = awkward(12, 200)
    table, splitter = WordEmbedder(model, static=True).embed(texts), FastSplitter(AutoTokenizer.from_pretrained(model))
    for number, text in enumerate(texts):
        pieces = splitter.split([text], np.zeros(1, int))
        for row in table.filter(table["doc_index"].to_numpy() == number).drop_columns("embedding").to_pylist():
            places = zip(pieces.start, pieces.end, strict=True)
            assert row["n_pieces"] == sum(
                bool(text[max(a, row["start"]) : min(b, row["end"])].strip()) for a, b in places
            )


def test_rows_and_vectors_do_not_depend_on_batch_or_shard_size(model, tmp_path):
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in awkward(13, 60)))
    tables = []
    for batch, shard in [(1, 10**6), (50, 400), (4096, 1500)]:
        out = tmp_path / str(batch)
        sizes = [f"model.batch_tokens={batch}", f"output.shard_bytes={shard}", "window.size=24"]
        stage(f"corpus.path={corpus}", f"model.name={model}", "model.precision=fp32", f"output.dir={out}", *sizes)
        tables.append(open_table(out).rows())
    for table in tables[1:]:
        assert table.drop_columns("embedding") == tables[0].drop_columns("embedding")
        assert_exact(vectors(table), vectors(tables[0]))


@pytest.mark.parametrize("name", TOKENIZERS)
def test_text_never_becomes_a_special_token(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    special, texts = set(tokenizer.all_special_ids), [" ".join(tokenizer.all_special_tokens)]
    pieces = FastSplitter(tokenizer).split(texts, np.zeros(1, int))
    unknown = np.flatnonzero(pieces.ids == tokenizer.unk_token_id)  # T5 has no `<`
    assert set(pieces.ids.tolist()) & special <= {tokenizer.unk_token_id}
    assert all(pieces.end[at] - pieces.start[at] == 1 for at in unknown)
