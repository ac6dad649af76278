"""Checkpoints that are odd or damaged, and architectures that need care."""

import gc
import json
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file

from batchner import Annotator, BatchnerError, UsageError
from batchner.model import engine
from batchner.model.checkpoint import load_checkpoint, load_stock_tokenizer
from batchner.model.hardware import choose_hardware
from tests.parity import mixed_batch, one_by_one, relative_error
from tests.tiny_models import BIO, SAMPLE_TEXTS


@pytest.fixture
def folder(tiny_model, tmp_path):
    return Path(shutil.copytree(tiny_model(), tmp_path / "model"))


def configured(folder, **changes):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return folder


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id2label": dict(enumerate(BIO, 1))}, "from 0 to 6"),
        ({"id2label": {0: "O", 1: "B-PER"}}, r"classifier.bias has shape \[7\]"),
        ({"batchner": {"window": "wide"}}, "whole number"),
        ({"batchner": {"word_rule": "spaces"}}, "compound, unhyphenated, plain"),
    ],
)
def test_a_wrong_config_is_explained(folder, changes, message):
    with pytest.raises(UsageError, match=message):
        Annotator(configured(folder, **changes))


def test_a_config_may_ask_for_tuples(tiny_model, folder):
    expected = Annotator(tiny_model()).annotate(SAMPLE_TEXTS)
    assert Annotator(configured(folder, return_dict=False)).annotate(SAMPLE_TEXTS) == expected


def with_weights(folder, *names):
    weights = load_file(folder / "model.safetensors") | {name: torch.ones(3) for name in names}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "crf.transitions",
        "bilstm.weight_ih_l0",
        "bert.encoder.layer.0.attention.self.distance_embedding.weight",
        "bert.encoder.layer.2.output.dense.weight",
    ],
)
def test_trained_weights_that_would_go_unused_are_refused_by_name(folder, name):
    with pytest.raises(UsageError, match=f"would not use: {name}"):
        load_checkpoint(str(with_weights(folder, name)))


def test_a_pooler_or_a_language_models_head_is_no_reason_to_refuse(folder):
    spare = ["bert.pooler.dense.weight", "cls.predictions.bias", "cls.seq_relationship.weight"]
    spare += ["lm_head.dense.bias", "vocab_projector.weight", "bert.embeddings.position_ids"]
    assert load_checkpoint(str(with_weights(folder, *spare))).labels == tuple(BIO)


@pytest.mark.parametrize(
    ("family", "name", "special_ids"),
    [
        ("xlm-roberta", "sentencepiece.bpe.model", {}),
        ("deberta-v2", "spm.model", {"control_symbols": ["[PAD]", "[CLS]", "[SEP]", "[MASK]"]}),
        ("albert", "spiece.model", {"control_symbols": ["<pad>", "[CLS]", "[SEP]", "[MASK]"]}),
    ],
)
def test_a_sentencepiece_file_is_tokenizer_enough(tiny_model, tmp_path, family, name, special_ids):
    shutil.copytree(tiny_model(family), tmp_path / "model", ignore=shutil.ignore_patterns("tok*"))
    with (tmp_path / "model" / name).open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SAMPLE_TEXTS),
            model_writer=file,
            vocab_size=200,
            minloglevel=2,
            **special_ids,
        )
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "model" / name))
    text = "the rail in the city"
    assert load_stock_tokenizer(tmp_path / "model").tokenize(text) == pieces.encode_as_pieces(text)
    words = Annotator(tmp_path / "model").words([text]).flatten()
    assert words.field("text").to_pylist() == text.split()


def test_no_kernel_comes_from_the_hub(tiny_model, tmp_path):
    folder = Path(shutil.copytree(tiny_model("openai_privacy_filter"), tmp_path / "model"))
    configured(folder, attn_implementation="some/kernel", experts_implementation="sonicmoe")
    stock = load_checkpoint(str(folder)).stock
    assert not stock.use_kernels
    assert stock.config._attn_implementation == stock.config._experts_implementation == "eager"


