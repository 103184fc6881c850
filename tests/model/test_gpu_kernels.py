"""The Triton kernels inside whole models on the pretended GPU, their check at load, and their build for real GPUs."""

import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from transformers.models.llama.modeling_llama import LlamaRMSNorm

pytest.importorskip("triton", reason="Triton is built only for Linux")

from tests.model.interpreted_triton import compile_launch, interpret_triton
from tests.model.pretended_cuda import CUDA, pretend_cuda
from tests.models import tiny_model
from tests.plain import Plain, assert_exact, assert_faithful, vectors
from tests.texts import LINES
from wordtable import WordEmbedder
from wordtable.model.attention import has_varlen
from wordtable.model.device import running_on
from wordtable.model.gpu import choice, kernels
from wordtable.model.gpu.operations import FusedNorm, GpuOperations

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_devices.py uses the real GPU")

TEXTS = [LINES[1], "Yes."]
FAMILIES = {
    "bert": ({}, {"_add_norm"}),
    "gpt2": ({}, {"_add_norm"}),
    "modernbert": ({"pad_token_id": 0, "local_attention": 8}, {"_add_norm", "_gate"}),
    "qwen3": ({"num_key_value_heads": 1, "head_dim": 16}, {"_add_norm", "_gate"}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Make a model of each family. No width is a power of two, and no gain or bias has its initial value."""
    shape = {"hidden_size": 48, "intermediate_size": 72, "initializer_range": 0.1}
    folders = {kind: tiny_model(tmp_path_factory.mktemp(kind), kind, **shape, **FAMILIES[kind][0]) for kind in FAMILIES}
    for folder in folders.values():
        weights = load_file(folder / "model.safetensors")
        moved = {name: one + 0.2 * torch.randn_like(one) * (one.ndim == 1) for name, one in weights.items()}
        save_file(moved, folder / "model.safetensors", {"format": "pt"})
    return folders


@pytest.fixture
def launches(monkeypatch):
    """Interpret the kernels, and pretend that they are faster than torch."""
    monkeypatch.setattr(choice, "measure_speedup", lambda *_: 2.0)
    with interpret_triton() as launches:
        yield launches
    has_varlen.cache_clear()


def embed(model, launches, precision="fp32"):
    """Return the vectors of both layers, the reference's vectors, and the names of the kernels that made the rows."""
    with pretend_cuda():
        embedder = WordEmbedder(model, device="cuda", bos=False, layers=[1, 2], combine="concat", precision=precision)
        embedder._load()
        launches.clear()
        table = embedder.embed(TEXTS)
    return vectors(table), Plain(model).vectors(TEXTS, table, [1, 2]), {kernel.__name__ for kernel, *_ in launches}


@pytest.mark.parametrize(("precision", "assert_close"), [("fp32", assert_exact), ("fp16", assert_faithful)])
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_model_with_the_kernels_agrees_with_transformers(kind, precision, assert_close, models, launches):
    found, right, used = embed(models[kind], launches, precision)
    assert used == FAMILIES[kind][1]
    assert_close(found, right)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_the_kernels_pass_their_check_at_real_widths_and_compile(precision, launches, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("wordtable.model.gpu.operations._SAMPLE_ROWS", 5)
    with pretend_cuda():
        ops = GpuOperations(CUDA, None, CUDA, precision)
        assert isinstance(ops.norm(torch.nn.LayerNorm(768)), FusedNorm)
        assert isinstance(ops.norm(LlamaRMSNorm(3584), pre_norm=True), FusedNorm)
        ops.gate("gelu", 1152)
        ops.gate("silu", 1536)
    assert list(ops._verdicts.values()) == [True] * 4
    for capability in (80, 90) if precision == "bf16" else (75, 80, 90):  # a T4 has no bf16
        for launch in launches:
            built = compile_launch(launch, capability).asm
            assert built["cubin"]
            assert f".target sm_{capability}" in built["ptx"]
            assert "ld.global.v4" in built["ptx"]  # it reads 16 bytes at a time


def forget_to_centre(monkeypatch):
    real = kernels.add_and_normalise
    monkeypatch.setattr(kernels, "add_and_normalise", lambda *args: real(*args[:5], False, args[6]))


def swap_the_activation(monkeypatch):
    real = kernels.apply_gate
    monkeypatch.setattr(kernels, "apply_gate", lambda x, _: real(x, "silu"))


def remove_triton(monkeypatch):
    monkeypatch.delitem(sys.modules, kernels.__name__)
    monkeypatch.setitem(sys.modules, "triton", None)


def slow_down(monkeypatch):
    monkeypatch.setattr(choice, "measure_speedup", lambda *_: 0.9)


@pytest.mark.parametrize(
    ("harm", "kept", "reason"),
    [
        (forget_to_centre, {"_gate"}, "the residual and norm in fp32, because the Triton kernel differs"),
        (swap_the_activation, {"_add_norm"}, "the gated activation in fp32, because the Triton kernel differs"),
        (remove_triton, set(), "because the Triton kernel cannot run"),
        (slow_down, set(), "because the Triton kernel is not faster"),
    ],
)
def test_plain_torch_replaces_a_kernel_that_fails_its_check(harm, kept, reason, models, launches, monkeypatch, logged):
    harm(monkeypatch)
    found, right, used = embed(models["modernbert"], launches)
    assert used == kept
    assert reason in logged.text
    assert_exact(found, right)


def test_the_probe_catches_a_kernel_that_is_wrong_only_inside_the_model(models, launches, monkeypatch, logged):
    swap_the_activation(monkeypatch)
    monkeypatch.setattr(choice, "_is_close", lambda *_: True)
    found, right, used = embed(models["modernbert"], launches)
    assert not used
    assert "does not agree with transformers" in logged.text
    assert_exact(found, right)


def test_the_timing_counts_work_that_the_device_has_not_finished(monkeypatch):
    queued, finished = [], [0.0]
    monkeypatch.setattr(choice, "_TIMED_ELEMENTS", 8)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: finished.append(sum(queued)))
    monkeypatch.setattr(time, "perf_counter", lambda: finished[-1])
    assert choice.measure_speedup(lambda _: queued.append(1), lambda _: queued.append(3), [torch.ones(2, 2)]) == 3


class TorchLaunches(TorchFunctionMode):
    """Lists the calls of torch that launch a kernel: those that write in place, or fill a new tensor."""

    def __init__(self, launches):
        super().__init__()
        self._launches = launches

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        name = func.__name__
        is_in_place = name.endswith("_") and not name.endswith("__")
        if is_in_place or (list_storages(result) - list_storages((args, kwargs)) and "empty" not in name):
            self._launches.append(name)
        return result


def list_storages(tree):
    with torch._C.DisableTorchFunction():
        return {one.untyped_storage().data_ptr() for one in tree_leaves(tree) if torch.is_tensor(one)}


def test_a_layer_of_bert_launches_at_most_eight_kernels(models, launches):
    counts = []
    with pretend_cuda():
        for depth in (1, 2):
            forward = WordEmbedder(models["bert"], device="cuda", layers=[depth])._load().encoder.forward
            launches.clear()
            with running_on(CUDA, "fp16"), TorchLaunches(launches):
                forward(np.arange(12), np.array([7, 5]))
            counts.append(len(launches))
    assert counts[1] - counts[0] == 8, launches  # four products, attention, GELU and two norms


@pytest.mark.slow
def test_a_cpu_needs_no_triton(tiny):
    program = f"""
import sys
sys.modules["triton"] = None  # so that importing it fails
from wordtable import WordEmbedder
assert len(WordEmbedder({str(tiny)!r}, device="cpu").embed(["the river"])) == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)
