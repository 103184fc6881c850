"""The reference backend: transformers' own forward pass."""

import contextlib
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import Ints
from ..transfer import to_device
from .device import is_out_of_memory

_SHORT = 16  # models that downsample their input may fail on fewer tokens


class ReferenceBackend:
    """Runs windows with padding on the right, so that token positions do not change.

    Padding is used only up to `padded_to` tokens, the length at which the probe found that it changes no state. Longer
    windows are batched only with windows of the same length. If `padded_to` is 0, each window runs alone.
    """

    name = "reference"

    def __init__(
        self,
        model: Any,
        layers: tuple[int, ...] | None,
        device: torch.device,
        padded_to: int = 0,
        autocast: torch.dtype | None = None,
    ) -> None:
        self._model = model
        self._layers = layers
        self._device = device
        self._autocast = autocast
        self._padded_to = padded_to
        for module in model.modules():
            if hasattr(getattr(module, "config", None), "use_cache"):
                module.config.use_cache = False
        padding = getattr(model.config, "pad_token_id", None)
        self._padding = padding if isinstance(padding, int) and 0 <= padding < len(find_input_matrix(model)) else 0

    def __call__(self, ids: Ints, lengths: Ints, wanted: Ints | None = None) -> list[Tensor]:
        """Return the states of the `wanted` tokens (default: all) at each of `layers` (default: all)."""

        def find_batch_key(number: int) -> int:
            length = int(lengths[number])
            if not self._padded_to:
                return number
            return length if length > self._padded_to else 0

        counts = [len(list(run)) for _, run in groupby(range(len(lengths)), find_batch_key)]
        groups = np.split(lengths, np.cumsum(counts)[:-1])
        parts = np.split(ids, np.cumsum([group.sum() for group in groups])[:-1])
        layers = zip(*map(self._forward, parts, groups), strict=True)
        states = [found[0] if len(found) == 1 else torch.cat(found) for found in layers]
        return states if wanted is None else [state[to_device(wanted, self._device)] for state in states]

    def _forward(self, ids: Ints, lengths: Ints) -> list[Tensor]:
        """Run one batch. Pad it minimally if it is too short for the model, as one word is for Funnel."""
        longest = int(lengths.max())
        for width in range(longest, _SHORT):
            try:
                return self._run_padded(ids, lengths, width)
            except (RuntimeError, IndexError, ValueError) as error:
                if is_out_of_memory(error):
                    raise
        return self._run_padded(ids, lengths, max(longest, _SHORT))

    def _run_padded(self, ids: Ints, lengths: Ints, width: int) -> list[Tensor]:
        real = np.arange(width) < lengths[:, None]
        padded = np.full(real.shape, self._padding)
        padded[real] = ids
        cast = torch.autocast(self._device.type, self._autocast) if self._autocast else contextlib.nullcontext()
        with cast, _restore_modules(self._model):
            output = self._model(
                input_ids=to_device(padded, self._device),
                attention_mask=to_device(real.astype(np.int64), self._device),
                output_hidden_states=True,
            )
        states = list(output.hidden_states)
        if isinstance(states[-1], tuple) or states[-1].ndim > 3:  # it holds several streams, not one for each token
            states[-1] = output.last_hidden_state
        back = to_device(np.flatnonzero(real), self._device)
        chosen = states if self._layers is None else [states[layer] for layer in self._layers]
        return [self._unpad(state, real.shape, back) for state in chosen]

    def _unpad(self, state: Any, shape: tuple[int, ...], back: Tensor) -> Tensor:
        """Turn [windows, width, hidden] into [tokens, hidden]. A layer without a state for each token is empty."""
        windows, width = shape
        if not torch.is_tensor(state) or state.ndim != 3 or len(state) != windows or state.shape[1] < width:
            return torch.empty(len(back), 0, device=self._device)
        return state[:, :width].flatten(0, 1).to(self._device)[back].float()  # some models add their own padding


def find_input_matrix(model: Any) -> Tensor:
    """Return the input embedding matrix, or an empty one if the model does not look its tokens up in one."""
    try:
        matrix = model.get_input_embeddings().weight
    except (NotImplementedError, AttributeError):  # the model lacks the method, or its input layer has no matrix
        matrix = next((module.weight for module in model.modules() if isinstance(module, nn.Embedding)), None)
    return matrix if torch.is_tensor(matrix) and matrix.ndim == 2 else torch.empty(0, 0)


@contextlib.contextmanager
def _restore_modules(model: nn.Module) -> Iterator[None]:
    """Restore modules that a forward pass replaces. For example, BigBird permanently swaps its attention class.

    Attributes that the pass added are kept, since they record such things as the hooks that it installed.
    """
    saved = [(module, dict(vars(module)), dict(module._modules)) for module in model.modules()]
    try:
        yield
    finally:
        if any(module._modules != children for module, _, children in saved):
            for module, attributes, children in saved:
                vars(module).update(attributes, _modules=children)