def test_a_list_of_shards_that_was_left_behind_does_no_harm(folder):
    index = {"weight_map": {"a": "model-00001-of-00002.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert load_checkpoint(str(folder)).labels


def test_a_damaged_list_of_shards_is_named(folder):
    (folder / "model.safetensors.index.json").write_text("{")
    with pytest.raises(UsageError, match=r"index\.json does not list"):
        Annotator(folder)


def test_every_token_that_text_can_give_needs_an_embedding(folder):
    tokenizer = load_stock_tokenizer(folder)
    tokenizer.add_tokens(["[NOTE]"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    assert len(Annotator(folder).words(["[NOTE]"]).flatten()) == 3
    tokenizer.add_tokens(["Zzyzx"])
    tokenizer.save_pretrained(folder)
    with pytest.raises(UsageError, match="no embedding for, such as 'Zzyzx'"):
        Annotator(folder)


@pytest.mark.parametrize(("family", "positions"), [("roberta", 32), ("bert", 34)])
def test_a_window_fills_the_positions_and_no_more(tiny_model, family, positions):
    model = tiny_model(family, max_position_embeddings=positions)
    annotator = Annotator(model)
    assert annotator.options.window == {"roberta": 30, "bert": 34}[family]
    assert len(annotator.words(["a " * 500]).flatten()) == 500


def test_a_model_that_reads_padding_gets_none(tiny_model):
    model = tiny_model("convbert", num_attention_heads=2, embedding_size=48)
    batch = mixed_batch((40, 36, 36, 31))
    logits = Annotator(model, device="cpu", precision="fp32").models[0].network.runner.run(batch)
    assert relative_error(logits, one_by_one(load_checkpoint(model).stock, batch)) < 1e-5


def test_a_model_that_fails_in_16_bits_still_runs(tiny_model):
    model, batch = tiny_model("deberta"), mixed_batch()
    logits = Annotator(model, device="cpu", precision="bf16").models[0].network.runner.run(batch)
    assert relative_error(logits, one_by_one(load_checkpoint(model).stock, batch)) < 3e-2


def test_a_model_that_needs_more_than_text_is_refused(tiny_model):
    with pytest.raises(UsageError, match="language"):
        Annotator(tiny_model("xmod"))


@pytest.fixture
def first_use(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.usefixtures("first_use")
def test_an_encoder_that_gives_nan_fails_the_check(tiny_model, monkeypatch):
    def broken(encoder):
        return lambda batch: np.full((len(batch.wanted), len(BIO)), np.nan, np.float32)

    monkeypatch.setattr(engine, "packed_forward", broken)
    assert Annotator(tiny_model(), device="cpu", precision="bf16").models[0].engine == "stock model"


@pytest.mark.usefixtures("first_use")
def test_a_device_that_runs_nothing_is_an_error(tiny_model, monkeypatch):
    def unsupported(*_):
        raise RuntimeError("no kernel image")

    monkeypatch.setattr(engine, "packed_forward", unsupported)
    monkeypatch.setattr(engine, "_stock", unsupported)
    with pytest.raises(BatchnerError, match=r"cannot run on cpu.*no kernel image"):
        Annotator(tiny_model(), device="cpu")


def test_loading_from_several_threads_leaves_transformers_as_it_was(tiny_model):
    model, tie_weights = tiny_model(), transformers.PreTrainedModel.tie_weights
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(load_checkpoint, [model] * 24))
    assert transformers.PreTrainedModel.tie_weights is tie_weights


def test_the_packed_encoder_does_not_keep_the_stock_model_alive(tiny_model):
    checkpoint = load_checkpoint(tiny_model())
    stock, batch = weakref.ref(checkpoint.stock), mixed_batch()
    forward, _ = engine.build_forward(checkpoint, choose_hardware("cpu", "fp32"), batch)
    del checkpoint
    gc.collect()
    assert stock() is None
    assert len(forward(batch)) == len(batch.wanted)
