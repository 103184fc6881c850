"""A linear layer that multiplies in 8-bit or 16-bit integers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from .balance import Balance, measure_balance
from .library import Kernel, Product
from .rounding import Normed, Rounded, choose_block, round_input, round_to_panels

Activation = Literal["gelu", "gelu_tanh"] | None

_ACTIVATIONS = (None, "gelu", "gelu_tanh")  # as kernels.c numbers them


class IntegerWeights:
    """A linear layer's weights, quantised and packed once."""

    def __init__(self, weight: Tensor, bias: Tensor | None, kernel: Kernel, balance: Balance | None = None) -> None:
        if balance:
            assert kernel.bits == 8
            weight, bias = balance.fold_into(weight, bias)
        self._balance = balance
        self._columns, self._width = weight.shape
        self._kernel = kernel
        rounded = round_input(kernel, weight) if kernel.by_onednn else round_to_panels(kernel, weight)
        self._steps = rounded.steps
        self._excess = torch.zeros(self._columns, dtype=torch.int32) if rounded.excess is None else rounded.excess
        self._scale = rounded.scale / choose_block(kernel, self._width)
        self._bias = torch.zeros_like(self._scale) if bias is None else bias.float().contiguous()

    def multiply(self, x: Tensor | Normed, *, activation: Activation = None, residual: Tensor | None = None) -> Tensor:
        """Compute `residual + activation(x @ weight.T + bias)`, [..., in] to [..., out], in float32."""
        values, rounded, norm = x if isinstance(x, Normed) else Normed(x)
        shape = (*values.shape[:-1], self._columns)
        if values.shape[-1] != self._width or (residual is not None and residual.shape != shape):
            raise ValueError(f"a layer of {self._width} inputs cannot take {tuple(values.shape)}")
        if not (rounded and norm and norm.balance is self._balance):
            rounded = round_input(self._kernel, values.reshape(-1, self._width), self._balance)
        residual = None if residual is None else residual.float().contiguous()
        return self._multiply(rounded, self._scale, _ACTIVATIONS.index(activation), residual).view(shape)

    def add_products(self, x: Tensor) -> Tensor:
        """Return the sums of the integers' products, without their scales. The layer must have no bias."""
        unscaled = replace(round_input(self._kernel, x), scale=torch.ones(len(x)).float())
        return self._multiply(unscaled, torch.ones_like(self._scale), 0, None)

    def _multiply(self, x: Rounded, w_scale: Tensor, activation: int, residual: Tensor | None) -> Tensor:
        rows = len(x.scale)
        y = torch.empty(rows, self._columns, dtype=torch.float32)
        sums = None
        if self._kernel.by_onednn:
            sums = torch._int_mm(x.steps[:rows].view(torch.int8), self._steps[: self._columns].view(torch.int8).T)
        integers = {"x": x.steps, "w": self._steps, "sums": sums, "excess": self._excess, "bits": self._kernel.bits}
        floats = {"x_scale": x.scale, "w_scale": w_scale, "bias": self._bias, "residual": residual, "y": y}
        shape = {"rows": rows, "columns": self._columns, "words": self._steps.shape[1]}
        self._kernel.run(Product(**integers, **floats, **shape, activation=activation, remainders=x.remainders))
        return y


class CalibratedWeights:
    """An int8 layer that calibrates itself on its first input. That input must be the built-in calibration text."""

    def __init__(self, read_weights: Callable[[], tuple[Tensor, Tensor | None]], kernel: Kernel) -> None:
        self._read_weights = read_weights
        self._kernel = kernel
        self._weights: IntegerWeights | None = None

    def multiply(self, x: Tensor | Normed, *, activation: Activation = None, residual: Tensor | None = None) -> Tensor:
        if not self._weights:
            x, _, norm = x if isinstance(x, Normed) else Normed(x)
            weight, bias = self._read_weights()
            del self._read_weights  # and with it the model's own weights
            balance = measure_balance(x.float(), weight)
            self._weights = IntegerWeights(weight, bias, self._kernel, balance)
            if norm:
                norm.balance = balance
        return self._weights.multiply(x, activation=activation, residual=residual)
