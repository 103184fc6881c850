"""The states that every faster way to run a model must match: transformers' own, in fp32, on the probe's windows."""

from dataclasses import dataclass, replace

from torch import Tensor

from ..arrays import Ints
from ..checkpoint.weights import Weights
from ..errors import WordtableError
from .precision import is_exact
from .probe import CannotRun, Prober

_REDRAWS = 3


@dataclass(frozen=True)
class Yardstick:
    prober: Prober  # its model is the module that is to run
    windows: list[Ints]
    states: list[Tensor]  # [tokens, hidden] of every layer


def measure_yardstick(prober: Prober, weights: Weights) -> Yardstick:
    """Choose the module that reads text, and run it. `prober` is for the model's text side."""
    whole = _make_whole_prober(prober, weights)
    found = _redraw_until_finite(_select_text_module(prober, whole))
    return _prefer_whole_model(found, whole) if whole else found


def _run(prober: Prober, windows: list[Ints]) -> Yardstick:
    return Yardstick(prober, windows, prober.run_exactly(windows))


def _make_whole_prober(prober: Prober, weights: Weights) -> Prober | None:
    """Make a prober for all of a model with several sides. Any other model has none."""
    whole = weights.headless
    if whole is weights.text or getattr(whole.config, "is_encoder_decoder", False):
        return None
    return replace(prober, model=whole)


def _select_text_module(text: Prober, whole: Prober | None) -> Yardstick:
    """Run the text side, or the whole model if that side cannot be called by itself."""
    windows = text.make_probe_windows()
    try:
        return _run(text, windows)
    except CannotRun as error:
        if whole is None:
            raise
        try:
            return _run(whole, windows)
        except CannotRun:
            raise error from None


def _redraw_until_finite(found: Yardstick) -> Yardstick:
    """Try other windows while the states have NaN. A single damaged embedding is reported later, with its word."""
    prober = found.prober
    for seed in range(1, _REDRAWS + 1):
        if not found.states[-1].isfinite().all():
            found = _run(prober, prober.make_probe_windows(2 * seed))
    if not found.states[-1].isfinite().all():
        raise WordtableError(f"{prober.name} gives NaN or infinite vectors in fp32. Its weights may be damaged.")
    return found


def _prefer_whole_model(found: Yardstick, whole: Prober) -> Yardstick:
    """Take the whole model if it can read text alone, and then differs from its text side."""
    try:
        other = _run(whole, found.windows)
    except CannotRun:
        return found
    is_comparable = other.states[-1].shape == found.states[-1].shape
    return other if is_comparable and not is_exact(other.states[-1], found.states[-1]) else found
