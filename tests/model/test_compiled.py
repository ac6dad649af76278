from dataclasses import replace

import numpy as np
import pytest
import torch

from batchner.model.checkpoint import load_checkpoint
from batchner.model.engine import build_forward
from batchner.model.hardware import choose_hardware
from batchner.model.weights import weights_of
from tests.parity import mixed_batch, one_by_one, relative_error

pytestmark = pytest.mark.skipif(
    not choose_hardware("cpu", "auto").has_openvino, reason="needs OpenVINO and an x86 CPU"
)

WIDE = {"hidden_size": 256, "num_attention_heads": 4, "noise": 0.02}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("auto", 3e-2)])
@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("bert", {}),
        ("electra", {}),
        ("deberta-v2", {}),
        ("deberta-v2", {"conv_kernel_size": 3, "conv_groups": 2, "max_relative_positions": 40}),
    ],
)
def test_the_compiled_encoder_equals_transformers(tiny_model, family, config, precision, tolerance):
    checkpoint, batch = load_checkpoint(tiny_model(family, **WIDE, **config)), mixed_batch()
    forward, name = build_forward(checkpoint, choose_hardware("cpu", precision), batch)
    assert name == "packed encoder on OpenVINO"
    assert relative_error(forward(batch), one_by_one(checkpoint.stock, batch)) < tolerance


def test_in_bf16_the_logits_keep_all_their_digits(tiny_model):
    from batchner.model.compiled import CompiledForward
    from batchner.model.kernels.openvino_graph import graph_of

    checkpoint, batch = load_checkpoint(tiny_model(**WIDE)), mixed_batch()
    # Without instructions for bf16, OpenVINO runs the same graph in fp32.
    hardware = choose_hardware("cpu", "bf16")
    graph = graph_of(weights_of(checkpoint.stock), hardware, batch)
    logits = CompiledForward(lambda: graph, hardware, lambda: None)(batch)
    assert relative_error(logits, one_by_one(checkpoint.stock, batch)) < 3e-2
    assert (torch.from_numpy(logits).bfloat16().float().numpy() != logits).mean() > 0.9


def test_int8_covers_electras_projection(tiny_model):
    checkpoint, batch = load_checkpoint(tiny_model("electra")), mixed_batch()
    forward, _ = build_forward(checkpoint, choose_hardware("cpu", "int8"), batch)
    assert 1e-3 < relative_error(forward(batch), one_by_one(checkpoint.stock, batch)) < 0.1


@pytest.mark.parametrize(
    ("family", "config"), [("bert", {}), ("deberta-v2", {"conv_kernel_size": 3})]
)
def test_a_sequence_does_not_depend_on_those_packed_with_it(tiny_model, family, config):
    checkpoint = load_checkpoint(tiny_model(family, **WIDE, **config))
    forward, _ = build_forward(checkpoint, choose_hardware("cpu", "fp32"), mixed_batch())
    random = np.random.default_rng(0)
    for share in (0, 0.1, 0.5, 1, 1):
        lengths = random.choice([1, 2, 7, 15, 16, 17, 33, 64, 90], random.integers(1, 9))
        batch = mixed_batch(sorted(lengths, reverse=True))
        batch = replace(batch, wanted=np.flatnonzero(random.random(len(batch.ids)) < share))
        found, expected = forward(batch), one_by_one(checkpoint.stock, batch)
        assert found.shape == expected.shape
        assert np.allclose(found, expected, atol=1e-4)
