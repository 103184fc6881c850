"""Chooses the kernel for this CPU. A kernel is used only if it passes a test against exact integer arithmetic."""

import logging
import platform
import timeit
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from .library import Kernel, load_library
from .rounding import round_input
from .weights import IntegerWeights

log = logging.getLogger(__name__)

BITS = {"int16": 16, "int8": 8}
# The fastest first. All kernels of one width multiply the same integers.
KERNELS = (
    Kernel("AVX-512 VNNI on AMD", 16, is_paired=True),
    Kernel("AVX-512 VNNI", 16),
    Kernel("AVX-512", 16),
    Kernel("AVX-VNNI", 16),
    Kernel("AVX2 on Zen 1 and 2", 16, is_paired=True),
    Kernel("AVX2", 16),
    Kernel("AVX-512 VNNI", 8, offset=128),
    Kernel("AVX-VNNI", 8, offset=128),
    Kernel("AVX2", 8),
    Kernel("Arm dot product", 8),
)
_NEEDS = {"int16": "an x86 processor with AVX2", "int8": "an x86 processor with AVX2, or an Arm one with dot products"}


@cache
def find_kernel(precision: str) -> Kernel | None:
    """Return the fastest kernel that passes the exactness test. With AMX, ours is timed against oneDNN's."""
    runnable = (one for one in KERNELS if one.bits == BITS.get(precision) and _is_allowed(one) and one.can_run)
    own = next(filter(is_kernel_exact, runnable), None)
    if own and own.bits == 8 and _has_amx():
        onednn = replace(own, offset=0, by_onednn=True)
        if is_kernel_exact(onednn):
            return min(own, onednn, key=_time_kernel)
    return own


def explain_unavailable(precision: str, device: torch.device) -> str | None:
    """Say why int16 or int8 cannot run on this device. Return None if it can."""
    if device.type != "cpu":
        return f"it runs only on a CPU, and this is {device.type}"
    if not load_library() and platform.machine() in ("x86_64", "aarch64", "arm64"):
        return "its kernel was not built, which takes a C compiler at installation"
    return None if find_kernel(precision) else f"it needs {_NEEDS[precision]}"


def is_kernel_exact(kernel: Kernel) -> bool:
    """Compare a kernel's sums with exact ones, on rows that give the largest integers and the largest sums."""
    random = torch.Generator().manual_seed(0)
    most_large = torch.eye(7, 384).sum(dim=0, keepdim=True)  # see `Remainder` in kernels.c
    extremes = torch.cat([torch.eye(3, 384), -torch.eye(1, 384), torch.ones(1, 384), most_large, -most_large])
    x, weight = (torch.cat([extremes, torch.randn(rows, 384, generator=random)]) for rows in (15, 75))
    right = _list_integers(kernel, x) @ _list_integers(kernel, weight, is_weight=True).T
    try:
        is_exact = torch.equal(IntegerWeights(weight, None, kernel).add_products(x), right.float())
    except (AttributeError, RuntimeError):  # torch's operator is private
        is_exact = False
    if not is_exact:
        log.warning("The %s kernel for int%d gives wrong sums here, so it is not used.", kernel.name, kernel.bits)
    return is_exact


def _list_integers(kernel: Kernel, rows: Tensor, *, is_weight: bool = False) -> Tensor:
    steps = round_input(replace(kernel, offset=0, is_paired=False), rows, is_weight=is_weight).steps[: len(rows)]
    return steps.view(torch.int8 if kernel.bits == 8 else torch.int16).long()


def _is_allowed(kernel: Kernel) -> bool:
    """Tell whether torch also uses this kernel's instruction set, so that ATEN_CPU_CAPABILITY limits both."""
    capability = torch.backends.cpu.get_cpu_capability()
    if kernel.level.startswith("AVX-512"):
        return capability == "AVX512"
    return capability.startswith("AVX") or not kernel.level.startswith("AVX")


def _has_amx() -> bool:
    return bool(getattr(torch.cpu, "_is_amx_tile_supported", bool)())


def _time_kernel(kernel: Kernel) -> float:
    x = torch.ones(1024, 768)
    weights = IntegerWeights(torch.ones(1536, 768), None, kernel)
    return min(timeit.repeat(lambda: weights.multiply(x), number=1, repeat=5))
