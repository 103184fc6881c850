"""Moving a model's layers to the device, which all model families do in the same way."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..kernels.choice import find_kernel
from ..kernels.rounding import Normed, RoundingNorm
from ..linear import MakeLinear

Norm = Callable[[Tensor], Normed]


@dataclass(frozen=True)
class Placement:
    """Moves a family's weights to the device. Linear layers get the precision, and all other parts run in fp32."""

    device: torch.device
    linear: MakeLinear
    table_device: torch.device  # of the embedding matrix, which stays in the type that it is stored in
    precision: str = "fp32"

    def copy(self, module: nn.Module) -> nn.Module:
        return deepcopy(module).to(self.device, torch.float32)

    def norm(self, module: nn.Module) -> Norm:
        """Move a normalisation layer to the device. Its output must be the input of a linear layer."""
        kernel = find_kernel(self.precision)
        if kernel and RoundingNorm.fits(module):
            return RoundingNorm(module, kernel)
        placed = self.copy(module)
        return lambda x: Normed(placed(x))

    def table(self, embedding: nn.Embedding) -> Callable[[Tensor], Tensor]:
        """Move an embedding matrix to the device, and return a function that looks up ids in it."""
        matrix = embedding.weight.to(self.table_device)
        return lambda ids: matrix[ids.to(matrix.device)].to(ids.device, torch.float32)


def take(tensors: Sequence[Tensor], wanted: Tensor | None) -> Sequence[Tensor]:
    """Keep only the wanted tokens, for the steps after the last attention."""
    return tensors if wanted is None else [tensor[wanted] for tensor in tensors]
