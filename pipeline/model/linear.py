"""Linear layers for the packed path: in 16-bit integers, by oneDNN on x86 processors, or by torch anywhere else."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from .device import DTYPES
from .int16 import Int16Weights

_ROWS = 1024  # the batch for which oneDNN picks its weight layout; any other works too
# With AVX2, oneDNN's fused GELU takes a tenth of a layer's time, and torch's separate one a fiftieth.
_FUSING_PAYS = torch.backends.cpu.get_cpu_capability() != "AVX2"


class Linear(Protocol):
    """One matrix multiplication for one or more `nn.Linear` layers that read the same input."""

    def multiply(self, x: Tensor, *, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        """Map [tokens, in] to [tokens, out]. The residual stays in fp32, which is what keeps 16 bits faithful."""


MakeLinear = Callable[[Sequence[nn.Linear]], Linear]


def make_linear(layers: Sequence[nn.Linear], precision: str, device: torch.device) -> Linear:
    dtype = DTYPES[precision]
    weight, bias = _join_layers(layers, dtype, device)
    return Int16Weights(weight, bias) if precision == "int16" else FloatWeights(weight, bias)


class FloatWeights:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._dtype = weight.dtype
        self._bias = bias
        self._onednn = weight.device.type == "cpu" and has_onednn(weight.dtype)
        self._weight = weight
        if self._onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _ROWS)

    def multiply(self, x: Tensor, *, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        x = x.to(self._dtype)
        if not self._onednn:
            return _apply_gelu_and_residual(functional.linear(x, self._weight, self._bias), gelu, residual)
        product = torch.ops.mkldnn._linear_pointwise
        if gelu and _FUSING_PAYS:
            return _apply_gelu_and_residual(product(x, self._weight, self._bias, "gelu", [], "none"), False, residual)
        if residual is not None and not gelu and self._dtype == torch.float32:
            return product.binary(x, residual, self._weight, self._bias, "add")
        return _apply_gelu_and_residual(product(x, self._weight, self._bias, "none", [], ""), gelu, residual)


class BorrowedWeights:
    """Multiplies in fp32 with weights that stay where they are, at the price of a copy for each call."""

    def __init__(self, layers: Sequence[nn.Linear], after_each: Callable[[int], None]) -> None:
        self._layers = layers
        self._after_each = after_each

    def multiply(self, x: Tensor, *, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        parts = [functional.linear(x, *_join_layers([layer], torch.float32, x.device)) for layer in self._layers]
        self._after_each(sum(layer.weight.nbytes for layer in self._layers))
        return _apply_gelu_and_residual(torch.cat(parts, dim=1), gelu, residual)


def _join_layers(layers: Sequence[nn.Linear], dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor | None]:
    weights = [layer.weight.to(device, dtype) for layer in layers]
    biases = [layer.bias.to(device, dtype) for layer in layers if layer.bias is not None]
    return weights[0] if len(weights) == 1 else torch.cat(weights), torch.cat(biases) if biases else None


def _apply_gelu_and_residual(y: Tensor, gelu: bool, residual: Tensor | None) -> Tensor:
    if gelu:
        torch.ops.aten.gelu_(y)
    return y if residual is None else residual + y


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Test oneDNN's operators, which are private and so are used only after they give the right answer."""
    x, weight = (torch.arange(64.0).reshape(8, 8) % n / n - 0.5 for n in (5, 7))
    bias = weight[0]
    product = functional.linear(x, weight, weight[0])
    try:
        ops = torch.ops.mkldnn
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), _ROWS)
        answers = [
            (ops._linear_pointwise(x.to(dtype), packed, bias.to(dtype), "none", [], ""), product),
            (ops._linear_pointwise(x.to(dtype), packed, bias.to(dtype), "gelu", [], "none"), functional.gelu(product)),
        ]
        if dtype == torch.float32:
            answers.append((ops._linear_pointwise.binary(x, x, packed, bias, "add"), product + x))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return all(torch.allclose(found.float(), right, atol=0.02) for found, right in answers)
