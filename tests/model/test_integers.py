"""The integer kernels against float64. A level that this processor lacks is emulated, where the tools are there."""

import os
import random
import shutil
import subprocess
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from tests.texts import ROOT
from wordtable.model.attention import Packing
from wordtable.model.kernels import choice, library
from wordtable.model.kernels.attention import attend_in_integers
from wordtable.model.kernels.choice import KERNELS, find_kernel, is_kernel_exact
from wordtable.model.kernels.library import Kernel
from wordtable.model.kernels.rounding import RoundingNorm, round_input
from wordtable.model.kernels.weights import CalibratedWeights, IntegerWeights

SOURCES = ROOT / "pipeline/model/kernels"
EMULATORS = Path(os.environ.get("WORDTABLE_TEST_EMULATORS", "/usr"))  # .ci/run installs them
FLAGS = ["-O0", "-fopenmp-simd", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-w"]
ACTIVATIONS = {None: lambda y: y, "gelu": functional.gelu, "gelu_tanh": partial(functional.gelu, approximate="tanh")}
OF_X86 = [kernel for kernel in KERNELS if kernel.level.startswith("AVX")]
BY_ONEDNN = Kernel("AVX2", 8, by_onednn=True)


@cache
def build_emulated(folder):
    command = ["cc", *FLAGS, "-shared", "-fPIC", "-DEMULATED", f"-I{EMULATORS}/include", SOURCES / "kernels.c"]
    subprocess.run([*command, "-o", folder / "emulated.so", "-lm"], check=True)
    return library.open_library(str(folder / "emulated.so"))


def mark_if_emulated(kernels):
    return [pytest.param(one, marks=[] if one.can_run else [pytest.mark.slow]) for one in kernels]


@pytest.fixture(params=mark_if_emulated([*OF_X86, BY_ONEDNN]), ids=lambda kernel: f"{kernel.name}-{kernel.bits}")
def kernel(request, monkeypatch, tmp_path_factory):
    if not request.param.can_run:
        if not (EMULATORS / "include/simde").is_dir() or not BY_ONEDNN.can_run:
            pytest.skip("this processor lacks the instructions, and SIMDe is not installed")
        monkeypatch.setattr(library, "load_library", partial(build_emulated, tmp_path_factory.getbasetemp()))
    return request.param


def test_the_kernels_are_built_wherever_they_can_run():
    can_run = torch.backends.cpu.get_cpu_capability().startswith("AVX") and shutil.which("cc")
    assert (find_kernel("int16") and find_kernel("int8")) or not can_run


def test_the_sums_are_those_of_exact_arithmetic(kernel):
    assert is_kernel_exact(kernel)


@pytest.mark.parametrize(
    "kernel", mark_if_emulated(one for one in OF_X86 if one.bits == 16), indirect=True, ids=lambda one: one.name
)
def test_a_few_large_channels_leave_the_sums_exact(kernel):
    x, weight = torch.randn(2, 100, 201, generator=torch.Generator().manual_seed(0))
    for row in range(100):  # up to nine, next to each other, and so on both sides of the limit for adding two
        x[row, 2 * row : 2 * row + row % 10] = 100 * (-1) ** (row // 10)
        weight[row, 2 * row : 2 * row + row % 7] = 100 * (-1) ** (row // 7)
    plain = replace(kernel, is_paired=False)
    integers = [round_input(plain, x).steps, round_input(plain, weight, is_weight=True).steps]
    left, right = (steps[:100].view(torch.int16).long() for steps in integers)
    assert torch.equal(IntegerWeights(weight, None, kernel).add_products(x), (left @ right.T).float())


def test_a_kernel_with_wrong_sums_gives_way_to_the_next(monkeypatch, logged):
    if not BY_ONEDNN.can_run:
        pytest.skip("this processor lacks AVX2")
    wrong, right = Kernel("AVX2", 8, offset=128), Kernel("AVX2", 8)
    monkeypatch.setattr(choice, "KERNELS", (wrong, right))
    monkeypatch.setattr(choice, "_has_amx", lambda: False)
    assert find_kernel.__wrapped__("int8") == right
    assert "gives wrong sums" in logged.text
    monkeypatch.setattr(choice, "_has_amx", lambda: True)
    monkeypatch.setattr(choice, "_time_kernel", lambda kernel: not kernel.by_onednn)
    assert find_kernel.__wrapped__("int8") == BY_ONEDNN


def test_any_shape_and_scale_stays_within_its_rounding(kernel):
    draw = random.Random(kernel.level)
    torch.manual_seed(0)
    for _ in range(40):
        rows, width, columns = map(draw.choice, ([0, 1, 5, 7, 200], [1, 2, 33, 384, 576, 1025], [1, 15, 65, 130]))
        x = torch.randn(rows, width) * torch.tensor([draw.choice([0, 1e-20, 1, 1e15]) for _ in range(rows)])[:, None]
        weight, bias, residual = torch.randn(columns, width), torch.randn(columns), torch.randn(rows, columns)
        x[:, 0] *= draw.choice([1, 1000])
        activation = draw.choice(list(ACTIVATIONS))
        found = IntegerWeights(weight, bias, kernel).multiply(x, activation=activation, residual=residual)
        right = ACTIVATIONS[activation](x.double() @ weight.double().T + bias) + residual
        lengths = x.double().norm(dim=1)[:, None] * weight.double().norm(dim=1)
        assert ((found - right).abs() <= {16: 1e-4, 8: 1e-2}[kernel.bits] * lengths + 1e-5).all()


def test_a_large_channel_costs_the_others_little_and_a_row_is_the_same_in_any_batch(kernel):
    x, weight = torch.randn(2, 50, 384, generator=torch.Generator().manual_seed(0))
    x[:, 7] = 30
    weight[:, 7] = 0
    layer = IntegerWeights(weight, None, kernel)
    assert (layer.multiply(x) - x @ weight.T).norm() < 0.025 * (x @ weight.T).norm()  # unrotated, it is 0.07
    assert torch.equal(layer.multiply(x)[13:14], layer.multiply(x[13:14]))


@pytest.mark.parametrize(
    "kernel", mark_if_emulated(one for one in OF_X86 if one.bits == 8), indirect=True, ids=lambda one: one.name
)
def test_calibration_takes_out_offsets_and_evens_out_channels(kernel):
    x, weight = torch.randn(2, 200, 384, generator=torch.Generator().manual_seed(0))
    x[:, :8] *= 30
    weight[:, :8] /= 30
    x[:, 8:] += 10 * torch.tensor([1, -1]).repeat(188)
    right = x[100:] @ weight.T
    layer = CalibratedWeights(lambda: (weight, None), kernel)
    layer.multiply(x[:100].index_fill(0, torch.tensor([3]), torch.nan))
    error = (layer.multiply(x[100:]) - right).norm()
    assert error < (IntegerWeights(weight, None, kernel).multiply(x[100:]) - right).norm() / 3


@pytest.mark.parametrize("width", [1, 2, 3, 768, 16384])
def test_parallel_rows_which_give_the_largest_sum_do_not_overflow(kernel, width):
    x = torch.stack([torch.ones(width), -torch.ones(width)])
    assert torch.allclose(IntegerWeights(x, None, kernel).multiply(x), x @ x.T, rtol=1e-2)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_what_is_no_number_does_not_become_one(kernel, bad):
    x, weight = torch.randn(3, 40), torch.randn(20, 40)
    x[1, 39] = weight[7, 0] = bad
    for activation in ACTIVATIONS:
        found = IntegerWeights(weight, None, kernel).multiply(x, activation=activation).isfinite()
        assert (~found).sum() == 20 + 2
        assert not found[1].any()
        assert not found[:, 7].any()


@pytest.mark.parametrize("make", [torch.nn.LayerNorm, partial(torch.nn.LayerNorm, bias=False), LlamaRMSNorm])
def test_a_norm_that_rounds_gives_torchs_values_and_their_integers(kernel, make):
    module = make(200, eps=0.1).requires_grad_(False)
    for weight in module.parameters():
        weight.normal_()
    x = torch.randn(21, 200) + 3
    assert RoundingNorm.fits(module)
    values, rounded, _ = RoundingNorm(module, kernel)(x)
    assert torch.allclose(values, module(x), atol=1e-5)
    assert torch.equal(rounded.steps[:21], round_input(kernel, values).steps[:21])


@pytest.mark.parametrize(
    "kernel", mark_if_emulated(one for one in OF_X86 if one.bits == 16), indirect=True, ids=lambda one: one.name
)
@pytest.mark.parametrize(("size", "spread"), [(32, 0), (32, 1), (64, 3), (96, 1)])
def test_attention_stays_in_its_window_and_near_torchs(kernel, size, spread):
    lengths = np.array([150, 1, 33, 32, 7, 2])
    qkv = torch.randn(lengths.sum(), 3, 5, size, generator=torch.Generator().manual_seed(0))
    qkv[:, :2] *= spread
    qkv[:150, 2] = 4 if not spread else qkv[:150, 2]  # even weights on the largest value give the largest sum
    right = Packing(lengths, torch.device("cpu")).attend(*qkv.unbind(1))
    assert torch.allclose(attend_in_integers(kernel, qkv, lengths), right, atol=0.02)
    for part in range(3):
        harmed = qkv.clone()
        harmed[160, part, 0, 3] = torch.nan
        is_lost = attend_in_integers(kernel, harmed, lengths).isnan().any(dim=1)
        assert is_lost.nonzero().flatten().tolist() == list(range(151, 184))


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["-mcpu=neoverse-n1", "-march=armv8.4-a"])
def test_arms_kernel_builds_for_a_named_processor(flag, tmp_path):
    compiler = EMULATORS / "bin/aarch64-conda-linux-gnu-gcc"
    if not compiler.exists():
        pytest.skip("a compiler for Arm is not installed")
    subprocess.run([compiler, *FLAGS, flag, "-c", SOURCES / "kernels.c", "-o", tmp_path / "a.o"], check=True)


@pytest.mark.slow
def test_arms_kernel_under_qemu(tmp_path):
    compiler, qemu = (EMULATORS / "bin" / name for name in ("aarch64-conda-linux-gnu-gcc", "qemu-execve-aarch64"))
    if not (compiler.exists() and qemu.exists()):
        pytest.skip("a compiler for Arm and QEMU are not installed")
    source = Path(__file__).with_name("arm_product.c")
    subprocess.run(
        [compiler, *FLAGS, "-O3", "-static", f"-I{SOURCES}", source, "-o", tmp_path / "a", "-lm"], check=True
    )
    x, weight = torch.randn(2, 70, 384, generator=torch.Generator().manual_seed(0))
    x[0] = weight[0] = torch.eye(1, 384)
    given = torch.cat([x, weight]).numpy().tobytes()
    answer = subprocess.run([qemu, "-cpu", "neoverse-n1", tmp_path / "a"], input=given, capture_output=True, check=True)
    integers = np.frombuffer(answer.stdout, np.int8, 140 * 384).reshape(2, 70, 384).astype(int)
    sums, found = np.frombuffer(answer.stdout, np.float32, offset=140 * 384).reshape(2, 70, 70)
    assert (sums == integers[0] @ integers[1].T).all()
    right = functional.gelu(x @ weight.T).numpy()
    assert np.linalg.norm(found - right) < 0.015 * np.linalg.norm(right)
    assert subprocess.run([qemu, "-cpu", "cortex-a72", tmp_path / "a"], input=given).returncode == 2  # it lacks them
