"""What each of the GPU's kernels should compute, in plain torch and with the same arguments."""

import itertools
from types import SimpleNamespace

import torch
from torch.nn import functional

FP8 = torch.float8_e4m3fn


def attend(q, k, v, bounds, scale, tile=None):
    keys = torch.arange(len(k), device=k.device)
    sees = (bounds[0, :, None] <= keys) & (keys < bounds[1, :, None])
    by_head = (each.float().transpose(0, 1)[None] for each in (q, k, v))
    output = functional.scaled_dot_product_attention(*by_head, sees, scale=scale)
    return output[0].transpose(0, 1).flatten(1).to(q.dtype)


def add_norm(x, stream, weight, bias, eps, pre_norm, dtype):
    total = x.float() + stream.float()
    normed = functional.layer_norm(total, weight.shape, weight.float(), bias.float(), eps)
    new_stream = (total if pre_norm else normed).to(stream.dtype)
    return new_stream, _in_fp8(normed) if dtype == FP8 else normed.to(dtype)


def gelu_to_fp8(x, gated):
    values, gates = x.float().chunk(2, 1) if gated else (x.float(), 1)
    return _in_fp8(functional.gelu(values, approximate="tanh") * gates)


def _in_fp8(x):
    scales = x.abs().amax(1, keepdim=True).clamp(min=1e-12) / torch.finfo(FP8).max
    return SimpleNamespace(values=(x / scales).to(FP8), scales=scales)


def linear(x, weight, bias=None):
    """Sums in fp32 like a card, which on most CPUs is far quicker than 16 bits too."""
    assert x.dtype == weight.dtype or torch.is_autocast_enabled("cpu")
    product = x.float() @ weight.float().T
    return (product if bias is None else product + bias).to(weight.dtype)


def addmm_activation(bias, x, weight, *, use_gelu):
    return functional.gelu(linear(x, weight.T, bias), approximate="tanh")


def scaled_mm(x, weight, x_scales, weight_scales, bias, *, out_dtype, use_fast_accum):
    """With the layouts that the card demands."""
    assert x.dtype == weight.dtype == FP8
    assert (x_scales.shape, weight_scales.shape) == ((len(x), 1), (1, weight.shape[1]))
    assert x_scales.dtype == weight_scales.dtype == torch.float32
    assert all(each.is_contiguous() for each in (x, weight.t(), x_scales, weight_scales))
    assert weight.shape[0] % 16 == weight.shape[1] % 16 == 0
    product = x.float() @ weight.float() * x_scales * weight_scales
    return (product if bias is None else product + bias).to(out_dtype)


def flash_attention(q, k, v, offsets, _, longest, *unused, scale, window_size_left, **others):
    """Like the real one, this leaves rubbish in rows that belong to no sequence."""
    assert offsets.dtype == torch.int32
    output = torch.full(q.shape, torch.nan, dtype=q.dtype)
    reach = longest if window_size_left < 0 else window_size_left
    for start, end in itertools.pairwise(offsets.tolist()):
        assert 0 < end - start <= longest
        rows = torch.arange(end - start)
        bounds = torch.stack([rows - reach, rows + reach + 1])
        attended = attend(q[start:end], k[start:end], v[start:end], bounds, scale)
        output[start:end] = attended.view(end - start, *q.shape[1:])
    return output, None, None, None, None
