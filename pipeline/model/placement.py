"""Moving a transformers model to its device and precision, and running one in fp32 without moving it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from transformers.pytorch_utils import Conv1D

from .device import DTYPES
from .kernels.choice import find_kernel
from .linear import make_linear


def place_model(model: nn.Module, precision: str, device: torch.device, after_each: Callable[[int], None]) -> None:
    """Move a model in place, one tensor at a time. Matrices get the precision, and vectors such as biases stay fp32."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
    for tensor in [*model.parameters(), *model.buffers()]:
        dtype = tensor.dtype
        if dtype in DTYPES.values() and (id(tensor) not in tables or DTYPES[precision] == torch.float32):
            dtype = DTYPES[precision] if isinstance(tensor, nn.Parameter) and tensor.ndim > 1 else torch.float32
        if (tensor.device, tensor.dtype) != (device, dtype):
            size = tensor.nbytes
            tensor.data = tensor.data.to(device, dtype)
            after_each(size)
    module: Any
    for module in model.modules():
        if isinstance(module, nn.Embedding) and module.weight.dtype != torch.float32:
            module.register_forward_hook(lambda _, __, output: output.float())  # so the residuals are fp32
        if find_kernel(precision) and type(module) in (nn.Linear, Conv1D) and module.weight.numel():
            module.forward = make_linear([module], precision, device).multiply
            after_each(module.weight.nbytes)


class UpcastMode(TorchFunctionMode):
    """Copies each of a model's tensors to the device in fp32, only for the operation that uses it.

    The fp32 baseline thus needs no second copy of a model that is stored in 16 bits or on another device.
    """

    def __init__(self, model: nn.Module, device: torch.device, after_each: Callable[[int], None]) -> None:
        super().__init__()
        tensors = [*model.parameters(), *model.buffers()]
        self._device = device
        self._after_each = after_each
        self._own = {id(one) for one in tensors}
        self._foreign = {
            id(one): one for one in tensors if one.device != device or one.dtype != self._choose_dtype(one)
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.embedding and id(args[1]) in self._foreign:  # only the rows that are looked up
            return func(args[0].to(args[1].device), *args[1:], **kwargs).to(self._device, torch.float32)
        if getattr(func, "__name__", "") == "__get__" and id(args[0]) in self._foreign:
            facts = {"dtype": self._choose_dtype(args[0]), "device": self._device, "shape": args[0].shape}
            name = getattr(func.__self__, "__name__", None)
            if name in facts:
                return facts[name]
        if self._foreign:
            args, kwargs = tree_map_only(Tensor, self._widen, (args, kwargs))
        elif func is not functional.embedding and getattr(func, "__name__", "") != "__get__":
            self._after_each(sum(one.nbytes for one in args if id(one) in self._own))
        return func(*args, **kwargs)

    def _widen(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._foreign:
            return tensor
        self._after_each(tensor.nbytes)
        return tensor.to(self._device, self._choose_dtype(tensor))

    @staticmethod
    def _choose_dtype(tensor: Tensor) -> torch.dtype:
        return torch.float32 if tensor.dtype in DTYPES.values() else tensor.dtype
