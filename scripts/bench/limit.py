"""The limit: the model's matrix products alone, at the best rate that any kernel and batch size gives here."""

import time
from collections.abc import Callable

import torch
from transformers import AutoConfig, AutoTokenizer

from .contestant import Result, Run

_Layer = Callable[[], object]


def products(model: str, dtype: str) -> Run:
    config, tokenizer = AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    hidden, inner = config.hidden_size, config.intermediate_size
    shapes = [(3 * hidden, hidden), (hidden, hidden), (inner, hidden), (hidden, inner)]
    kernels = [False, *[True] * torch.backends.mkldnn.is_available()]
    layers = [(_layer(shapes, rows, getattr(torch, dtype), k), rows) for rows in (512, 1024, 2048) for k in kernels]
    layer, rows = min(layers, key=lambda one: min(_seconds(one[0], 1) for _ in range(4)) / one[1])

    def run(texts: list[str]) -> Result:
        began = time.perf_counter()
        needed = sum(map(len, tokenizer(texts).input_ids)) * config.num_hidden_layers / rows
        seconds = _seconds(layer, int(needed) + 1) * needed / (int(needed) + 1)
        return Result(start_up=time.perf_counter() - began - seconds)

    return run


def _layer(shapes: list[tuple[int, int]], rows: int, dtype: torch.dtype, onednn: bool) -> _Layer:
    pairs = [(torch.randn(rows, shape[1]).to(dtype), torch.randn(shape).to(dtype)) for shape in shapes]
    if not onednn:
        return lambda: [torch.nn.functional.linear(x, weight) for x, weight in pairs]
    pairs = [(x, torch.ops.mkldnn._reorder_linear_weight(weight, rows)) for x, weight in pairs]
    return lambda: [torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "") for x, weight in pairs]


def _seconds(layer: _Layer, times: int) -> float:
    began = time.perf_counter()
    for _ in range(times):
        layer()
    return time.perf_counter() - began
