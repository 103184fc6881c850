import random

import numpy as np
import pytest
from transformers import AutoTokenizer

from tests.models import GPT2, XLMR, small_tokenizer
from tests.texts import SAMPLE
from wordtable.pieces import fast_tokenizer, stretches


@pytest.mark.parametrize("name", [None, GPT2, XLMR])
def test_a_long_text_has_the_same_pieces_in_stretches(name, monkeypatch):
    splitter = fast_tokenizer.FastSplitter(AutoTokenizer.from_pretrained(name) if name else small_tokenizer())
    parts = [*SAMPLE.read_text(encoding="utf-8").split(" "), *[" "] * 200, "a" * 333, " " * 150, "ab" * 70]
    texts = ["".join(random.Random(seed).choices(parts, k=seed % 3 * 700)) for seed in range(12)]
    starts = np.arange(len(texts)) * 100_000
    whole = splitter.split(texts, starts)
    for module in (fast_tokenizer, stretches):
        monkeypatch.setattr(module, "STRETCH_CHARS", 500)
    monkeypatch.setattr(stretches, "_MARGIN_CHARS", 120)
    for field, values in vars(splitter.split(texts, starts)).items():
        assert np.array_equal(values, getattr(whole, field)), field
