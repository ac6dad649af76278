"""Triton's kernels: attention over packed rows, and those that make one pass over each row."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

# The least that Hopper's matrix instructions take.
_TILE = 64
_SMALLEST_PRODUCT = 16
FP8 = torch.float8_e4m3fn
_FP8_MAX = tl.constexpr(448.0)


def attend(
    q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, scale: float, tile: int = _TILE
) -> Tensor:
    """From (tokens, heads, head size) to (tokens, width). `bounds` is from `Packing.bounds`.

    Tiles follow the packed rows and not the sequences, so the launch depends on the number of
    rows alone, and a short sentence does not pay for a tile of its own.
    """
    rows, heads, head_size = q.shape
    assert all(each.stride()[1:] == (head_size, 1) for each in (q, k, v))
    output = q.new_empty(rows, heads * head_size)
    block = max(triton.next_power_of_2(head_size), _SMALLEST_PRODUCT)
    strides = [each.stride(0) for each in (q, k, v, output)]
    _attend[(heads, triton.cdiv(rows, tile))](
        *(q, k, v, output, bounds, rows, scale * math.log2(math.e)),
        *(*strides, head_size, block, tile),
        num_warps=4 if tile >= _TILE else 2,
        num_stages=2,
    )
    return output


@triton.jit
def _attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    output: tl.tensor,
    bounds: tl.tensor,
    total_rows: tl.tensor,
    scale: tl.tensor,
    q_stride: tl.constexpr,
    k_stride: tl.constexpr,
    v_stride: tl.constexpr,
    output_stride: tl.constexpr,
    head_size: tl.constexpr,
    block: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    channels = tl.arange(0, block)[None, :]
    columns = tl.program_id(0) * head_size + channels
    rows = tl.program_id(1) * tile + tl.arange(0, tile)
    is_row = rows < total_rows
    starts = tl.load(bounds + rows, is_row, total_rows)
    ends = tl.load(bounds + total_rows + rows, is_row, 0)
    inside = is_row[:, None] & (channels < head_size)
    queries = tl.load(q + rows[:, None] * q_stride + columns, inside, 0.0)

    # Softmax is taken as the keys go by. The peak starts finite, since a row may see none of
    # the first keys, and the difference of two infinities is NaN.
    peak = tl.full([tile], -1e30, tl.float32)
    total = tl.zeros([tile], tl.float32)
    result = tl.zeros([tile, block], tl.float32)
    end = tl.max(ends, 0)
    for first in range(tl.min(starts, 0), end, tile):
        places = first + tl.arange(0, tile)
        is_key = (places[:, None] < end) & (channels < head_size)
        keys = tl.load(k + places[:, None] * k_stride + columns, is_key, 0.0)
        values = tl.load(v + places[:, None] * v_stride + columns, is_key, 0.0)
        sees = (starts[:, None] <= places[None, :]) & (places[None, :] < ends[:, None])
        scores = tl.where(sees, tl.dot(queries, tl.trans(keys)) * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        fading = tl.exp2(peak - new_peak)
        total = total * fading + tl.sum(weights, 1)
        result = tl.dot(weights.to(values.dtype), values, result * fading[:, None])
        peak = new_peak
    result *= (1 / tl.where(is_row, total, 1.0))[:, None]
    tl.store(output + rows[:, None] * output_stride + columns, result, inside)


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
