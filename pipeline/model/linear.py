"""Linear layers for the tuned backend. They use our integer kernels, oneDNN on x86 CPUs, or else plain torch."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from .device import DTYPES
from .kernels.choice import find_kernel
from .kernels.rounding import Normed
from .kernels.weights import Activation, CalibratedWeights, IntegerWeights

_ROWS = 1024  # the batch for which oneDNN picks its weight layout; any other works too
# With AVX2, oneDNN's fused GELU takes a tenth of a layer's time, and torch's separate one a fiftieth.
_FUSING_PAYS = torch.backends.cpu.get_cpu_capability() != "AVX2"
_APPROXIMATIONS = {"gelu": "none", "gelu_tanh": "tanh"}


class Linear(Protocol):
    """One matrix multiplication for one or more linear layers that read the same input."""

    def multiply(self, x: Tensor | Normed, *, activation: Activation = None, residual: Tensor | None = None) -> Tensor:
        """Map [tokens, in] to [tokens, out]. The residual stays in fp32, which keeps 16-bit results accurate."""


MakeLinear = Callable[[Sequence[Any]], Linear]


def make_linear(
    layers: Sequence[Any], precision: str, device: torch.device, on_reading: Callable[[int], None] = lambda _: None
) -> Linear:
    """Fuse layers that share an input into one, and convert its weights to the precision.

    `on_reading` is called with the number of weight bytes that are about to be read.
    """

    def read_weights() -> tuple[Tensor, Tensor | None]:
        on_reading(sum(layer.weight.nbytes for layer in layers))
        return _join_layers(layers, DTYPES[precision], device)

    kernel = find_kernel(precision)
    if kernel and kernel.bits == 8:
        return CalibratedWeights(read_weights, kernel)
    weight, bias = read_weights()
    return IntegerWeights(weight, bias, kernel) if kernel else FloatWeights(weight.contiguous(), bias)


class FloatWeights:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._dtype = weight.dtype
        self._bias = bias
        self._onednn = weight.device.type == "cpu" and has_onednn(weight.dtype)
        self._weight = weight
        if self._onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _ROWS)

    def multiply(self, x: Tensor | Normed, *, activation: Activation = None, residual: Tensor | None = None) -> Tensor:
        x = _unwrap(x).to(self._dtype)
        if not self._onednn:
            return _finish(functional.linear(x, self._weight, self._bias), activation, residual)
        product = torch.ops.mkldnn._linear_pointwise
        if activation and _FUSING_PAYS:
            fused = product(x, self._weight, self._bias, "gelu", [], _APPROXIMATIONS[activation])
            return _finish(fused, None, residual)
        if residual is not None and not activation and self._dtype == torch.float32:
            return product.binary(x, residual, self._weight, self._bias, "add")
        return _finish(product(x, self._weight, self._bias, "none", [], ""), activation, residual)


class BorrowedWeights:
    """Multiplies in fp32 with the model's own weights. It converts them for each call, so no copy stays in memory."""

    def __init__(self, layers: Sequence[Any], after_each: Callable[[int], None]) -> None:
        self._layers = layers
        self._after_each = after_each
        self._size = sum(layer.weight.nbytes for layer in layers)

    def multiply(self, x: Tensor | Normed, *, activation: Activation = None, residual: Tensor | None = None) -> Tensor:
        x = _unwrap(x)
        parts = [functional.linear(x, *_join_layers([layer], torch.float32, x.device)) for layer in self._layers]
        self._after_each(self._size)
        return _finish(torch.cat(parts, dim=1), activation, residual)


def _join_layers(layers: Sequence[Any], dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """Join the weights as [out, in], and the biases. GPT-2's layers hold their weights the other way round."""
    weights = [(layer.weight.T if isinstance(layer, Conv1D) else layer.weight).to(device, dtype) for layer in layers]
    biases = [layer.bias.to(device, dtype) for layer in layers if layer.bias is not None]
    return weights[0] if len(weights) == 1 else torch.cat(weights), torch.cat(biases) if biases else None


def _unwrap(x: Tensor | Normed) -> Tensor:
    return x.values if isinstance(x, Normed) else x


def _finish(y: Tensor, activation: Activation, residual: Tensor | None) -> Tensor:
    if activation:
        torch.ops.aten.gelu_(y, approximate=_APPROXIMATIONS[activation])
    return y if residual is None else residual + y


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Test oneDNN's operators against torch. They are a private API, so they are used only if they pass."""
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
