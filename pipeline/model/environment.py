"""The machine and the release, which are part of the key of each cached probe result and timing."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from xxhash import xxh3_128_hexdigest

from .kernels.choice import BITS, find_kernel


def describe_environment(device: torch.device) -> list[Any]:
    """Describe the release and the kind of hardware. Identical nodes of a cluster get the same description."""
    if device.type == "cuda":
        return [_describe_release(), torch.cuda.get_device_name(device), torch.version.cuda]
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    cpu = sorted((name, value) for name, value in features.items() if not name.startswith("num_"))
    return [_describe_release(), device.type, cpu, torch.backends.cpu.get_cpu_capability(), *map(find_kernel, BITS)]


@cache
def _describe_release() -> list[Any]:
    """Give the library versions, and a hash of the code that runs a model, since a clone may have been edited."""
    package = Path(__file__).parents[1]
    files = [path for name in ("model", "checkpoint") for path in sorted((package / name).rglob("*.py"))]
    code = xxh3_128_hexdigest(b"".join(path.read_bytes() for path in files))
    return [code, *map(version, ("wordtable", "torch", "transformers"))]
