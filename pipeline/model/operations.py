"""The operations that every model family is built from: product, residual with norm, activation and attention.

`Operations` implements them in plain torch, for any device. A subclass replaces those for which a device has kernels.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .attention import Packing
from .kernels.attention import LONGEST_WINDOW, attend_in_integers, find_attention_kernel
from .kernels.choice import find_kernel
from .kernels.rounding import Normed, RoundingNorm
from .linear import Linear, MakeLinear

GateActivation = Literal["gelu", "silu"]
# Queries, keys and values: either one tensor of [tokens, 3, heads, size], or three of [tokens, heads, size].
Qkv = Tensor | tuple[Tensor, Tensor, Tensor]


class Stream(NamedTuple):
    """What a norm passes on. Both parts are [tokens, hidden]."""

    residual: Tensor  # in fp32: the norm's input in a pre-norm model, and its output in a post-norm model
    normed: Tensor | Normed  # the norm's output, in the form that the next product reads


class Norm:
    """A normalisation layer, together with the residual connection that ends in it."""

    def __init__(self, normalise: Callable[[Tensor], Tensor | Normed], pre_norm: bool) -> None:
        self._normalise = normalise
        self._pre_norm = pre_norm

    def __call__(self, x: Tensor) -> Stream:
        normed = self._normalise(x)
        if self._pre_norm:
            return Stream(x, normed)
        return Stream(normed.values if isinstance(normed, Normed) else normed, normed)

    def after(self, linear: Linear, x: Tensor, residual: Tensor) -> Stream:
        """Normalise `residual + linear(x)`. Here the product does the addition, and on a GPU the norm does."""
        return self(linear.multiply(x, residual=residual))


@dataclass(frozen=True)
class Operations:
    """Makes operations from a model's modules. Products get the precision, and the residual stays in fp32."""

    device: torch.device
    linear: MakeLinear  # makes a product, which can also apply an activation that has no gate
    table_device: torch.device  # of the embedding matrix, which stays in the type that it is stored in
    precision: str = "fp32"

    def norm(self, module: nn.Module, *, pre_norm: bool = False) -> Norm:
        return Norm(self.copy(module), pre_norm)

    def gate(self, activation: GateActivation, width: int) -> Callable[[Tensor], Tensor]:
        """Make a gated activation, which maps [tokens, 2 * width] to [tokens, width]."""
        return partial(_apply_gate, getattr(functional, activation))

    def attend(
        self, qkv: Qkv, packing: Packing, *, causal: bool = False, reach: int | None = None, bias: Tensor | None = None
    ) -> Tensor:
        """Compute attention within each window. `Packing.attend` describes the options."""
        q, k, v = qkv.unbind(1) if isinstance(qkv, Tensor) else qkv
        return packing.attend(q, k, v, causal=causal, reach=reach, bias=bias)

    def copy(self, module: nn.Module) -> nn.Module:
        """Copy any other module to the device, to run in fp32."""
        return deepcopy(module).to(self.device, torch.float32)

    def table(self, embedding: nn.Embedding) -> Callable[[Tensor], Tensor]:
        """Move an embedding matrix to the device, and return a function that looks up ids in it."""
        matrix = embedding.weight.to(self.table_device)
        return lambda ids: matrix[ids.to(matrix.device)].to(ids.device, torch.float32)


class CpuOperations(Operations):
    """Uses the C kernels in the precisions below fp32."""

    def norm(self, module: nn.Module, *, pre_norm: bool = False) -> Norm:
        kernel = find_kernel(self.precision)
        if kernel and RoundingNorm.fits(module):
            return Norm(RoundingNorm(module, kernel), pre_norm)
        return super().norm(module, pre_norm=pre_norm)

    def attend(
        self, qkv: Qkv, packing: Packing, *, causal: bool = False, reach: int | None = None, bias: Tensor | None = None
    ) -> Tensor:
        is_full = not causal and reach is None and bias is None
        may_round = self.precision != "fp32" and is_full and packing.longest <= LONGEST_WINDOW
        if may_round and isinstance(qkv, Tensor) and (kernel := find_attention_kernel(qkv.shape[3])):
            return attend_in_integers(kernel, qkv, packing.lengths)
        return super().attend(qkv, packing, causal=causal, reach=reach, bias=bias)


def _apply_gate(activation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    gate, value = x.chunk(2, dim=1)
    return activation(gate).mul_(value)
