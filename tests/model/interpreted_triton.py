"""Runs Triton kernels on the pretended GPU through Triton's interpreter, and compiles them for real GPUs."""

import contextlib
from types import SimpleNamespace
from unittest.mock import patch

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpretedFunction, _patch_lang
from triton.runtime.jit import JITFunction

from tests.model.pretended_cuda import is_on_device

_REAL_RUN = JITFunction.run


@contextlib.contextmanager
def interpret_triton():
    """Interpret every kernel, and yield a list of the launches: each kernel with its arguments and options.

    TRITON_INTERPRET=1 does the same, but only if it is set before Triton is imported, and then nothing can be compiled.
    """
    launches = []

    def run(kernel, *args, grid, warmup, **options):
        assert all(is_on_device(one) for one in args if torch.is_tensor(one)), "a kernel cannot read the host's memory"
        launches.append((kernel, args, options))
        with torch._C.DisableTorchFunction():
            InterpretedFunction(kernel.fn).run(*args, grid=grid, warmup=warmup, **options)

    def call(function, *args, **options):
        """Interpret a function that a kernel calls. Triton's own way leaves its language patched for good."""
        patches = _patch_lang(function.fn)
        try:
            return InterpretedFunction(function.fn).rewrite()(*args, **options)
        finally:
            patches.restore()

    with patch.multiple(JITFunction, run=run, __call__=call):
        yield launches


def compile_launch(launch, capability):
    """Take a launch through Triton's own binding of arguments and its compiler, with a driver that only names a GPU."""
    kernel, args, options = launch
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps a compiler for each device
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    with patch("triton.runtime.jit.driver", SimpleNamespace(active=driver)):
        return _REAL_RUN(kernel, *args, grid=None, warmup=True, **options)
