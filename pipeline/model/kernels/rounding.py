"""Quantises rows to integers. Each row has its own scale, so a token's result never depends on its batch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .balance import Balance
from .library import Kernel, Rounding

# These are as in kernels.c.
_TILE_ROWS = 6
_COLUMN_MULTIPLE = 192
_REMAINDER_WORDS = 16
_RMS_NORMS = ("LlamaRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")


@dataclass(frozen=True)
class Rounded:
    steps: Tensor  # the integers, packed into int32 words: [padded rows, words], or that data in panels
    scale: Tensor  # [rows], the value of one integer step
    excess: Tensor | None = None  # only for weights: the correction of each output's sum for `Kernel.offset` or pairing
    remainders: Tensor | None = None  # only for the input of a paired kernel: [rows, _REMAINDER_WORDS]


class Normed(NamedTuple):
    """The output of a norm, together with its quantised form if the next linear layer uses integers."""

    values: Tensor
    rounded: Rounded | None = None
    norm: "RoundingNorm | None" = None  # the norm that quantised the values


def choose_block(kernel: Kernel, width: int) -> int:
    """Return how many channels are rotated together before quantisation. 16-bit kernels use no rotation."""
    if kernel.bits == 16:
        return 1
    return 64 if width % 128 else 128


def round_input(kernel: Kernel, x: Tensor, balance: Balance | None = None, **norm: Any) -> Rounded:
    """Quantise a linear layer's input, of shape [rows, width]."""
    steps = torch.empty(len(x) + -len(x) % _TILE_ROWS, _count_words(kernel, x.shape[1]), dtype=torch.int32)
    remainders = torch.empty(len(x), _REMAINDER_WORDS, dtype=torch.int32) if kernel.is_paired else None
    empty = Rounded(steps, torch.empty(len(x), dtype=torch.float32), remainders=remainders)
    return _round(kernel, x, empty, **norm, **(vars(balance) if balance else {}))


def round_to_panels(kernel: Kernel, weight: Tensor) -> Rounded:
    """Quantise a linear layer's weights, of shape [out, in], into the memory layout that the kernel reads."""
    outputs, width = weight.shape
    steps = torch.zeros(outputs + -outputs % _COLUMN_MULTIPLE, _count_words(kernel, width), dtype=torch.int32)
    empty = Rounded(steps, torch.empty(outputs, dtype=torch.float32), torch.empty(outputs, dtype=torch.int32))
    return _round(kernel, weight, empty, is_weight=True)


def _count_words(kernel: Kernel, width: int) -> int:
    """Count the words of a row, which is padded to whole blocks, and to whole registers of 16 words."""
    return (width + -width % max(choose_block(kernel, width), 32)) * kernel.bits // 32


def _round(kernel: Kernel, x: Tensor, into: Rounded, **norm: Any) -> Rounded:
    rows, width = x.shape
    shape = {"rows": rows, "width": width, "words": into.steps.shape[1], "block": choose_block(kernel, width)}
    kernel.run(
        Rounding(x=x.float().contiguous(), bits=kernel.bits, offset=kernel.offset, **vars(into), **shape, **norm)
    )
    return into


class RoundingNorm:
    """A LayerNorm or RMSNorm that also quantises each row, while the row is still in the CPU cache."""

    @staticmethod
    def fits(module: Any) -> bool:
        if type(module) is nn.LayerNorm:
            return module.weight is not None and module.weight.ndim == 1
        return type(module).__name__ in _RMS_NORMS and type(module).__module__.startswith("transformers.models.")

    def __init__(self, module: Any, kernel: Kernel) -> None:
        centres = type(module) is nn.LayerNorm
        self.balance: Balance | None = None  # of the layer that reads it
        self._kernel = kernel
        self._gain = module.weight.to("cpu", torch.float32, copy=True)
        bias = getattr(module, "bias", None)
        shift = torch.zeros_like(self._gain) if bias is None else bias.to("cpu", torch.float32, copy=True)
        epsilon = module.eps if centres else module.variance_epsilon
        self._norm = {"gain": self._gain, "shift": shift, "epsilon": epsilon, "centres": centres}

    def __call__(self, x: Tensor) -> Normed:
        if x.shape[1:] != self._gain.shape:
            raise ValueError(f"a norm of {len(self._gain)} channels cannot take {tuple(x.shape)}")
        normed = torch.empty(x.shape, dtype=torch.float32)
        return Normed(normed, round_input(self._kernel, x, self.balance, normed=normed, **self._norm), self)
