"""Finds which lower precisions are really faster on this CPU, by timing one transformer layer in each."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from ..storage.hub import recall, remember
from .attention import Packing
from .environment import describe_environment
from .families.bert import Layer
from .linear import make_linear
from .operations import CpuOperations

_CPU = torch.device("cpu")
_CLEARLY_FASTER = 1.15
_ROUNDS = 7
_WINDOWS = np.array([128, 64, 32, 16, 16])


def order_by_speed(precisions: Sequence[str], width: int) -> list[str]:
    """Sort precisions fastest first. The first one given must be the most accurate, and it is returned last."""
    most_exact, *others = precisions
    width = 384 if width < 768 else 768
    return order_by_seconds({most_exact: 1.0} | {name: _recall_time(name, most_exact, width) for name in others})


def order_by_seconds(seconds: Mapping[str, float]) -> list[str]:
    """Put a precision before a more exact one only if it is clearly faster, and leave out those that gain nothing."""
    most_exact, *others = seconds
    best = most_exact
    for precision in others:
        if seconds[precision] * _CLEARLY_FASTER <= seconds[best]:
            best = precision
    if best == most_exact:
        return [best]
    return [best, *order_by_seconds({name: value for name, value in seconds.items() if name != best})]


def _recall_time(precision: str, baseline: str, width: int) -> float:
    """Return a precision's time relative to `baseline`. It is cached, so that noise cannot make two runs differ."""
    key = [describe_environment(_CPU), precision, baseline, width]
    return float(recall("timings/", key) or remember("timings/", key, _compare(precision, baseline, width)))


def _compare(precision: str, baseline: str, width: int) -> float:
    """Return the ratio of a layer's time in `precision` to its time in `baseline`.

    The two are timed alternately on one thread, by that thread's CPU time, so other load on the machine matters little.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(), torch.random.fork_rng(devices=[]):
            runs = [_prepare_layer(one, width) for one in (precision, baseline)]
            found, right = np.min([list(map(_time, runs)) for _ in range(_ROUNDS)], axis=0)
    finally:
        torch.set_num_threads(threads)
    return float(found / right)


def _prepare_layer(precision: str, width: int) -> Callable[[], object]:
    """Build a layer of BERT with random weights, and return a function that runs a batch through it."""
    ops = CpuOperations(_CPU, partial(make_linear, precision=precision, device=_CPU), _CPU, precision)
    norm = nn.LayerNorm(width)
    shapes = ((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width))
    qkv, *others = (nn.Linear(*shape) for shape in shapes)
    layer = Layer([qkv], others, [norm, norm], 12, ops)
    x = ops.norm(norm)(torch.randn(_WINDOWS.sum(), width))
    return partial(layer, x, Packing(_WINDOWS, _CPU), None, None)


def _time(run: Callable[[], object]) -> float:
    began = time.thread_time()
    run()
    return time.thread_time() - began
