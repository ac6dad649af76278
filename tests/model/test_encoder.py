import logging
from pathlib import Path

import numpy as np
import pytest
import torch

from batchner import Annotator, UsageError
from batchner.model.batches import Batch
from batchner.model.checkpoint import has_experts, load_checkpoint, load_stock_model
from batchner.model.encoder import Encoder
from batchner.model.engine import build_forward
from batchner.model.forward import packed_forward, stock_forward
from batchner.model.hardware import choose_hardware, has_onednn
from batchner.model.kernels import Kernels, Packing
from batchner.model.kernels.plain import OneDnnKernels
from batchner.model.parity import ParityCheck
from batchner.model.weights import weights_of
from tests.parity import mixed_batch, one_by_one, relative_error
from tests.tiny_models import PACKED_FAMILIES, SAMPLE_TEXTS, build_model

CPU = torch.device("cpu")


FAMILIES = [*PACKED_FAMILIES, "electra", "deberta-v2", "openai_privacy_filter"]
DEBERTA_V2 = {"conv_kernel_size": 3, "conv_act": "gelu"}
DEBERTA_UNSHARED = {
    "share_att_key": False,
    "position_buckets": -1,
    "max_relative_positions": 20,
    "norm_rel_ebd": "none",
    "position_biased_input": True,
}


@pytest.mark.parametrize(
    ("family", "config"),
    [
        *((family, {}) for family in FAMILIES),
        ("electra", {"embedding_size": 48}),
        ("deberta-v2", DEBERTA_V2),
        ("deberta-v2", DEBERTA_UNSHARED),
        ("openai_privacy_filter", {"dtype": "float32", "swiglu_limit": 0.5}),
    ],
)
@pytest.mark.parametrize(
    ("kernels", "dtype", "tolerance"),
    [
        (Kernels, torch.float32, 1e-5),
        (Kernels, torch.float16, 5e-3),
        (Kernels, torch.bfloat16, 3e-2),
        (OneDnnKernels, torch.float32, 1e-5),
        (OneDnnKernels, torch.bfloat16, 3e-2),
    ],
)
def test_packed_encoder_equals_transformers(tiny_model, family, config, kernels, dtype, tolerance):
    if kernels is OneDnnKernels and not has_onednn(dtype):
        pytest.skip("this processor lacks the instructions")
    stock = load_checkpoint(tiny_model(family, **config)).stock
    batch = mixed_batch()
    logits = packed_forward(Encoder(weights_of(stock), kernels(CPU, dtype)))(batch)
    expected = one_by_one(stock, batch)
    if has_experts(stock.config) and dtype != torch.float32:
        # Rounding sends a few tokens to another expert.
        closest = np.linalg.norm(logits - expected, axis=1).argsort()[: len(logits) * 9 // 10]
        logits, expected = logits[closest], expected[closest]
    assert relative_error(logits, expected) < tolerance


def test_experts_stay_in_16_bits_and_compute_as_in_32(tiny_model):
    folder, batch = tiny_model("openai_privacy_filter"), mixed_batch()
    lean, (wide, _) = load_checkpoint(folder).stock, load_stock_model(Path(folder))
    assert lean.model.layers[0].mlp.experts.down_proj.dtype == torch.bfloat16
    assert relative_error(one_by_one(lean, batch), one_by_one(wide, batch)) < 1e-6


def test_attention_with_a_reach_is_linear_in_a_windows_length():
    def pairs(length):
        tiling = Packing.of(mixed_batch([length]), CPU).tiling(128, length)
        return sum(tiles.queries.numel() * tiles.keys.shape[1] for tiles in tiling.groups)

    assert pairs(8192) == 8 * pairs(1024) < 8192 * 400


def test_padded_stock_model_equals_one_sequence_at_a_time(tiny_model):
    stock = load_checkpoint(tiny_model("deberta-v2")).stock
    batch = mixed_batch()
    expected = one_by_one(stock, batch)
    assert relative_error(stock_forward(stock, CPU, torch.float32)(batch), expected) < 1e-5
    assert relative_error(stock_forward(stock, CPU, torch.bfloat16)(batch), expected) < 3e-2


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_passes_the_check(tiny_model, family, precision):
    checkpoint, hardware = load_checkpoint(tiny_model(family)), choose_hardware("cpu", precision)
    assert build_forward(checkpoint, hardware, mixed_batch())[1].startswith("packed encoder")


@pytest.mark.parametrize(
    ("family", "config", "reason"),
    [("albert", {}, "albert"), ("bert", {"hidden_act": "relu"}, "relu")],
)
def test_other_models_run_as_they_are(tiny_model, caplog, family, config, reason):
    with caplog.at_level(logging.INFO, "batchner"):
        annotator = Annotator(tiny_model(family, **config))
    assert annotator.models[0].engine == "stock model"
    assert reason in caplog.text
    assert any(annotator.annotate(SAMPLE_TEXTS).to_pylist())


def test_the_stock_model_takes_over_when_the_encoder_disagrees(
    tiny_model, caplog, monkeypatch, tmp_path
):
    options = {"device": "cpu", "precision": "fp32"}
    expected = Annotator(tiny_model("roberta"), **options).words(SAMPLE_TEXTS).flatten()
    # The cache remembers that the unbroken encoder passed.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Batch, "positions", property(lambda batch: np.zeros(len(batch.ids), int)))
    annotator = Annotator(tiny_model("roberta"), **options)
    assert annotator.models[0].engine == "stock model"
    assert "differ from the stock model's" in caplog.text
    assert annotator.words(SAMPLE_TEXTS).flatten().field("label") == expected.field("label")


@pytest.mark.parametrize(("share", "passes"), [(0.2, True), (0.9, False)])
def test_the_check_lets_a_few_tokens_go_to_other_experts(tiny_model, share, passes):
    check = ParityCheck(load_checkpoint(tiny_model("openai_privacy_filter")), mixed_batch())
    logits = check.expected.copy()
    logits[: int(share * len(logits))] *= 2
    assert (check.fault_of(lambda _: logits, "bf16") is None) == passes
    logits[0] = np.nan
    assert "not finite" in check.fault_of(lambda _: logits, "bf16")


def edited(folder, change):
    checkpoint = load_checkpoint(build_model(folder))
    with torch.no_grad():
        change(checkpoint.stock.bert, checkpoint.tokenizer)
    checkpoint.stock.save_pretrained(folder / "edited")
    for file in (folder / "edited").iterdir():
        file.replace(folder / file.name)
    return str(folder)


def test_fp16_overflow_is_computed_again(tmp_path, caplog):
    def inflate(bert, tokenizer):
        # Beyond the check's reach.
        bert.embeddings.position_embeddings.weight[80:] *= 1e6

    model, texts = edited(tmp_path, inflate), ["Scott met " + "a " * 100]
    narrow, wide = (Annotator(model, precision=p).annotate(texts) for p in ("fp16", "fp32"))
    assert narrow.flatten().field("text") == wide.flatten().field("text")
    assert "overflow fp16" in caplog.text


def test_non_finite_logits_are_an_error_even_when_the_check_misses_them(tmp_path):
    def poison(bert, tokenizer):
        bert.embeddings.position_embeddings.weight[200] = torch.nan

    annotator = Annotator(edited(tmp_path, poison), window=256)
    assert annotator.annotate(["Oslo"]).null_count == 0
    with pytest.raises(UsageError, match="non-finite"):
        annotator.annotate(["a " * 250])
