"""Attention for a packed batch, whose windows are concatenated without padding.

Attention is the only operation that needs to know where each window ends.
"""

from functools import cache, cached_property
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..arrays import Ints, offsets, ranges
from ..transfer import to_device


class Packing:
    """A batch's window lengths, and attention that stays inside each window."""

    def __init__(self, lengths: Ints, device: torch.device) -> None:
        self.lengths = lengths
        self._device = device
        self.longest = int(lengths.max())
        self.positions = to_device(ranges(np.zeros_like(lengths), lengths), device)  # [tokens], from 0 in each window
        self._runs = [(length, len(list(run))) for length, run in groupby(lengths.tolist())]

    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        causal: bool = False,
        reach: int | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Compute attention, from [tokens, heads, size] to [tokens, heads * size].

        With `reach`, attention is local: a token sees that many tokens on each side. `bias`, of shape [1, heads,
        longest, longest], is added to the attention scores.
        """
        if k.shape[1] != q.shape[1]:
            k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (k, v))
        if reach is not None and reach >= self.longest - 1:
            reach = None
        if self._device.type == "cpu":
            return self.by_runs(q.float(), k.float(), v.float(), causal, reach, bias).flatten(1)
        if bias is None and has_varlen(self._device, q.dtype, q.shape[2], causal):
            return self.by_varlen(q, k, v, causal, reach).flatten(1)
        return self.by_padding(q, k, v, causal, reach, bias).flatten(1)

    def by_runs(
        self, q: Tensor, k: Tensor, v: Tensor, causal: bool, reach: int | None, bias: Tensor | None = None
    ) -> Tensor:
        """Compute attention in one call for consecutive windows of equal length. This needs no padding."""
        sizes = [length * count for length, count in self._runs]
        results = []
        for (length, count), *run in zip(self._runs, q.split(sizes), k.split(sizes), v.split(sizes), strict=True):
            rq, rk, rv = (x.unflatten(0, (count, length)).transpose(1, 2) for x in run)
            mask = None if reach is None or reach >= length - 1 else self._make_reach_mask(length, reach)
            mask = mask if bias is None else bias[:, :, :length, :length]
            result = scaled_dot_product_attention(rq, rk, rv, attn_mask=mask, is_causal=causal)
            results.append(result.transpose(1, 2).flatten(0, 1))
        return results[0] if len(results) == 1 else torch.cat(results)

    def by_varlen(self, q: Tensor, k: Tensor, v: Tensor, causal: bool, reach: int | None) -> Tensor:
        """Make one call of variable-length flash attention for the whole batch.

        The operator is called directly, because `varlen_attn` may choose cuDNN, which builds a plan for each new shape.
        """
        side = -1 if reach is None else reach  # -1 is no limit
        sizes = (self._edges, self._edges, self.longest, self.longest)
        window = {"window_size_left": side, "window_size_right": 0 if causal else side}
        result, *_ = torch.ops.aten._flash_attention_forward(q, k, v, *sizes, 0.0, causal, False, **window)
        return result

    def by_padding(
        self, q: Tensor, k: Tensor, v: Tensor, causal: bool, reach: int | None, bias: Tensor | None = None
    ) -> Tensor:
        """Attend on padded copies, for a GPU without flash attention, as in fp32."""
        source, back, real = self._padding
        pq, pk, pv = (x[source].transpose(1, 2) for x in (q, k, v))  # [windows, heads, longest, size]
        # Padding is on the right, so a causal model needs no mask. A padded query attends to all keys, to avoid NaN.
        mask = None if causal else real[:, None, None, :]
        if mask is not None and reach is not None:
            mask = (mask & self._make_reach_mask(self.longest, reach)) | ~real[:, None, :, None]
        if mask is not None and bias is not None:
            mask = torch.where(mask, bias.to(q.dtype), -torch.inf)
        result = scaled_dot_product_attention(pq, pk, pv, attn_mask=mask, is_causal=causal)
        return result.transpose(1, 2).flatten(0, 1)[back]

    def _make_reach_mask(self, length: int, reach: int) -> Tensor:
        places = torch.arange(length, device=self._device)
        return (places[:, None] - places).abs() <= reach

    @cached_property
    def _edges(self) -> Tensor:
        return to_device(offsets(self.lengths).astype(np.int32), self._device)

    @cached_property
    def _padding(self) -> tuple[Tensor, ...]:
        real = np.arange(self.longest) < self.lengths[:, None]
        source = offsets(self.lengths)[:-1, None] + np.arange(self.longest) * real
        return tuple(to_device(array, self._device) for array in (source, np.flatnonzero(real), real))


@cache
def has_varlen(device: torch.device, dtype: torch.dtype, size: int, causal: bool) -> bool:
    """Tell whether torch's variable-length attention works here. Support differs between versions and GPUs."""
    if device.type != "cuda" or dtype == torch.float32:
        return False
    lengths = np.array([300, 9, 4])  # long windows get other kernels
    packing = Packing(lengths, device)
    drawn = torch.randn(lengths.sum(), 3, 2, size, generator=torch.Generator().manual_seed(0))
    q, k, v = drawn.to(device, dtype).unbind(1)
    for reach in [None] if causal else [None, 2]:
        right = packing.by_runs(q, k, v, causal, reach)
        try:
            found = packing.by_varlen(q, k, v, causal, reach)
        except (AttributeError, RuntimeError, TypeError, ValueError, AssertionError):  # this torch or GPU lacks it
            return False
        if found.shape != right.shape or not torch.allclose(found, right, atol=0.03):
            return False
    return True
