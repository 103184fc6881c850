"""Centres and smooths a linear layer's input, so that int8 spends its range on what differs between tokens.

Neither changes the value of `x @ weight.T + bias`, because the inverse is folded into the weights. The smoothing is
SmoothQuant's, with α = 0.5. It equalises the channels' mean squares instead of their ranges, because the rotation that
follows mixes the channels, after which the range depends on the mean square.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize

_SINK = 4  # a row this many times as long as the median is taken for an attention sink, and left out
# Added to each channel's mean square, as a fraction of the average. A channel that is near zero in the calibration text
# may be large in another language, and so must not be scaled up too far.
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
    # Each row is quantised with its own scale, so rows are normalised to give them equal weight.
    inputs = normalize(usual - mean).square().mean(dim=0)
    weights = normalize(weight).square_().mean(dim=0)
    ratio = _add_floor(weights, _WEIGHT_FLOOR) / _add_floor(inputs, _INPUT_FLOOR)
    factor = ratio.pow(0.25).nan_to_num(1, 1, 1)
    # Rounding to bf16 makes the result independent of the order in which the threads summed.
    return Balance(mean.nan_to_num(0, 0, 0).bfloat16().float(), factor.bfloat16().float())


def _add_floor(squares: Tensor, floor: float) -> Tensor:
    return squares / squares.mean() + floor
