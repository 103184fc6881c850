"""Matrix products: oneDNN's on x86 processors, torch's public one anywhere else."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

_ROWS = 1024  # the batch for which oneDNN picks its weight layout; any other works too
# With AVX2, oneDNN's fused GELU takes a tenth of a layer's time, and torch's separate one a fiftieth.
_FUSING_PAYS = torch.backends.cpu.get_cpu_capability() != "AVX2"


class Linear:
    """One product for one or more `nn.Linear` layers that read the same input."""

    def __init__(self, layers: list[nn.Linear], dtype: torch.dtype, device: torch.device) -> None:
        weights = [layer.weight.to(device, dtype) for layer in layers]
        self._weight = weights[0] if len(weights) == 1 else torch.cat(tuple(weights))
        biases = [layer.bias for layer in layers if layer.bias is not None]
        self._bias = torch.cat(tuple(biases)).to(device, dtype) if biases else None
        self._dtype = dtype
        self._onednn = device.type == "cpu" and has_onednn(dtype)
        if self._onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _ROWS)

    def __call__(self, x: Tensor, *, gelu: bool = False) -> Tensor:
        """[tokens, in] to [tokens, out], in this layer's precision."""
        x = x.to(self._dtype)
        if not self._onednn:
            y = functional.linear(x, self._weight, self._bias)
        elif gelu and _FUSING_PAYS:
            return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "gelu", [], "none")
        else:
            y = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")
        return torch.ops.aten.gelu_(y) if gelu else y

    def plus(self, x: Tensor, residual: Tensor) -> Tensor:
        """`residual + self(x)`. The residual stays in fp32, which is what keeps 16-bit products faithful."""
        if self._onednn and self._dtype == torch.float32:
            return torch.ops.mkldnn._linear_pointwise.binary(x, residual, self._weight, self._bias, "add")
        return residual + self(x)


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """The operators are private, so they are used only after giving the right answer here."""
    x, weight = (torch.arange(64.0).reshape(8, 8) % n / n - 0.5 for n in (5, 7))
    bias, product = weight[0], functional.linear(x, weight, weight[0])
    try:
        ops, packed = torch.ops.mkldnn, torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), _ROWS)
        answers = [
            (ops._linear_pointwise(x.to(dtype), packed, bias.to(dtype), "none", [], ""), product),
            (ops._linear_pointwise(x.to(dtype), packed, bias.to(dtype), "gelu", [], "none"), functional.gelu(product)),
        ]
        if dtype == torch.float32:
            answers.append((ops._linear_pointwise.binary(x, x, packed, bias, "add"), product + x))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return all(torch.allclose(found.float(), right, atol=0.02) for found, right in answers)
