"""The Triton kernels. Only this module imports Triton, and it is imported when a kernel is first used.

The kernels compute in fp32. They are not specialised on the number of rows, so every batch runs the same machine code
that was checked at load.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 2048  # elements for each program, which takes several rows if they are narrow
_OPTIONS = {"enable_fp_fusion": True}  # fused multiply-add, whose default differs between versions of Triton


def add_and_normalise(
    x: Tensor, residual: Tensor, gain: Tensor, shift: Tensor | None, epsilon: float, centres: bool, pre_norm: bool
) -> tuple[Tensor, Tensor]:
    """Normalise `residual + x`, and return the next residual in fp32 and the norm's output in the type of `x`.

    With `centres` the norm is LayerNorm, and without it RMSNorm.
    """
    rows, width = x.shape
    if residual.shape != x.shape or gain.shape != (width,):
        raise ValueError(f"a norm of {len(gain)} channels cannot take {tuple(x.shape)} and {tuple(residual.shape)}")
    normed = x.new_empty(x.shape)
    is_one_output = not pre_norm and x.dtype == torch.float32
    stream = None if is_one_output else residual.new_empty(x.shape)
    block = triton.next_power_of_2(width)
    tile_rows = max(_TILE // block, 1)
    _add_norm[(triton.cdiv(rows, tile_rows),)](
        *(x.contiguous(), residual.contiguous(), gain, shift, stream, normed, rows, epsilon),
        WIDTH=width,
        CENTRES=centres,
        PRE_NORM=pre_norm,
        ROWS=tile_rows,
        BLOCK=block,
        num_warps=min(tile_rows * block // 512, 16),
        **_OPTIONS,
    )
    return normed if stream is None else stream, normed


def apply_gate(x: Tensor, activation: str) -> Tensor:
    """Multiply the activation of each row's first half by its second half."""
    rows, width = len(x), x.shape[1] // 2
    gated = x.new_empty(rows, width)
    block = min(triton.next_power_of_2(width), 512)
    tile_rows = _TILE // block
    _gate[(triton.cdiv(rows, tile_rows), triton.cdiv(width, block))](
        x.contiguous(), gated, rows, WIDTH=width, IS_SILU=activation == "silu", ROWS=tile_rows, BLOCK=block, **_OPTIONS
    )
    return gated


@triton.jit(do_not_specialize=["rows"])
def _add_norm(
    x: tl.tensor,
    residual: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    stream: tl.tensor,
    normed: tl.tensor,
    rows: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    CENTRES: tl.constexpr,
    PRE_NORM: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]  # a batch can exceed 2**31 elements
    column = tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (column < WIDTH)
    at = row * WIDTH + column
    total = tl.load(residual + at, inside, other=0.0) + tl.load(x + at, inside, other=0.0).to(tl.float32)
    y = total
    if CENTRES:
        y = tl.where(inside, y - tl.sum(y, axis=1)[:, None] / WIDTH, 0.0)
    y *= tl.rsqrt(tl.sum(y * y, axis=1)[:, None] / WIDTH + epsilon)
    y *= tl.load(gain + column, column < WIDTH, other=0.0)
    if shift is not None:
        y += tl.load(shift + column, column < WIDTH, other=0.0)
    tl.store(normed + at, y.to(normed.dtype.element_ty), inside)
    if stream is not None:
        tl.store(stream + at, total if PRE_NORM else y, inside)


@triton.jit(do_not_specialize=["rows"])
def _gate(
    x: tl.tensor,
    gated: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    IS_SILU: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (column < WIDTH)
    at = row * 2 * WIDTH + column
    gate = tl.load(x + at, inside, other=0.0).to(tl.float32)
    value = tl.load(x + at + WIDTH, inside, other=0.0).to(tl.float32)
    share = tl.sigmoid(gate) if IS_SILU else 0.5 + 0.5 * tl.erf(gate * 0.7071067811865476)  # SiLU, or exact GELU
    tl.store(gated + row * WIDTH + column, (gate * share * value).to(gated.dtype.element_ty), inside)
