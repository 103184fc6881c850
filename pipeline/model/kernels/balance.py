"""Centring and smoothing a linear layer's input, so that 8 bits are spent on what differs between tokens.

Both are exact changes to `x @ weight.T + bias`, and are folded into the weights. The smoothing is SmoothQuant's, with
α = 0.5. It evens out mean squares and not ranges, because the rotation that follows turns the one into the other.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize

_SINK = 4  # an attention sink's row is more than so many times as long as the median one
# Added to each channel's mean square, as a share of the average one. A channel that the sample leaves idle may be
# busy in another language, and must not have been magnified.
_INPUT_FLOOR = 0.25
_WEIGHT_FLOOR = 0.01


@dataclass(frozen=True, eq=False)
class Balance:
    """An input becomes `(x - mean) * factor` before it is rounded."""

    mean: Tensor  # [in]
    factor: Tensor

    def fold_into(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the weights and the bias that give the same result from the balanced input."""
        shift = (weight * self.mean).sum(dim=1)
        return weight / self.factor, shift if bias is None else bias + shift


def measure_balance(x: Tensor, weight: Tensor) -> Balance:
    """Measure a layer's balance on a sample of its input, [tokens, in]. Rows that are not finite are left out."""
    lengths = x.norm(dim=1)
    usual = x[lengths <= _SINK * lengths.nanmedian()]
    mean = usual.mean(dim=0)
    # Each row is rounded with a scale of its own, so each counts alike.
    inputs = normalize(usual - mean).square().mean(dim=0)
    weights = normalize(weight).square_().mean(dim=0)
    ratio = _add_floor(weights, _WEIGHT_FLOOR) / _add_floor(inputs, _INPUT_FLOOR)
    factor = ratio.pow(0.25).nan_to_num(1, 1, 1)
    # With few digits, both are the same in whatever order the threads have added up.
    return Balance(mean.nan_to_num(0, 0, 0).bfloat16().float(), factor.bfloat16().float())


def _add_floor(squares: Tensor, floor: float) -> Tensor:
    return squares / squares.mean() + floor
