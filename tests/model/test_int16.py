"""The 16-bit integer kernel against float64, at every level of instructions that this processor has."""

import random
import shutil

import pytest
import torch

from tests.plain import Plain, assert_exact, vectors
from tests.texts import LINES
from wordtable import WordEmbedder
from wordtable.model import int16, precision
from wordtable.model.int16 import Int16Weights, best_level

LEVELS = range(1, best_level() + 1)


def test_the_kernel_is_built_wherever_it_can_run():
    can_run = torch.backends.cpu.get_cpu_capability().startswith("AVX") and shutil.which("cc")
    assert bool(best_level()) or not can_run


@pytest.mark.parametrize("level", LEVELS)
def test_any_shape_and_scale_stays_within_its_rounding(level):
    draw = random.Random(level)
    torch.manual_seed(level)
    for _ in range(120):
        rows, width, columns = (
            draw.choice([0, 1, 5, 7, 200]),
            draw.choice([1, 2, 33, 384, 3073]),
            draw.choice([1, 15, 65, 130]),
        )
        x = torch.randn(rows, width) * torch.tensor([draw.choice([0, 1e-20, 1, 1e15]) for _ in range(rows)])[:, None]
        weight, bias, residual = torch.randn(columns, width), torch.randn(columns), torch.randn(rows, columns)
        x[:, 0] *= draw.choice([1, 1000])
        gelu = draw.random() < 0.5
        found = Int16Weights(weight, bias).multiply(x, gelu=gelu, residual=residual, level=level)
        right = x.double() @ weight.double().T + bias
        right = (torch.nn.functional.gelu(right) if gelu else right) + residual
        lengths = x.double().norm(dim=1)[:, None] * weight.double().norm(dim=1)
        assert ((found - right).abs() <= 1e-4 * lengths + 1e-5).all()


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("width", [1, 2, 3, 768, 16384])
def test_parallel_rows_which_give_the_largest_sum_do_not_overflow(level, width):
    x = torch.stack([torch.ones(width), -torch.ones(width)])
    found = Int16Weights(x, None).multiply(x, level=level)
    assert torch.allclose(found, x @ x.T, rtol=5e-3)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("gelu", [False, True])
def test_what_is_no_number_does_not_become_one(level, bad, gelu):
    x, weight = torch.randn(3, 40), torch.randn(20, 40)
    x[1, 39] = weight[7, 0] = bad
    found = Int16Weights(weight, None).multiply(x, gelu=gelu, level=level).isfinite()
    assert (~found).sum() == 20 + 2
    assert not found[1].any()
    assert not found[:, 7].any()


@pytest.mark.skipif(not LEVELS, reason="the kernel does not run here")
def test_auto_takes_it_without_native_bf16(tiny, monkeypatch):
    monkeypatch.setattr(precision, "native_precisions", lambda device: [])
    assert WordEmbedder(tiny, device="cpu")._load().precision == "int16"


@pytest.mark.parametrize("asked", ["auto", "int16"])
def test_without_the_kernel_fp32_runs_and_says_so(asked, tiny, monkeypatch, logged):
    monkeypatch.setattr(precision, "native_precisions", lambda device: [])
    monkeypatch.setattr(int16, "best_level", lambda: 0)
    table = WordEmbedder(tiny, precision=asked, device="cpu").embed(LINES)
    assert "fp32 runs instead of int16" in logged.text
    assert_exact(vectors(table), Plain(tiny).vectors(LINES, table))
