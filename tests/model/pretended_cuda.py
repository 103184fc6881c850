"""A CUDA device that computes on the processor, and is as strict as a real one about where each tensor is.

A tensor is on it if its storage is marked. A copy to pinned memory arrives only when its event is waited for.
"""

import contextlib
import threading
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_TAKES_BOTH = ("__set__", "_has_compatible_shallow_copy_type")
_WAITS = ("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "allclose", "equal")


def is_on_device(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "is_pretended", False)


def mark(result):
    for tensor in filter(torch.is_tensor, tree_leaves(result)):
        tensor.untyped_storage().is_pretended = True
    return result


def attend_as_flash_attention(q, k, v, edges, _, most, __, dropout, causal, debug, window_size_left, window_size_right):
    if torch.cuda.get_device_capability() < (8, 0):
        raise RuntimeError("FlashAttention only supports Ampere GPUs or newer.")
    assert q.dtype in (torch.float16, torch.bfloat16)
    assert edges.dtype == torch.int32
    assert int(edges.diff().max()) <= most
    found = []
    for start, end in pairwise(edges.tolist()):
        ahead = torch.arange(end - start) - torch.arange(end - start)[:, None]
        left, right = (most if side < 0 else side for side in (window_size_left, 0 if causal else window_size_right))
        scores = torch.einsum("qhd,khd->hqk", q[start:end].float(), k[start:end].float()) / q.shape[2] ** 0.5
        weights = scores.masked_fill((ahead < -left) | (ahead > right), -torch.inf).softmax(-1)
        found.append(torch.einsum("hqk,khd->qhd", weights, v[start:end].float()))
    return torch.cat(found).to(q.dtype), None, None, None, None


class Device:
    def __init__(self):
        self.waits = 0  # how often the host has had to wait for it
        self.copies = []  # that have begun, and belong to no event yet

    def record_event(self):
        copies, self.copies = self.copies, []

        def synchronize():
            self.waits += 1
            with torch._C.DisableTorchFunction():
                while copies:
                    target, values = copies.pop()
                    target.copy_(values)

        return SimpleNamespace(synchronize=synchronize)


class _Mode(TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        name = getattr(func, "__name__", "")
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        there = list(filter(is_on_device, tensors))
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args, kwargs)
        if name == "pin_memory":
            assert not there
            return args[0]
        if kwargs.get("device") is not None:
            is_wanted_there = torch.device(kwargs["device"]).type == "cuda"
            return mark(func(*args, **kwargs | {"device": "cpu"}).clone()) if is_wanted_there else func(*args, **kwargs)
        if not there or name in _TAKES_BOTH:
            return func(*args, **kwargs)
        if name == "__get__" and func.__self__ in (torch.Tensor.device, torch.Tensor.is_cuda, torch.Tensor.is_cpu):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
        if name == "copy_":
            return self._copy(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        checked = tensors[:1] if name in ("__getitem__", "__setitem__") and is_on_device(tensors[0]) else tensors
        if any(tensor.ndim and not is_on_device(tensor) for tensor in checked):
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found cuda:0 and cpu")
        self._device.waits += name in _WAITS
        return mark((attend_as_flash_attention if name == "_flash_attention_forward" else func)(*args, **kwargs))

    def _move(self, name, args, kwargs):
        tensor, *rest = args
        must_copy = kwargs.pop("copy", False)
        place, dtype = (torch.device(name), None) if name != "to" else torch._C._nn._parse_to(*rest, **kwargs)[:2]
        if rest and torch.is_tensor(rest[0]) and is_on_device(rest[0]):
            place = CUDA
        goes_there = is_on_device(tensor) if place is None else place.type == "cuda"
        self._device.waits += is_on_device(tensor) and not goes_there
        is_copy = must_copy or goes_there != is_on_device(tensor)
        moved = tensor.to(None if goes_there else place, dtype, copy=is_copy)
        return mark(moved) if goes_there else moved

    def _copy(self, target, source, non_blocking=False):
        if non_blocking and not is_on_device(target):
            self._device.copies.append((target, source.clone()))
            return target.fill_(1)
        return target.copy_(source)


@contextlib.contextmanager
def pretend_cuda(capability=(9, 0)):
    device = Device()
    stream = SimpleNamespace(wait_stream=lambda _: None, record_event=device.record_event)
    run_thread, autocast = threading.Thread.run, torch.autocast

    def run_with_device(thread):
        with _Mode(device):
            run_thread(thread)

    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "a pretended GPU",
        "get_device_capability": capability,
        "mem_get_info": (8 << 30, 8 << 30),
        "is_current_stream_capturing": False,
        "current_stream": stream,
        "device": contextlib.nullcontext(),
        "stream": contextlib.nullcontext(),
    }
    with (
        patch.multiple(torch.cuda, **{name: lambda *_, answer=answer: answer for name, answer in answers.items()}),
        # A class, because libraries that are imported meanwhile use it in annotations.
        patch.object(torch.cuda, "Stream", type("Stream", (), {"__new__": lambda *_: stream})),
        patch.object(torch, "autocast", lambda device_type, *rest, **options: autocast("cpu", *rest, **options)),
        patch.object(torch.Tensor, "record_stream", lambda *_: None, create=True),
        patch.object(threading.Thread, "run", run_with_device),
        _Mode(device),
    ):
        yield device
