"""What the forward passes of the families have in common."""

from collections.abc import Sequence

from torch import Tensor, nn

from ..operations import Norm, Operations


def take(tensors: Sequence[Tensor], wanted: Tensor | None) -> Sequence[Tensor]:
    """Keep only the wanted tokens, for the steps after the last attention."""
    return tensors if wanted is None else [tensor[wanted] for tensor in tensors]


def make_pre_norms(modules: Sequence[nn.Module], ops: Operations) -> list[Norm]:
    """Make the norm before each layer's attention, and an identity to follow the last layer.

    Each layer ends with the next layer's norm, so that a kernel can add the residual and normalise in one pass.
    """
    return [ops.norm(module, pre_norm=True) for module in [*modules, nn.Identity()]]
