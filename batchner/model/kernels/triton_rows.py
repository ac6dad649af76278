"""Triton kernels that make one pass over each row."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

FP8 = torch.float8_e4m3fn
_FP8_MAX = tl.constexpr(448.0)


class Fp8Rows(NamedTuple):
    """With a scale for each row, so that no token's rounding depends on its neighbours."""

    values: Tensor
    scales: Tensor


def add_norm(
    x: Tensor,
    stream: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    pre_norm: bool,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor | Fp8Rows]:
    """Residual sum and LayerNorm. Gives the new stream, and the normed rows in `dtype`."""
    rows, width = x.shape
    normed = torch.empty_like(x, dtype=dtype)
    scales = _scales_for(x) if dtype == FP8 else None
    is_separate = pre_norm or stream.dtype != dtype
    new_stream = torch.empty_like(stream) if is_separate else normed
    _add_norm[(rows,)](
        *(x, stream, weight, bias, new_stream, normed, scales, eps),
        *(width, pre_norm, is_separate, triton.next_power_of_2(width)),
    )
    return new_stream, normed if scales is None else Fp8Rows(normed, scales)


def gelu_to_fp8(x: Tensor, gated: bool) -> Fp8Rows:
    """GELU in its tanh form. If `gated`, the second half of each row multiplies the first."""
    rows, width = len(x), x.shape[1] // (1 + gated)
    result = Fp8Rows(x.new_empty((rows, width), dtype=FP8), _scales_for(x))
    block = triton.next_power_of_2(width)
    _gelu_to_fp8[(rows,)](x, *result, gated, width, block, num_warps=8 if block > 2048 else 4)
    return result


def _scales_for(x: Tensor) -> Tensor:
    return x.new_empty((len(x), 1), dtype=torch.float32)


@triton.jit
def _add_norm(
    x: tl.tensor,
    stream: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    new_stream: tl.tensor,
    normed: tl.tensor,
    scales: tl.tensor,
    eps: tl.tensor,
    width: tl.constexpr,
    pre_norm: tl.constexpr,
    is_separate: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    cells, inside = row * width + columns, columns < width
    total = tl.load(x + cells, inside, 0.0).to(tl.float32)
    total += tl.load(stream + cells, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, total - tl.sum(total, 0) / width, 0.0)
    result = centred * tl.rsqrt(tl.sum(centred * centred, 0) / width + eps)
    result = result * tl.load(weight + columns, inside, 0.0) + tl.load(bias + columns, inside, 0.0)
    if is_separate:
        tl.store(new_stream + cells, total if pre_norm else result, inside)
    if scales is not None:
        result = _scaled_for_fp8(result, scales + row)
    tl.store(normed + cells, result, inside)


@triton.jit
def _gelu_to_fp8(
    x: tl.tensor,
    narrow: tl.tensor,
    scales: tl.tensor,
    gated: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    cells, inside = row * (2 * width if gated else width) + columns, columns < width
    values = tl.load(x + cells, inside, 0.0).to(tl.float32)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    values *= tl.sigmoid(1.5957691216 * values * (1 + 0.044715 * values * values))
    if gated:
        values *= tl.load(x + cells + width, inside, 0.0).to(tl.float32)
    tl.store(narrow + row * width + columns, _scaled_for_fp8(values, scales + row), inside)


@triton.jit
def _scaled_for_fp8(values: tl.tensor, scale_place: tl.tensor) -> tl.tensor:
    """Stores the row's scale, and gives the row stretched over fp8's range."""
    scale = tl.maximum(tl.max(tl.abs(values), 0), 1e-12) / _FP8_MAX
    tl.store(scale_place, scale)
    return values * (1 / scale)
