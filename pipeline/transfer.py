"""Copies to and from a device that do not block. Each function imports torch, since the readouts import this module."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def to_device(array: np.ndarray, device: "torch.device") -> "Tensor":
    import torch

    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def to_host(tensors: Mapping[str, "Tensor"], pinned: bool) -> Callable[[], dict[str, np.ndarray]]:
    """Start copying tensors, and return a function that waits for them. Pinned copies overlap the next batches."""
    import torch

    device = next(iter(tensors.values())).device
    if device.type != "cuda" or not pinned:
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return lambda: arrays
    stream = torch.cuda.Stream(device)  # taken from torch's pool
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), torch.cuda.stream(stream):  # or pinning would set up a context on the first GPU
        copies = {name: torch.empty(one.shape, dtype=one.dtype, pin_memory=True) for name, one in tensors.items()}
        for name, tensor in tensors.items():
            copies[name].copy_(tensor, non_blocking=True)
            tensor.record_stream(stream)
    copied = stream.record_event()

    def wait() -> dict[str, np.ndarray]:
        copied.synchronize()
        return {name: tensor.numpy() for name, tensor in copies.items()}

    return wait
