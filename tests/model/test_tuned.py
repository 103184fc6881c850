"""When the tuned backend gives way to the reference, and when its failure is an error."""

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from tests.plain import Plain, assert_exact, vectors
from wordtable import WordEmbedder
from wordtable.model import tuned
from wordtable.model.families.bert import Bert
from wordtable.model.linear import FloatWeights


class MisspeltAttribute(Bert):
    def __init__(self, model, depth, ops):
        super().__init__(model, depth, ops)
        self._norm = ops.copy(model.embeddings.LayerNrom)


class MisspeltArgument(Bert):
    def states(self, ids, packing, wanted):
        return super().states(ids, packing, wnated=wanted)


@pytest.mark.parametrize(("family", "error"), [(MisspeltAttribute, AttributeError), (MisspeltArgument, TypeError)])
def test_a_typo_in_a_family_is_an_error(family, error, tiny, monkeypatch):
    monkeypatch.setattr(tuned, "FAMILIES", (family,))
    with pytest.raises(error, match=r"LayerNrom|wnated"):
        WordEmbedder(tiny)
    assert WordEmbedder(tiny, backend="reference")._load().backend == "reference"


def test_a_model_whose_modules_a_caller_has_replaced_runs_on_the_reference(tiny, logged):
    model = AutoModel.from_pretrained(tiny)
    output = model.encoder.layer[0].output
    output.dense = torch.nn.Sequential(output.dense)
    embedder = WordEmbedder(model, tokenizer=AutoTokenizer.from_pretrained(tiny), precision="fp32")
    table = embedder.embed(["the river bank"])
    assert embedder._load().backend == "reference"
    assert "cannot run tuned" in logged.text
    assert_exact(vectors(table), Plain(tiny).vectors(["the river bank"], table))


def test_wrong_products_in_fp32_are_caught_at_load(tiny, logged, monkeypatch):
    real = FloatWeights.multiply
    monkeypatch.setattr(FloatWeights, "multiply", lambda *args, **options: real(*args, **options) * 2)
    for _ in range(2):  # the second load reads the cached result
        embedder = WordEmbedder(tiny, precision="fp32")
        table = embedder.embed(["the river bank"])
        assert embedder._load().backend == "reference"
        assert_exact(vectors(table), Plain(tiny).vectors(["the river bank"], table))
    assert logged.text.count("does not agree with transformers") == 1
