"""Loading the C kernels, and calling them. The structures here are those of kernels.c."""

import ctypes
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, ClassVar

import torch
from torch import Tensor

_KEPT_BLOCK_BYTES = 30 << 20  # glibc does not count blocks of over 32 MB


class Job(ctypes.Structure):
    """The arguments of one call of a C kernel. Tensors are passed as pointers to their data."""

    function: ClassVar[str]

    def __init__(self, **fields: Any) -> None:
        self.tensors = [one for one in fields.values() if isinstance(one, Tensor)]  # alive for as long as the job
        assert all(tensor.is_contiguous() for tensor in self.tensors)
        super().__init__(**{name: one.data_ptr() if isinstance(one, Tensor) else one for name, one in fields.items()})


def _declare(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Rounding(Job):
    function = "round_rows"
    _fields_ = (
        *_declare(ctypes.c_void_p, "x gain shift mean factor normed steps scale excess remainders"),
        *_declare(ctypes.c_double, "epsilon"),
        *_declare(ctypes.c_int64, "rows width words bits block is_weight centres offset"),
    )


class Product(Job):
    function = "multiply"
    _fields_ = (
        *_declare(ctypes.c_void_p, "x w sums excess x_scale w_scale bias residual y"),
        *_declare(ctypes.c_int64, "rows columns words bits activation"),
        *_declare(ctypes.c_void_p, "remainders"),
    )


class Attention(Job):
    function = "attend"
    _fields_ = (*_declare(ctypes.c_void_p, "qkv edges y"), *_declare(ctypes.c_int64, "windows longest heads size"))


@dataclass(frozen=True)
class Kernel:
    """An implementation of integer matrix multiplication, for one instruction set and bit width."""

    level: str  # the instructions, as kernels.c names them
    bits: int
    offset: int = 0  # added to each input, for instructions that need unsigned ones
    by_onednn: bool = False  # oneDNN multiplies, and the kernel of `level` only quantises and rescales
    is_paired: bool = False  # it multiplies as paired.h says, and so needs the remainders of an input

    @property
    def name(self) -> str:
        return "oneDNN" if self.by_onednn else self.level

    @property
    def can_run(self) -> bool:
        library = load_library()
        return bool(library and library.find_level(self.level.encode()))

    def run(self, job: Job) -> None:
        library = load_library()
        assert library
        level = library.find_level(self.level.encode())
        if not getattr(library, job.function)(level, ctypes.byref(job), _find_parallel(), torch.get_num_threads()):
            raise torch.OutOfMemoryError("a kernel has no memory for its work")


@cache
def load_library() -> ctypes.CDLL | None:
    """Load the library, if it was built at installation."""
    # glibc gives freed memory back to the system once there is twice as much as the largest block that was ever freed.
    # Freeing a large block here keeps a small model's activations from being mapped and zeroed again in every layer.
    torch.empty(_KEPT_BLOCK_BYTES, dtype=torch.uint8, device="cpu")
    spec = find_spec(f"{__package__}._kernels")
    try:
        return open_library(spec.origin) if spec and spec.origin else None
    except OSError:  # it was built for another system
        return None


def open_library(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    library.find_level.restype = ctypes.c_void_p
    for job in (Rounding, Product, Attention):
        getattr(library, job.function).argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
    return library


@cache
def _find_parallel() -> Any:
    """Find the native function that runs work on torch's thread pool. Without it, the kernels use one thread."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
