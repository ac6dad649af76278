"""Triton kernels that make one pass over each row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_FP8_MAX = 448.0


def add_norm(
    x: Tensor, stream: Tensor, weight: Tensor, bias: Tensor, eps: float, pre_norm: bool
) -> tuple[Tensor, Tensor]:
    """Residual sum and LayerNorm. Gives the new stream, and the normed rows in `x`'s type."""
    rows, width = x.shape
    normed = torch.empty_like(x)
    is_separate = pre_norm or stream.dtype != x.dtype
    new_stream = torch.empty_like(stream) if is_separate else normed
    block = triton.next_power_of_2(width)
    _add_norm[(rows,)](
        x, stream, weight, bias, new_stream, normed, eps, width, pre_norm, is_separate, block
    )
    return new_stream, normed


def to_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    """Rows in fp8, and the scale of each. A row's result never depends on its neighbours."""
    rows, width = x.shape
    narrow = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    scales = x.new_empty((rows, 1), dtype=torch.float32)
    _to_fp8[(rows,)](x, narrow, scales, _FP8_MAX, width, triton.next_power_of_2(width))
    return narrow, scales


@triton.jit
def _add_norm(
    x: tl.tensor,
    stream: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    new_stream: tl.tensor,
    normed: tl.tensor,
    eps: tl.tensor,
    width: tl.constexpr,
    pre_norm: tl.constexpr,
    is_separate: tl.constexpr,
    block: tl.constexpr,
) -> None:
    columns = tl.arange(0, block)
    inside = columns < width
    cells = tl.program_id(0).to(tl.int64) * width + columns
    total = tl.load(x + cells, inside, 0.0).to(tl.float32)
    total += tl.load(stream + cells, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, total - tl.sum(total, 0) / width, 0.0)
    result = centred * tl.rsqrt(tl.sum(centred * centred, 0) / width + eps)
    result = result * tl.load(weight + columns, inside, 0.0) + tl.load(bias + columns, inside, 0.0)
    tl.store(normed + cells, result, inside)
    if is_separate:
        tl.store(new_stream + cells, total if pre_norm else result, inside)


@triton.jit
def _to_fp8(
    x: tl.tensor,
    narrow: tl.tensor,
    scales: tl.tensor,
    limit: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, block)
    inside = columns < width
    values = tl.load(x + row * width + columns, inside, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 0), 1e-12) / limit
    tl.store(narrow + row * width + columns, values / scale, inside)
    tl.store(scales + row, scale)
