"""The operations on a CUDA device. Products stay with cuBLAS, and attention with flash attention."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..device import DTYPES
from ..kernels.rounding import RoundingNorm
from ..linear import Linear
from ..operations import GateActivation, Norm, Operations, Stream
from .choice import is_kernel_better

_SAMPLE_ROWS = 37  # a prime, so that a kernel's last tile is not full


class FusedNorm(Norm):
    """A LayerNorm or RMSNorm that adds the residual, normalises, and casts for the next product in one pass."""

    def __init__(self, module: Any, pre_norm: bool) -> None:
        super().__init__(module, pre_norm)
        self._gain = module.weight
        self._shift = getattr(module, "bias", None)
        self._centres = type(module) is nn.LayerNorm
        self._epsilon = module.eps if self._centres else module.variance_epsilon

    def after(self, linear: Linear, x: Tensor, residual: Tensor) -> Stream:
        return Stream(*self.add_fused(linear.multiply(x), residual))

    def add_fused(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        from .kernels import add_and_normalise

        return add_and_normalise(x, residual, self._gain, self._shift, self._epsilon, self._centres, self._pre_norm)

    def add_plainly(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        """Do in plain torch what `add_fused` replaces."""
        stream, normed = self(residual + x)
        assert isinstance(normed, Tensor)
        return stream, normed.to(x.dtype)


@dataclass(frozen=True)
class GpuOperations(Operations):
    """Uses each Triton kernel that passes its check, at the model's own width and in its precision."""

    _verdicts: dict[tuple[Any, ...], bool] = field(default_factory=dict)  # so that identical layers share one check

    def norm(self, module: Any, *, pre_norm: bool = False) -> Norm:
        if RoundingNorm.fits(module):  # both kernels compute the same two kinds of norm
            kind = (type(module), module.weight.shape, getattr(module, "bias", None) is None, pre_norm)
            if kind not in self._verdicts:
                self._verdicts[kind] = self._check_norm(module, pre_norm)
            if self._verdicts[kind]:
                return FusedNorm(self.copy(module), pre_norm)
        return super().norm(module, pre_norm=pre_norm)

    def gate(self, activation: GateActivation, width: int) -> Callable[[Tensor], Tensor]:
        plain = super().gate(activation, width)
        fused = partial(_apply_fused_gate, activation=activation)
        if (activation, width) not in self._verdicts:
            x = self._draw((_SAMPLE_ROWS, 2 * width), seed=0).mul(3).to(DTYPES[self.precision])
            self._verdicts[activation, width] = is_kernel_better(
                "the gated activation", lambda x: [fused(x)], lambda x: [plain(x)], [x], self.precision
            )
        return fused if self._verdicts[activation, width] else plain

    def _check_norm(self, module: Any, pre_norm: bool) -> bool:
        """Check a copy of the norm with random weights, since a gain of one or a shift of zero would hide a fault."""
        sample = self.copy(module)
        for seed, weight in enumerate(sample.parameters(), start=2):
            weight.data = self._draw(weight.shape, seed)
        norm = FusedNorm(sample, pre_norm)
        shape = (_SAMPLE_ROWS, len(module.weight))
        # The rows are not centred, which tells LayerNorm from RMSNorm. The smallest ones show a wrong epsilon.
        scales = torch.logspace(-4, 2, _SAMPLE_ROWS)[:, None].to(self.device)
        x, residual = ((self._draw(shape, seed) + 0.5) * scales for seed in (0, 1))
        inputs = [x.to(DTYPES[self.precision]), residual]
        return is_kernel_better("the residual and norm", norm.add_fused, norm.add_plainly, inputs, self.precision)

    def _draw(self, shape: tuple[int, ...], seed: int) -> Tensor:
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32).to(self.device)


def _apply_fused_gate(x: Tensor, activation: GateActivation) -> Tensor:
    from .kernels import apply_gate

    return apply_gate(x, activation)
