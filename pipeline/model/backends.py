"""The seam between batches and models: windows go in end to end, and a state for each token comes out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..words.text import Ints
from .attention import Packing
from .bert import Bert
from .device import DTYPES, to_device
from .rotary import Rotary

# (ids [tokens], lengths [windows]) -> [tokens, hidden] in fp32, for each layer that was asked for
Backend = Callable[[Ints, Ints], list[Tensor]]

_FAMILIES = (Bert, Rotary)


def tuned_family(config: Any) -> type[Bert] | type[Rotary] | None:
    if getattr(config, "quantization_config", None) or not type(config).__module__.startswith("transformers."):
        return None  # a model with its own code may share a family's name and not its arithmetic
    return next((family for family in _FAMILIES if family.fits(config)), None)


def tuned(encoder: Any, layers: tuple[int, ...], precision: str, device: torch.device) -> Backend:
    family = tuned_family(encoder.config)
    assert family
    model = family(encoder, max(layers), DTYPES[precision], device)

    def forward(ids: Ints, lengths: Ints) -> list[Tensor]:
        tokens = len(ids)
        if device.type == "cpu":
            ids, lengths = rounded_up(ids, lengths)
        states = model.states(to_device(ids, device), Packing(lengths, device))
        wanted = {layer: state[:tokens] for layer, state in enumerate(states) if layer in layers}
        return [wanted[layer] for layer in layers]

    return forward


def rounded_up(ids: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Adds a few windows of one token, so that batches come in few sizes.

    oneDNN compiles and keeps kernels for each size that it meets, at nearly 2 MB a size.
    """
    spare = -len(ids) % (1 << max(len(ids).bit_length() - 6, 4))
    return np.pad(ids, (0, spare), mode="edge"), np.pad(lengths, (0, spare), constant_values=1)


def reference(encoder: Any, layers: tuple[int, ...], precision: str, device: torch.device) -> Backend:
    """transformers' own forward, padded on the right so that positions do not move."""
    encoder.to(device)
    encoder.config.use_cache = False
    padding = getattr(encoder.config, "pad_token_id", None)
    if not isinstance(padding, int) or not 0 <= padding < len(encoder.get_input_embeddings().weight):
        padding = 0

    def forward(ids: Ints, lengths: Ints) -> list[Tensor]:
        real = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(real.shape, padding)
        padded[real] = ids
        with torch.autocast(device.type, None if precision == "fp32" else DTYPES[precision], precision != "fp32"):
            states = encoder(
                input_ids=to_device(padded, device),
                attention_mask=to_device(real.astype(np.int64), device),
                output_hidden_states=True,
            ).hidden_states
        back = to_device(np.flatnonzero(real), device)
        return [states[layer].flatten(0, 1)[back].float() for layer in layers]

    return forward
