"""A causal model's output layer in int16, which is used if a trial shows that the scores stay accurate.

This layer is a third of GPT-2's work. The earlier layers stay in fp32, because later layers amplify their rounding
errors: one word in a few thousand is then off by more than 0.01 bits, and a short trial can miss that. No layer follows
the head, so its errors are not amplified.
"""

import logging
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..arrays import Ints
from ..readouts.head import ENTRIES, CausalHead, LanguageHead
from .kernels.balance import measure_balance
from .kernels.choice import find_kernel
from .kernels.weights import IntegerWeights
from .timing import order_by_speed

log = logging.getLogger(__name__)

_MOST_BITS = 0.0025  # a quarter of the tolerance for a word, since a corpus has more tokens than the trial


class RoundedHead(LanguageHead):
    """Centres the weights and the states before it rounds them. In GPT-2 that cuts the error twentyfold."""

    def __init__(self, exact: CausalHead, states: Tensor) -> None:
        self._exact = exact
        weight, bias = exact.weight, exact.bias
        kernel = find_kernel("int16")
        assert kernel
        sample = weight[:: max(1, len(weight) // ENTRIES)].float()
        centre = sample.mean(0)  # it adds the same to all of a state's logits, which changes no probability
        self._balance = measure_balance(states, sample - centre)
        self._blocks = {}
        for first in range(0, len(weight), ENTRIES):
            block = slice(first, first + ENTRIES)
            folded = self._balance.fold_into(weight[block].float() - centre, None if bias is None else bias[block])
            self._blocks[first] = IntegerWeights(*folded, kernel)

    @property
    def exact(self) -> LanguageHead:
        return self._exact

    def _compute_logits(self, states: Tensor) -> Iterator[tuple[int, Tensor]]:
        balanced = (states - self._balance.mean) * self._balance.factor
        for first, block in self._blocks.items():
            yield first, block.multiply(balanced)


def gains_from_rounding(head: CausalHead, device: torch.device) -> bool:
    if not (head.is_linear and device.type == "cpu" and find_kernel("int16")):
        return False
    return order_by_speed(["fp32", "int16"], head.weight.shape[1])[0] == "int16"


def choose_head(exact: CausalHead, states: Tensor, ids: Ints) -> LanguageHead:
    """Return an int16 copy of the head if its scores for `states` are close to those of `exact`, and else `exact`."""
    rounded = RoundedHead(exact, states.float())
    found, right = (
        torch.stack(head.predict(states, np.arange(len(ids) - 1), ids[1:], entropy=True)) for head in (rounded, exact)
    )
    has_passed = bool((found - right).abs().max() <= _MOST_BITS)
    log.info(
        "The language-model head runs in %s, as chosen by a test of its accuracy.", "int16" if has_passed else "fp32"
    )
    return rounded if has_passed else exact
