"""Choosing the device, and finding which precisions it supports in hardware."""

import contextlib
import glob
import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..errors import WordtableError, cause

log = logging.getLogger(__name__)

# For each precision, the type in which torch holds the weights.
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
DTYPES |= dict.fromkeys(("fp32", "tf32", "int16", "int8"), torch.float32)

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "NVIDIA_VISIBLE_DEVICES")
_NO_GPU = ("", "-1", "none", "void", "NoDevFiles")


def choose_device(name: str | None, local_rank: int | None = None) -> torch.device:
    """Resolve model.device to this process's own device, without changing the state of torch or accelerate."""
    try:
        device = torch.device(name) if name else _find_default_device()
        if device.type == "cuda":
            device = _choose_gpu(device, local_rank)
    except RuntimeError as error:
        raise _make_device_error(name, error) from None
    try:
        torch.ones(1, device=device).add_(1).cpu()  # unlike an allocation, this needs a kernel
        if device.type not in ("cpu", "cuda"):
            _probe_device(device)
    except (RuntimeError, AssertionError, AttributeError, TypeError) as error:  # the error depends on the backend
        if device.type == "cuda":
            raise _explain_missing_kernels(device) or _make_device_error(str(device), error) from None
        if name:
            raise _make_device_error(name, error) from None
        log.warning("This job runs on the CPU, because %s fails its check: %s.", device, cause(error))
        return torch.device("cpu")
    return device


def _probe_device(device: torch.device) -> None:
    """Raise an error unless a device, such as Apple's MPS, agrees with the CPU on the operations that make rows.

    A model's own probe cannot show that, because its baseline runs on the same device.
    """

    def compute(place: torch.device) -> torch.Tensor:
        matrix = torch.randn(64, 64, generator=torch.Generator().manual_seed(0)).to(place)
        ids = (torch.arange(48) * 7 % 20).to(place)
        states = functional.layer_norm(functional.embedding(ids, matrix), (64,))
        heads = functional.gelu(functional.linear(states, matrix) / 8).view(2, 24, 2, 32).transpose(1, 2)
        mask = (ids > 3).view(2, 1, 1, 24)
        states = functional.scaled_dot_product_attention(heads, heads, heads, mask).transpose(1, 2).reshape(48, 64)
        sums = torch.zeros_like(matrix).index_add_(0, ids, states)
        peaks = torch.zeros_like(matrix).scatter_reduce_(0, ids[:, None].expand(48, 64), states, "amax")
        return torch.cat([sums, peaks]).cpu()

    if not torch.allclose(compute(device), compute(torch.device("cpu")), atol=1e-4):
        raise RuntimeError("its results differ from those of the CPU")


def _explain_missing_kernels(device: torch.device) -> WordtableError | None:
    """Return an error that names the right build of torch, if this build has dropped a GPU as old as this one."""
    built = [int(found[0]) for arch in torch.cuda.get_arch_list() if (found := re.search(r"\d+", arch))]
    if not built or device.index >= torch.cuda.device_count():
        return None
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor >= min(built):
        return None
    return WordtableError(
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}, whose compute "
        f"capability is {major}.{minor}: this build needs {min(built) / 10} or more.\n"
        "Install torch's cu126 build, which goes back to 5.0, with scripts/setup.sh --cuda=cu126."
    )


def _choose_gpu(device: torch.device, local_rank: int | None) -> torch.device:
    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no GPU here")
    if device.index is not None:
        return device
    if local_rank is None:
        local_rank = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    return torch.device("cuda", local_rank % max(torch.cuda.device_count(), 1))


def _make_device_error(name: str | None, error: Exception) -> WordtableError:
    return WordtableError(f"model.device={name} cannot be used: {cause(error)}. Try model.device=cpu.")


def _find_default_device() -> torch.device:
    """Take accelerate's device if the caller has set its state up. Setting it up here would join a process group."""
    from accelerate import PartialState, state

    if state.is_initialized() or PartialState._shared_state:
        return torch.device(PartialState().device)
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true":
        return torch.device("cpu")
    if found := torch.accelerator.current_accelerator(check_available=True):
        return torch.device(found.type)
    if sign := find_sign_of_gpu():
        build = (
            "has no CUDA support: scripts/setup.sh --cuda installs it"
            if torch.version.cuda is None
            else "cannot use it: check the driver with nvidia-smi"
        )
        log.warning(
            "THIS JOB RUNS ON THE CPU although it has a GPU (%s). torch %s %s. model.device=cpu accepts this, and "
            "model.device=cuda makes it an error.",
            *(sign, torch.__version__, build),
        )
    return torch.device("cpu")


def find_sign_of_gpu(env: Mapping[str, str] = os.environ) -> str | None:
    """Return the environment variable or device file that shows that this job was given an NVIDIA GPU."""
    for name in _GPU_VARIABLES:
        if name in env:
            is_none = env[name] in _NO_GPU or (name, env[name]) == ("SLURM_GPUS_ON_NODE", "0")
            return None if is_none else f"{name}={env[name]}"
    return min(glob.glob("/dev/nvidia[0-9]*"), default=None)


def native_precisions(device: torch.device) -> list[str]:
    """List the floating-point formats that are faster here than fp32, in the order in which to try them."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return ["fp16", "bf16", "tf32"] if major >= 8 else ["fp16"] if major == 7 else []
    if (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    ):
        # oneDNN also "supports" bf16 on plain AVX-512, by an emulation that is slower than fp32.
        found = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
        if found.get("avx512_bf16") or getattr(torch.cpu, "_is_avx512_bf16_supported", bool)():
            return ["bf16"]
    return []


@contextlib.contextmanager
def running_on(device: torch.device, precision: str) -> Iterator[None]:
    """Set torch up for one forward pass, and put the caller's settings back afterwards."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            # cuDNN's attention builds a plan for each new shape, and batches come in many.
            stack.enter_context(
                sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
            )
            cudnn: Any = torch.backends.cudnn  # its convolutions and recurrent layers use TF32 by default
            for backend in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "tf32" if precision == "tf32" else "ieee"
        yield


def choose_batch_tokens(device: torch.device, hidden: int) -> int:
    if device.type != "cuda":
        return max(1024, 256 * torch.get_num_threads())
    # A token's activations take about 16 times `hidden` floats. Half of the memory is left for pooled vectors.
    free = torch.cuda.mem_get_info(device)[0]
    return int(np.clip(free // 2 // (16 * 4 * hidden), 512, 65_536))


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether memory ran out. For the host's memory torch raises a plain RuntimeError, so only its text tells."""
    text = str(error)
    phrases = ("out of memory", "can't allocate memory", "ALLOC_FAILED")  # the last is cuBLAS's and cuDNN's
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(phrase in text for phrase in phrases)
