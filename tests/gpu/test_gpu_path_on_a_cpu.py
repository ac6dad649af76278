"""The GPU path with the card taken out: Triton's interpreter, and attention written longhand."""

import importlib
import itertools
import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from batchner import BatchnerError
from batchner.model.batches import Batch
from batchner.model.checkpoint import load_checkpoint
from batchner.model.encoder import Encoder
from batchner.model.graphs import Shape
from batchner.model.hardware import choose_hardware
from batchner.model.kernels import cuda
from batchner.model.runner import Runner
from batchner.model.weights import weights_of
from tests.parity import mixed_batch, one_by_one, relative_error
from tests.tiny_models import PACKED_FAMILIES

CPU = torch.device("cpu")


@pytest.fixture
def triton_rows():
    pytest.importorskip("triton")
    if "TRITON_INTERPRET" not in os.environ:
        pytest.skip("with a GPU, the kernels are tested on it")
    return importlib.import_module("batchner.model.kernels.triton_rows")


def longhand_varlen(q, k, v, offsets, key_offsets, longest, longest_key, *, window_size):
    """Like flash attention, this leaves rubbish in rows that belong to no sequence."""
    assert offsets.dtype == torch.int32
    output = torch.full(q.shape, torch.nan, dtype=q.dtype)
    for start, end in itertools.pairwise(offsets.tolist()):
        assert 0 <= end - start <= longest
        scores = torch.einsum("qhd,khd->hqk", q[start:end], k[start:end]) * q.shape[-1] ** -0.5
        if window_size[0] >= 0:
            distance = torch.arange(end - start)[:, None] - torch.arange(end - start)
            scores.masked_fill_(distance.abs() > window_size[0], -torch.inf)
        output[start:end] = torch.einsum("hqk,khd->qhd", scores.softmax(-1), v[start:end])
    return output


def longhand_scaled_mm(x, weight, x_scales, weight_scales, bias, *, out_dtype, use_fast_accum):
    """With the layouts that the card demands. Older CPU builds have no scales by row."""
    assert (x_scales.shape, weight_scales.shape) == ((len(x), 1), (1, weight.shape[1]))
    assert all(each.is_contiguous() for each in (x, weight.t(), x_scales, weight_scales))
    return (x.float() @ weight.float() * x_scales * weight_scales + bias).to(out_dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the rubbish in the spare rows
@pytest.mark.parametrize(
    ("family", "kernels", "tolerance"),
    [*((f, cuda.FusedKernels, 5e-3) for f in PACKED_FAMILIES), ("bert", cuda.Fp8Kernels, 0.3)],
)
def test_kernels_at_a_fixed_shape_equal_transformers(
    tiny_model, triton_rows, monkeypatch, family, kernels, tolerance
):
    monkeypatch.setattr(cuda, "varlen_attn", longhand_varlen)
    monkeypatch.setattr(torch, "_scaled_mm", longhand_scaled_mm)
    stock = load_checkpoint(tiny_model(family)).stock
    encoder = Encoder(weights_of(stock), kernels(CPU, torch.float16))
    batch = mixed_batch((30, 9, 3))
    shape = Shape(tokens=48, sequences=8, longest=128)
    vector = torch.full((shape.vector_size,), -1, dtype=torch.int32)
    shape.fill(vector, batch)
    with torch.inference_mode():
        logits = shape.logits(encoder, vector)[: len(batch.wanted)].numpy()
    assert relative_error(logits, one_by_one(stock, batch)) < tolerance


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("stream_dtype", [torch.float16, torch.float32])
def test_add_norm(triton_rows, pre_norm, stream_dtype):
    torch.manual_seed(0)
    x, stream = torch.randn(5, 48).half(), (3 + torch.randn(5, 48)).to(stream_dtype)
    weight, bias = torch.randn(2, 48)
    new_stream, normed = triton_rows.add_norm(x, stream, weight, bias, 1e-5, pre_norm)
    total = x.float() + stream.float()
    expected = torch.layer_norm(total, (48,), weight, bias, 1e-5)
    torch.testing.assert_close(normed, expected.half())
    torch.testing.assert_close(new_stream, (total if pre_norm else expected).to(stream_dtype))


def test_fp8_scales_each_row_alone(triton_rows):
    torch.manual_seed(0)
    x = torch.randn(4, 48) * torch.tensor([[1e-3], [1], [1e4], [0]])
    narrow, scales = triton_rows.to_fp8(x)
    torch.testing.assert_close(scales[:3, 0] * 448, x[:3].abs().amax(1))
    assert ((narrow.float() * scales - x).norm(dim=1) <= 0.15 * x.norm(dim=1)).all()


def test_a_few_shapes_hold_every_batch():
    random, shapes = np.random.default_rng(0), set()
    for _ in range(30):
        lengths = -np.sort(-random.integers(3, 129, random.integers(1, 4000)))
        for batch in Batch.of([np.zeros(length) for length in lengths]).split(33_792):
            shape = Shape.holding(batch, 33_792)
            assert 0 <= shape.tokens - len(batch.ids) < 33_792 // 8
            assert shape.sequences >= len(batch.lengths)
            assert shape.longest >= batch.lengths.max()
            shapes.add(shape)
    assert len(shapes) < 40


def runner_with_room_for(tokens):
    def forward(batch):
        if len(batch.ids) > tokens:
            raise torch.OutOfMemoryError
        return batch.ids[batch.wanted, None]

    return Runner(forward, replace(choose_hardware("cpu", "fp32"), budget=4096))


def test_running_out_of_memory_halves_the_batch(caplog):
    batch = mixed_batch([50] * 200)
    assert (runner_with_room_for(300).run(batch)[:, 0] == batch.ids[batch.wanted]).all()
    assert "Out of memory" in caplog.text


def test_no_memory_for_one_window_is_an_error():
    with pytest.raises(BatchnerError, match="even one window"):
        runner_with_room_for(10).run(mixed_batch([50] * 4))
