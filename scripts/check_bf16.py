"""Compares a model's word vectors in bf16 with those in fp32, on any processor.

Each product takes bf16 inputs, adds in fp32 and rounds its result, as bf16 hardware does.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from wordtable import WordEmbedder
from wordtable.table.columns import vectors_of

_NAMES = "mm addmm bmm baddbmm linear matmul scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu"
_PRODUCTS = {getattr(torch.ops.aten, name) for name in _NAMES.split()}


class ProductsInFp32(TorchDispatchMode):
    """torch's own bf16 products give the same, but take many times as long on a processor without bf16."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator.overloadpacket not in _PRODUCTS or args[0].dtype != torch.bfloat16:
            return operator(*args, **kwargs)
        result = operator(*map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})
        return (result[0].bfloat16(), *result[1:]) if isinstance(result, tuple) else result.bfloat16()


def _widened(value: Any) -> Any:
    return value.float() if torch.is_tensor(value) and value.dtype == torch.bfloat16 else value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="a file with a document on each line")
    parser.add_argument("models", nargs="+")
    asked = parser.parse_args()
    texts = asked.texts.read_text(encoding="utf-8-sig").split("\n")
    for model in asked.models:
        exact = vectors_of(WordEmbedder(model, precision="fp32", device="cpu").embed(texts))
        with ProductsInFp32():
            found = vectors_of(WordEmbedder(model, precision="bf16", device="cpu").embed(texts))
        cosine = torch.cosine_similarity(torch.tensor(exact).double(), torch.tensor(found).double())[exact.any(axis=1)]
        share = (cosine >= 0.999).double().mean()
        print(
            f"{model}: {len(cosine)} words, mean {cosine.mean():.6f}, {share:.2%} over 0.999, least {cosine.min():.4f}"
        )


if __name__ == "__main__":
    main()
