"""A new thing to read from the states is one class. These two share no code with the product's own."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from tests.plain import assert_exact
from tests.running import stage
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.arrays import offsets
from wordtable.pieces.batches import Requests, request_pieces
from wordtable.readouts import kinds
from wordtable.readouts.interface import Needs, Reading, Readout
from wordtable.readouts.pooling import Pooling
from wordtable.table.vectors import vectors_of

TEXTS = ["the old man", "a river and the sea"]  # each word is one piece
MASK = 4


@dataclass(frozen=True)
class FirstToken(Readout):
    """The state of the special token that opens each word's window."""

    vector_names = ("first_token",)

    @classmethod
    def from_settings(cls, settings, layers):
        return [cls()]

    def start(self, chunk):
        windows = chunk.layout.windows
        window = windows.of_row[chunk.rows]
        values = torch.zeros(len(window), chunk.dim)

        def add(states, answers):
            values[answers.requests] = states.combined[answers.tokens]

        requests = request_pieces(chunk.layout, np.arange(len(window)), window, windows.start[window] - 1)
        return Reading(requests, add, lambda: {"first_token": values})


@dataclass(frozen=True)
class MaskedNorm(Readout):
    """The length of layer 1's state where the word is masked, in a window of all the texts joined."""

    value_fields = (pa.field("masked_norm", pa.float32()),)
    needs = Needs(layers=(1,))

    @classmethod
    def from_settings(cls, settings, layers):
        return [cls()]

    def plan(self, text):
        return text.alignment.solid[text.alignment.first]

    def start(self, chunk):
        place = chunk.layout.plans[self][chunk.rows]
        row = np.arange(len(place))
        copies = np.tile(chunk.layout.ids, (len(row), 1))
        copies[row, place] = MASK
        edges = offsets(np.full(len(row), copies.shape[1]))
        values = torch.zeros(len(row))

        def add(states, answers):
            values[answers.requests] = states.layers[1][answers.tokens][:, :8].norm(dim=1)

        requests = Requests(copies.ravel(), edges[:-1], edges[1:], window=row, place=place, row=row)
        return Reading(requests, add, lambda: {"masked_norm": values})


@pytest.fixture
def extract(tiny, tmp_path, monkeypatch):
    def run(readouts, *keys):
        monkeypatch.setattr(kinds, "KINDS", readouts)
        (tmp_path / "a.txt").write_text("\n".join(TEXTS))
        model = [f"model.name={tiny}", "model.precision=fp32", "model.batch_tokens=24"]
        stage(f"corpus.path={tmp_path}/a.txt", *model, f"output.dir={tmp_path}/out", *keys)
        assert stage("stage=verify", f"output.dir={tmp_path}/out") == 0
        return open_table(tmp_path / "out")

    return run


@torch.no_grad()
def run_plainly(tiny, ids):
    return AutoModel.from_pretrained(tiny)(torch.tensor([ids]), output_hidden_states=True).hidden_states


def find_first_tokens(tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    firsts = [run_plainly(tiny, tokenizer(text).input_ids)[-1][0, 0].numpy() for text in TEXTS]
    return np.repeat(firsts, [len(text.split()) for text in TEXTS], axis=0)


def find_masked_norms(tiny):
    ids = AutoTokenizer.from_pretrained(tiny)(" ".join(TEXTS)).input_ids
    masked = {at: [*ids[:at], MASK, *ids[at + 1 :]] for at in range(1, len(ids) - 1)}
    return [run_plainly(tiny, copy)[1][0, at, :8].norm().item() for at, copy in masked.items()]


def test_further_readouts_add_their_columns_to_a_table(extract, tiny):
    words = vectors_of(WordEmbedder(tiny, precision="fp32").embed(TEXTS))
    table = extract([Pooling, FirstToken, MaskedNorm])
    assert table.schema.names[-3:] == ["embedding", "first_token", "masked_norm"]
    assert_exact(table.vectors(), words)
    assert_exact(vectors_of(table.rows(), "first_token"), find_first_tokens(tiny))
    assert np.allclose(table.rows()["masked_norm"], find_masked_norms(tiny), rtol=1e-4)
    assert "first_token" not in next(table.batches())[0].column_names


def test_each_vector_column_has_its_own_scale_in_int8(extract, tiny):
    rows = extract([Pooling, FirstToken], "output.dtype=int8").rows()
    scale = rows["first_token_scale"].to_numpy()[:, None]
    assert (abs(vectors_of(rows, "first_token") * scale - find_first_tokens(tiny)) <= 0.51 * scale).all()


def test_a_table_may_have_no_vectors(extract, tiny):
    table = extract([MaskedNorm])
    assert table.dim == table.manifest["dim"] == 0
    assert np.allclose(table.rows()["masked_norm"], find_masked_norms(tiny), rtol=1e-4)
    with pytest.raises(WordtableError, match="has no vectors"):
        table.vectors()


class MeanAndLast(Pooling):
    @classmethod
    def from_settings(cls, settings, layers):
        return [Pooling("mean"), Pooling("last", "second")]


@pytest.mark.parametrize("source", ["corpus", "word list"])
def test_types_and_vocab_have_every_vector_column(source, tiny, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("Stradivarius\nbank\nherons")
    keys = [f"model.name={tiny}", "model.precision=fp32"]
    if source == "word list":
        keys += ["stage=vocab", f"vocab.words={tmp_path}/a.txt"]
    else:
        keys += ["stage=types", f"corpus.path={tmp_path}/a.txt", "output.shard_bytes=1"]
    for method in ("mean", "last"):
        stage(*keys, f"pooling={method}", f"output.dir={tmp_path}/{method}")
    monkeypatch.setattr(kinds, "KINDS", [MeanAndLast])
    stage(*keys, f"output.dir={tmp_path}/both")
    rows = open_table(tmp_path / "both").rows()
    assert_exact(vectors_of(rows, "embedding"), open_table(tmp_path / "mean").vectors())
    assert_exact(vectors_of(rows, "second"), open_table(tmp_path / "last").vectors())
    assert not np.allclose(vectors_of(rows, "embedding"), vectors_of(rows, "second"))
    if source == "corpus":
        stage(*keys, "stage=extract", f"output.dir={tmp_path}/usages")
        stage("stage=types", f"table.path={tmp_path}/usages", "table.column=second", f"output.dir={tmp_path}/chosen")
        assert_exact(open_table(tmp_path / "chosen").vectors(), open_table(tmp_path / "last").vectors())


def test_a_static_run_refuses_a_readout_that_needs_states(extract):
    with pytest.raises(WordtableError, match="first_token needs the model to run"):
        extract([Pooling, FirstToken], "model.static=true")
