"""The Triton kernels against plain torch: on a GPU, or else under Triton's interpreter."""

import numpy as np
import pytest
import torch

from batchner.model.kernels import Packing
from tests.gpu import longhand
from tests.parity import mixed_batch

pytest.importorskip("triton")

from triton.runtime import interpreter

from batchner.model.kernels import triton_kernels

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
# The interpreter has no products in bf16.
TYPES = [torch.float16, torch.bfloat16] if ON_GPU else [torch.float16]
needs_fp8 = pytest.mark.skipif(
    ON_GPU and torch.cuda.get_device_capability() < (8, 9), reason="the card has no fp8"
)


@pytest.fixture(autouse=True)
def seeded_and_with_the_interpreter_mended(monkeypatch):
    """It loses the carry when it rounds to fp8, so that 1.99 becomes 1. And in Triton 3.6 it
    cannot take a loop's bounds from a tensor with NumPy 2.5."""
    torch.manual_seed(0)
    if ON_GPU:
        return
    convert = interpreter._convert_float

    def rounded(values, old_type, new_type, mode):
        if not new_type.is_fp8():
            return convert(values, old_type, new_type, mode)
        return torch.from_numpy(values).to(longhand.FP8).view(torch.uint8).numpy()

    def loop(start, end, step):
        return range(start.handle.data.item(), end.handle.data.item(), step)

    monkeypatch.setattr(interpreter, "_convert_float", rounded)
    monkeypatch.setattr(triton_kernels, "range", loop, raising=False)


def random(*shape, dtype=torch.float16):
    return torch.randn(shape).to(DEVICE, dtype)


def assert_same_in_fp8(found, expected):
    torch.testing.assert_close(found.scales, expected.scales, rtol=1e-4, atol=0)
    found, expected = found.values.float(), expected.values.float()
    # A value on the border between two steps may go either way.
    assert ((found - expected).abs() > 0.01).float().mean() < 0.005
    torch.testing.assert_close(found, expected, rtol=0.13, atol=0.01)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("head_size", "reach"), [(64, None), (64, 8), (26, None), (8, 70)])
def test_attention(dtype, head_size, reach):
    lengths = np.random.default_rng(head_size).integers(1, 40, 12)
    batch = mixed_batch([150, 64, *sorted(lengths, reverse=True)])
    rows = len(batch.ids) + 5
    q, k, v = (2 * random(rows, 6, head_size, dtype=dtype)).split(2, 1)
    bounds = Packing.of(batch, DEVICE).bounds(reach, rows)
    arguments = q.contiguous(), k, v, bounds, head_size**-0.5
    found, expected = triton_kernels.attend(*arguments), longhand.attend(*arguments)
    torch.testing.assert_close(found, expected, rtol=0, atol=8 * torch.finfo(dtype).eps)


def test_a_row_sees_its_own_sequence_within_reach_and_a_spare_row_itself():
    packing = Packing(torch.tensor([0, 4, 6, 6, 6]), 4)
    assert packing.bounds(None, 8).tolist() == [[0, 0, 0, 0, 4, 4, 6, 7], [4, 4, 4, 4, 6, 6, 7, 8]]
    assert packing.bounds(1, 8).tolist() == [[0, 0, 1, 2, 4, 4, 6, 7], [2, 3, 4, 4, 6, 6, 7, 8]]


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("stream_dtype", [torch.float16, torch.float32])
def test_add_norm(pre_norm, stream_dtype):
    x, stream = random(5, 768), 3 + random(5, 768, dtype=stream_dtype)
    arguments = x, stream, *random(2, 768, dtype=stream_dtype), 1e-5, pre_norm, torch.float16
    torch.testing.assert_close(triton_kernels.add_norm(*arguments), longhand.add_norm(*arguments))


@needs_fp8
@pytest.mark.parametrize("pre_norm", [False, True])
def test_add_norm_to_fp8_keeps_a_16_bit_stream(pre_norm):
    x, stream = random(5, 768, dtype=torch.bfloat16), random(5, 768)
    arguments = x, stream, *random(2, 768), 1e-5, pre_norm, longhand.FP8
    found, expected = triton_kernels.add_norm(*arguments), longhand.add_norm(*arguments)
    torch.testing.assert_close(found[0], expected[0])
    assert_same_in_fp8(found[1], expected[1])


@needs_fp8
@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
@pytest.mark.parametrize("gated", [False, True])
def test_gelu_to_fp8_scales_each_row_alone(gated):
    sizes = torch.tensor([[1e-3], [1], [1e3], [0]], device=DEVICE)
    x = (random(4, 3072) * sizes).bfloat16()
    assert_same_in_fp8(triton_kernels.gelu_to_fp8(x, gated), longhand.gelu_to_fp8(x, gated))
