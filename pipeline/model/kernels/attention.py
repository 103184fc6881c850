"""Attention in 16-bit integers, for encoders whose queries and keys are of a modest size."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ...arrays import Ints, offsets
from .choice import find_kernel
from .library import Attention, Kernel

LONGEST_WINDOW = 8192  # beyond it, the weights of evenly spread attention have too few bits


@cache
def find_attention_kernel(size: int) -> Kernel | None:
    """Find the kernel for heads of this size, if there is one and it agrees with torch."""
    kernel = find_kernel("int16")
    if not kernel or size % 32:
        return None
    qkv = torch.randn(45, 3, 2, size, generator=torch.Generator().manual_seed(0))
    right = scaled_dot_product_attention(*qkv.permute(1, 2, 0, 3)).transpose(0, 1).flatten(1)
    return kernel if torch.allclose(attend_in_integers(kernel, qkv, np.array([45])), right.float(), atol=5e-3) else None


def attend_in_integers(kernel: Kernel, qkv: Tensor, lengths: Ints) -> Tensor:
    """Attend in both directions within each window, [tokens, 3, heads, size] to [tokens, heads * size]."""
    tokens, _, heads, size = qkv.shape
    if tokens != lengths.sum() or size % 32:
        raise ValueError(f"windows of {lengths.sum()} tokens cannot take {tuple(qkv.shape)}")
    y = torch.empty(tokens, heads * size, dtype=torch.float32)
    edges = torch.from_numpy(offsets(lengths).astype(np.int64))
    shape = {"windows": len(lengths), "longest": int(lengths.max()), "heads": heads, "size": size}
    kernel.run(Attention(qkv=qkv.float().contiguous(), edges=edges, y=y, **shape))
    return y
