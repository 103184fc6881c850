"""Refusing settings that a model does not support. A real run and `worker.plan_only` share these checks."""

import logging
from collections.abc import Sequence
from typing import Any

import torch

from ..errors import Suggestion, WordtableError
from ..settings.schema import ModelSettings


def choose_layers(model: ModelSettings, widths: Sequence[int], name: str) -> tuple[int, ...]:
    """Resolve model.layers into non-negative indices.

    `widths` has the width of each entry of `hidden_states`, with 0 for a layer that has no state for each token.
    """
    depth = len(widths) - 1
    layers = model.list_layers(depth)
    for layer in layers:
        if not -depth - 1 <= layer <= depth:
            raise WordtableError(
                f"model.layers asks for layer {layer}, and {name} has {depth} layers.\n"
                f"Choose from 0 (the embedding output) to {depth}, or from {-depth - 1} to -1 from the end."
            )
    chosen = [widths[layer] for layer in layers]
    if 0 in chosen:
        usable = [layer for layer, width in enumerate(widths) if width]
        advice = f"Choose model.layers from {usable}." if usable else "Choose another model."
        raise WordtableError(
            f"Layer {layers[chosen.index(0)]} of {name} does not have a hidden state for each token.\n{advice}"
        )
    if len(set(chosen)) > 1 and model.combine != "concat":
        joining = Suggestion("To concatenate them", {"model.combine": "concat"})
        raise WordtableError(
            f"The layers in model.layers have different numbers of dimensions ({chosen}).", suggestions=[joining]
        )
    return tuple(layer % (depth + 1) for layer in layers)


def trace_widths(skeleton: Any) -> list[int] | None:
    """Find each layer's width by tracing a model without weights. Return None if the model cannot be traced."""
    from torch._subclasses import FakeTensorMode

    length = 24
    logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)  # it prints each failure's traceback
    try:
        with torch.no_grad(), torch.device("meta"), FakeTensorMode(allow_non_fake_inputs=True):
            states = skeleton(input_ids=torch.zeros(1, length, dtype=torch.long), output_hidden_states=True)
            shapes = [state.shape for state in states.hidden_states]
    except Exception:  # architectures raise all kinds of errors here; the check is repeated after loading
        return None
    if any(len(shape) != 3 for shape in shapes):
        return None
    return [shape[2] if shape[1] >= length else 0 for shape in shapes]
