"""The paths that other hardware takes, run on this processor."""

import numpy as np
import pytest
import torch

from tests.plain import Plain, assert_exact, vectors
from tests.texts import LINES
from wordtable import WordEmbedder
from wordtable.model.attention import Packing
from wordtable.model.linear import has_onednn
from wordtable.model.tuned import round_up_batch


@pytest.mark.parametrize("way", ["by_runs", "by_padding"])
@pytest.mark.parametrize(("causal", "reach"), [(False, None), (True, None), (False, 2)])
def test_attention_never_crosses_windows(way, causal, reach):
    lengths = [9, 9, 5, 2, 1]
    q, k, v = torch.randn(3, sum(lengths), 2, 8, generator=torch.Generator().manual_seed(0))
    window, place = np.repeat(np.arange(len(lengths)), lengths), np.arange(sum(lengths))
    behind = place[:, None] - place
    sees = (window[:, None] == window) & (behind >= 0 if causal else abs(behind) <= (reach or 99))
    scores = (torch.einsum("qhd,khd->hqk", q, k) / 8**0.5).masked_fill(~torch.tensor(sees), -torch.inf)
    found = getattr(Packing(np.array(lengths), torch.device("cpu")), way)(q, k, v, causal, reach)
    assert torch.allclose(found, torch.einsum("hqk,khd->qhd", scores.softmax(-1), v), atol=1e-5)


def test_the_tuned_backend_runs_without_the_private_operators(tiny, monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    has_onednn.cache_clear()
    try:
        embedder = WordEmbedder(tiny, precision="fp32")
        table = embedder.embed(LINES)
        assert not has_onednn(torch.float32)
    finally:
        has_onednn.cache_clear()
    assert embedder._load().backend == "tuned"
    assert_exact(vectors(table), Plain(tiny).vectors(LINES, table))


def test_batches_come_in_few_sizes_at_little_waste():
    sizes = set()
    for tokens in range(1, 4097):
        ids, lengths = round_up_batch(np.arange(tokens), np.array([tokens]))
        assert tokens <= len(ids) == lengths.sum() <= tokens + max(15, tokens // 32)
        assert (ids[:tokens] == np.arange(tokens)).all()
        sizes.add(len(ids))
    assert len(sizes) <= 128
