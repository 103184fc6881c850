"""The tuned backend: our own forward pass, without padding, for the families that have one."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Ints
from ..transfer import to_device
from .attention import Packing
from .families.bert import Bert
from .families.gpt2 import Gpt2
from .families.parts import take
from .families.rotary import Rotary
from .gpu.operations import GpuOperations
from .kernels.choice import BITS
from .operations import CpuOperations, Operations

FAMILIES = (Bert, Rotary, Gpt2)


def find_family(model: Any) -> type[Bert | Rotary | Gpt2] | None:
    """Find the model's family. A model with custom code has none, since it may reuse a name and compute differently."""
    config = model.config
    if getattr(config, "quantization_config", None) or not type(model).__module__.startswith("transformers.models."):
        return None
    return next((family for family in FAMILIES if family.fits(config)), None)


def find_operations(device: torch.device) -> type[Operations]:
    return {"cpu": CpuOperations, "cuda": GpuOperations}.get(device.type, Operations)


def has_standard_modules(model: Any) -> bool:
    """Tell whether a model has the modules that its class builds from its config. A caller may have replaced some."""
    with torch.device("meta"):
        standard = type(model)(deepcopy(model.config))

    def list_types(root: Any) -> dict[str, type]:
        return {name: type(module) for name, module in root.named_modules() if not name.startswith("pooler")}

    return list_types(model) == list_types(standard)


class TunedBackend:
    name = "tuned"

    def __init__(self, model: Any, layers: tuple[int, ...], ops: Operations) -> None:
        family = find_family(model)
        assert family
        self._model = family(model, max(layers), ops)
        self._layers = layers
        self._device = ops.device
        self._uses_onednn = ops.device.type == "cpu" and ops.precision not in BITS

    def __call__(self, ids: Ints, lengths: Ints, wanted: Ints | None = None) -> list[Tensor]:
        """Return the states of the `wanted` tokens (default: all) at each chosen layer."""
        count = len(ids if wanted is None else wanted)
        if self._uses_onednn:
            ids, lengths = round_up_batch(ids, lengths)
            wanted = None if wanted is None else round_up_batch(wanted, lengths)[0]
        rows = None if wanted is None else to_device(wanted, self._device)
        last = max(self._layers)
        states = self._model.states(to_device(ids, self._device), Packing(lengths, self._device), rows)
        found = {
            layer: take([state], None if layer == last else rows)[0][:count]
            for layer, state in enumerate(states)
            if layer in self._layers
        }
        return [found[layer] for layer in self._layers]


def round_up_batch(ids: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Pad a batch with one-token windows, so that only a few distinct batch sizes occur.

    oneDNN compiles and caches kernels for each size that it sees, at nearly 2 MB for each.
    """
    spare = -len(ids) % (1 << max(len(ids).bit_length() - 6, 4))
    return np.pad(ids, (0, spare), mode="edge"), np.pad(lengths, (0, spare), constant_values=1)
