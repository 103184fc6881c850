"""Matrix multiplications in 16-bit integers, through the C kernel beside this file."""

import ctypes
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional

# These three are as in int16_kernel.c.
_TILE_ROWS = 6
_PANEL = 16
_TASK_COLUMNS = 64


class _Product(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x", "w", "x_scale", "w_scale", "bias", "residual", "y")),
        *((name, ctypes.c_int64) for name in ("rows", "columns", "pairs", "gelu")),
    )


@cache
def _load_kernel() -> ctypes.CDLL | None:
    """Load the kernel if it was built. torch is imported by now, so the kernel binds to torch's OpenMP."""
    spec = find_spec(f"{__package__}._int16_kernel")
    if spec is None:
        return None
    try:
        kernel = ctypes.CDLL(spec.origin)
    except OSError:
        return None
    pointer = ctypes.c_void_p
    number = ctypes.c_int64
    kernel.quantize.argtypes = [pointer, number, number, pointer, pointer, number]
    kernel.multiply.argtypes = [ctypes.POINTER(_Product), number, number]
    return kernel


@cache
def best_level() -> int:
    """Return the best instructions that the kernel may use, 0 for none. ATEN_CPU_CAPABILITY limits them."""
    kernel = _load_kernel()
    most = {"AVX2": 1, "AVX512": 3}.get(torch.backends.cpu.get_cpu_capability(), 0)
    return min(kernel.best_level(), most) if kernel else 0


def explain_unavailable(device: torch.device) -> str | None:
    """Say why int16 cannot run on this device. Return None if it can."""
    if device.type != "cpu":
        return f"it runs only on a CPU, and this is {device.type}"
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return "it needs an x86 processor with AVX2"
    return None if best_level() else "its kernel was not built, which takes a C compiler with OpenMP at installation"


class Int16Weights:
    """A linear layer's weights, quantized and packed once."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._columns, self._width = weight.shape
        steps, self._scale = _quantize(weight, len(weight))
        steps = functional.pad(steps, (0, 0, 0, -len(steps) % _TASK_COLUMNS))
        self._panels = steps.view(torch.int32).unflatten(0, (-1, _PANEL)).transpose(1, 2).contiguous()
        self._bias = torch.zeros(self._columns) if bias is None else bias.float().contiguous()

    def multiply(self, x: Tensor, *, gelu: bool = False, residual: Tensor | None = None, level: int = 0) -> Tensor:
        """Compute `residual + gelu(x @ weight.T + bias)`, [..., in] to [..., out], in float32."""
        shape = (*x.shape[:-1], self._columns)
        if x.shape[-1] != self._width or (residual is not None and residual.shape != shape):
            raise ValueError(f"a layer of {self._width} inputs cannot take {tuple(x.shape)}")
        y = torch.empty(shape, dtype=torch.float32)
        rows = y.numel() // self._columns
        steps, scale = _quantize(x, rows + -rows % _TILE_ROWS)
        residual = None if residual is None else residual.float().contiguous()
        tensors = (steps, self._panels, scale, self._scale, self._bias, residual, y)
        pointers = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        kernel = _load_kernel()
        assert kernel
        product = _Product(*pointers, rows, self._columns, self._panels.shape[1], gelu)
        kernel.multiply(product, level or best_level(), torch.get_num_threads())
        return y


def _quantize(x: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """Return each row as integers, in a tensor of `room` rows, and what one step of each row is worth."""
    x = x.reshape(-1, x.shape[-1]).float().contiguous()
    kernel = _load_kernel()
    assert kernel
    rows, width = x.shape
    steps = torch.empty(room, width + width % 2, dtype=torch.int16)
    scale = torch.empty(rows, dtype=torch.float32)
    kernel.quantize(x.data_ptr(), rows, width, steps.data_ptr(), scale.data_ptr(), torch.get_num_threads())
    return steps, scale
