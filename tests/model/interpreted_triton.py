"""Runs Triton kernels on the pretended GPU through Triton's interpreter, and compiles them for real GPUs."""

import contextlib
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.interpreter import InterpretedFunction, _patch_lang
from triton.runtime.jit import JITFunction, mangle_type

from tests.model.pretended_cuda import is_on_device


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
    """Compile a launch for a GPU, with pointers aligned to 16 bytes as torch's are."""
    kernel, args, options = launch
    given = dict(zip(kernel.arg_names, args, strict=False))
    constants = {name: options.get(name) for name in kernel.arg_names if given.get(name) is None}
    signature = {name: "constexpr" if name in constants else mangle_type(given[name]) for name in kernel.arg_names}
    aligned = {(at,): [["tt.divisibility", 16]] for at, one in enumerate(args) if torch.is_tensor(one)}
    return triton.compile(
        ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": options.get("num_warps", 4)},
    )
