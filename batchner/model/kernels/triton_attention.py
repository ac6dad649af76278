"""Attention in Triton, with as many sequences in a tile as fit there."""

import math

import triton
import triton.language as tl
from torch import Tensor

# The least that Hopper's matrix instructions take.
_TILE = 64
_SMALLEST_PRODUCT = 16


def attend(
    q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, scale: float, tile: int = _TILE
) -> Tensor:
    """From (tokens, heads, head size) to (tokens, width). `bounds` is from `Layout.bounds`.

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
