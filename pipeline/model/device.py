"""Which device runs the model, what it can do natively, and copies to and from it that do not block."""

import os
from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from ..errors import WordtableError, cause

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# Where accelerate sees these it joins a process group, and waits for workers that may never start.
_GROUP = ("LOCAL_RANK", "RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


def choose_device(name: str | None, local_rank: int = 0) -> torch.device:
    if name is None:
        from accelerate import PartialState

        alone = {key: value for key, value in os.environ.items() if key not in _GROUP}
        with patch.dict(os.environ, alone, clear=True):
            name = PartialState(cpu=os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true").device.type
    try:
        device = torch.device(name)
        if device.type == "cuda":
            if not torch.cuda.is_available():
                raise RuntimeError(f"torch {torch.__version__} finds no GPU here")
            if device.index is None:
                device = torch.device("cuda", local_rank % max(torch.cuda.device_count(), 1))
            torch.cuda.set_device(device)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, AttributeError) as error:
        raise WordtableError(f"model.device={name} cannot be used: {cause(error)}. Try model.device=cpu.") from None
    return device


def gpu_count(device: torch.device) -> int:
    return torch.cuda.device_count() if device.type == "cuda" else 1


def native_precisions(device: torch.device) -> list[str]:
    """The 16-bit formats that are faster here than fp32, the more exact one first."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return ["fp16"] * (major >= 7) + ["bf16"] * (major >= 8)
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        # oneDNN also "supports" bf16 on plain AVX-512, by an emulation that is slower than fp32.
        found = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
        if found.get("avx512_bf16") or getattr(torch.cpu, "_is_avx512_bf16_supported", bool)():
            return ["bf16"]
    return []


def default_batch_tokens(device: torch.device, hidden: int) -> int:
    if device.type != "cuda":
        return max(1024, 256 * torch.get_num_threads())
    # A token's activations take about 16 times `hidden` floats. Half of the memory is left for pooled vectors.
    free = torch.cuda.mem_get_info(device)[0]
    return int(np.clip(free // 2 // (16 * 4 * hidden), 512, 65_536))


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def to_host(*tensors: Tensor) -> Callable[[], list[np.ndarray]]:
    """Starts the copies and gives a function that waits for them. On CUDA they overlap the next batches."""
    if tensors[0].device.type != "cuda":
        arrays = [tensor.cpu().numpy() for tensor in tensors]
        return lambda: arrays
    device = tensors[0].device
    stream = torch.cuda.Stream(device)  # taken from torch's pool
    stream.wait_stream(torch.cuda.current_stream(device))
    pinned = [torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True) for tensor in tensors]
    with torch.cuda.stream(stream):
        for target, tensor in zip(pinned, tensors, strict=True):
            target.copy_(tensor, non_blocking=True)
            tensor.record_stream(stream)
    copied = stream.record_event()

    def wait() -> list[np.ndarray]:
        copied.synchronize()
        return [tensor.numpy() for tensor in pinned]

    return wait


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error)
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in text or "can't allocate memory" in text
