"""A scatter plot of vectors on their first two principal components, which the macro in `scatter.html` draws."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..projection import Moments

# After Okabe and Ito, for readers with colour blindness.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#b8a900")
_GOLDEN_ANGLE = 137.5
_LEAST_REACH = 0.01  # so that rounding errors are not magnified to fill the plot


class Series(NamedTuple):
    """Vectors of one colour, with their entry in the legend."""

    name: Any
    colour: str
    vectors: np.ndarray  # [dots, dim], of length 1
    tips: Sequence[Mapping[str, Any]] = ()  # for each dot, the `data-` attributes that a page's script may show


class Dot(NamedTuple):
    x: float  # from -1 to 1
    y: float
    colour: str
    tip: Mapping[str, Any]


class Axis(NamedTuple):
    variance_explained: float
    ticks: dict[str, float]  # each label's position, from -1 to 1


class Scatter(NamedTuple):
    dots: list[Dot]
    x: Axis
    y: Axis
    legend: list[tuple[Any, str]]  # each series' name and colour


def choose_colour(number: int) -> str:
    return _COLOURS[number] if number < len(_COLOURS) else f"hsl({number * _GOLDEN_ANGLE % 360:.0f}, 60%, 40%)"


def make_scatter(series: Sequence[Series]) -> Scatter:
    """Fit one PCA to all series. Both axes have the same scale, so distances in the plot can be compared."""
    plane, shares = _project(np.concatenate([one.vectors for one in series]).astype(np.float64))
    middle = (plane.min(axis=0) + plane.max(axis=0)) / 2
    reach = max(float(np.abs(plane - middle).max()), _LEAST_REACH)
    styles = [(one.colour, tip) for one in series for tip in one.tips or [{}] * len(one.vectors)]
    dots = [Dot(x, y, *style) for (x, y), style in zip(((plane - middle) / reach).tolist(), styles, strict=True)]
    random.Random(0).shuffle(dots)  # so that no series lies on top
    x, y = (Axis(share, _place_ticks(centre, reach)) for share, centre in zip(shares, middle.tolist(), strict=True))
    return Scatter(dots, x, y, [(one.name, one.colour) for one in series])


def _project(vectors: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Return the first two principal components as [rows, 2], and the share of the variance that each explains."""
    # QR expresses n vectors in n dimensions, which makes the PCA cheap however wide the model is.
    vectors = np.transpose(np.linalg.qr(vectors.T, mode="r"))
    dim = vectors.shape[1]
    moments = Moments(dim)
    moments.add(vectors)
    if moments.count_distinct() == 1:
        return np.zeros((len(vectors), 2)), [0, 0]
    plane = moments.fit(min(dim, 2)).apply(vectors)
    plane = np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))
    return plane, (plane.var(axis=0) / vectors.var(axis=0).sum()).tolist()


def _place_ticks(centre: float, reach: float) -> dict[str, float]:
    """Choose the multiples of a round step that lie within `reach` of `centre`."""
    power = 10 ** math.floor(math.log10(reach))
    step = max(factor * power for factor in (0.5, 1, 2, 5) if factor * power <= 0.8 * reach)
    multiples = range(math.ceil((centre - reach) / step), math.floor((centre + reach) / step) + 1)
    return {f"{multiple * step:g}": (multiple * step - centre) / reach for multiple in multiples}
