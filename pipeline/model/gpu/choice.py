"""Decides whether a Triton kernel runs: it must compile, agree with plain torch, and be faster than it."""

import logging
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...errors import cause
from ..device import running_on

log = logging.getLogger(__name__)

Step = Callable[..., Sequence[Tensor]]

_TIMED_ELEMENTS = 1 << 24  # of the first input: about 22,000 tokens of BERT-base, as in a usual batch
_ROUNDS = 5
_CALLS = 4


def is_kernel_better(name: str, fused: Step, plain: Step, inputs: Sequence[Tensor], precision: str) -> bool:
    """Compare a kernel with the same step in plain torch on sample inputs, and log which of the two will run."""
    try:
        with running_on(inputs[0].device, precision):
            if not all(_is_close(*pair) for pair in zip(fused(*inputs), plain(*inputs), strict=True)):
                log.warning("Plain torch runs %s in %s, because the Triton kernel differs from it.", name, precision)
                return False
            speedup = measure_speedup(fused, plain, inputs)
    except Exception as error:  # Triton, the C compiler that it calls and the driver each raise their own errors
        log.info("Plain torch runs %s in %s, because the Triton kernel cannot run: %s.", name, precision, cause(error))
        return False
    if speedup <= 1:
        log.info("Plain torch runs %s in %s, because the Triton kernel is not faster.", name, precision)
        return False
    log.info("A Triton kernel runs %s in %s, %.1f times as fast as plain torch.", name, precision, speedup)
    return True


def measure_speedup(fused: Step, plain: Step, inputs: Sequence[Tensor]) -> float:
    """Time both steps alternately on a full batch, and return the ratio of their best times."""
    batch = [one.repeat(max(_TIMED_ELEMENTS // inputs[0].numel(), 1), 1) for one in inputs]
    rounds = [(_time(fused, batch), _time(plain, batch)) for _ in range(_ROUNDS)]
    fused_seconds, plain_seconds = map(min, zip(*rounds, strict=True))
    return plain_seconds / fused_seconds


def _time(step: Step, batch: Sequence[Tensor]) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(_CALLS):
        step(*batch)
    torch.cuda.synchronize()
    return time.perf_counter() - began


def _is_close(found: Tensor, right: Tensor) -> bool:
    """Allow for rounding alone: in 16 bits torch rounds after each step, and a kernel only at its end."""
    if (found.shape, found.dtype) != (right.shape, right.dtype):
        return False
    return torch.allclose(found.float(), right.float(), rtol=max(3 * torch.finfo(right.dtype).eps, 2e-5), atol=2e-5)
