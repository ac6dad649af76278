"""The whole path, on a GPU at BERT-base's width. Without one, in small on the fake card."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from batchner import Annotator, UsageError
from batchner.model.batches import Batch
from batchner.model.checkpoint import load_checkpoint
from batchner.model.encoder import Encoder
from batchner.model.forward import packed_forward, stock_forward
from batchner.model.graphs import graph_sizes
from batchner.model.kernels.cuda import FlashKernels
from batchner.model.weights import weights_of
from tests.gpu import fake_card
from tests.parity import mixed_batch, relative_error
from tests.tiny_models import PACKED_FAMILIES, SAMPLE_TEXTS

ON_GPU = torch.cuda.is_available()
BASE_WIDTH = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
FAMILIES = PACKED_FAMILIES if ON_GPU else ["bert", "modernbert"]
TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3, "bf16": 2e-2, "fp8": 0.1}


@pytest.fixture(autouse=True)
def card(monkeypatch, caplog):
    if not ON_GPU:
        fake_card.install(monkeypatch)
    yield
    # A path that gave way to a slower one would pass every comparison.
    warnings = [each for each in caplog.get_records("call") if each.levelname == "WARNING"]
    assert not [each.message for each in warnings if "batchner" in each.name]


@pytest.fixture
def model(tiny_model):
    return lambda family="bert": tiny_model(
        family, **dict(BASE_WIDTH, noise=0.02) if ON_GPU else {}
    )


def on_gpu(folder, precision):
    try:
        return Annotator(folder, device="cuda", precision=precision)
    except UsageError as error:
        if "cannot compute in" in str(error):
            pytest.skip(str(error))
        raise


def network_of(folder, precision):
    return on_gpu(folder, precision).models[0].network


def stock_in_fp32(folder):
    device = torch.device("cuda" if ON_GPU else "cpu")
    return stock_forward(load_checkpoint(folder).stock, device, torch.float32)


def distinct_sequences(tokens, seed=0):
    lengths = np.random.default_rng(seed).choice([3, 9, 17, 25, 33, 64, 70, 128], tokens)
    return mixed_batch(sorted(lengths[lengths.cumsum() <= tokens], reverse=True), seed)


def assert_close(found, expected, precision):
    """In stretches, or one wrong tile would drown in a large batch."""
    count = max(len(found) // 128, 1)
    errors = map(relative_error, np.array_split(found, count), np.array_split(expected, count))
    assert max(errors) < TOLERANCES[precision]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("family", FAMILIES)
def test_equals_the_stock_model_at_every_size(model, family, precision):
    network, stock = network_of(model(family), precision), stock_in_fp32(model(family))
    if precision != "fp32" and network.hardware.has_flash_attention:
        assert "CUDA graphs" in network.engine
    # The last replays a graph over what the others left in memory.
    sizes = graph_sizes(network.runner.budget)
    batches = [distinct_sequences(size, seed) for seed, size in enumerate(sizes)]
    for batch in (mixed_batch(), *batches, mixed_batch(seed=1)):
        assert_close(network.runner.run(batch), stock(batch), precision)


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_flash_attention_equals_the_stock_model(model, family):
    hardware = network_of(model(family), "fp16").hardware
    if not hardware.has_flash_attention:
        pytest.skip("the card has no flash attention")
    weights = weights_of(load_checkpoint(model(family)).stock)
    forward = packed_forward(Encoder(weights, FlashKernels(hardware.device, hardware.dtype)))
    assert_close(forward(mixed_batch()), stock_in_fp32(model(family))(mixed_batch()), "fp16")


@pytest.mark.parametrize("precision", ["fp16", "fp8"])
def test_packed_documents_cannot_see_each_other(model, precision):
    runner = network_of(model(), precision).runner
    random = np.random.default_rng(0)
    middle = random.integers(5, 200, 30)

    def among_strangers():
        batch = Batch.of([random.integers(5, 200, 50), middle, random.integers(5, 200, 20)])
        return runner.run(batch)[50:80]

    assert np.array_equal(among_strangers(), among_strangers())


@pytest.mark.parametrize("family", ["albert", "deberta-v2", "electra", "openai_privacy_filter"])
def test_other_families_run_on_plain_torch(tiny_model, family):
    # Rounding sends some of a random model's tokens to other experts.
    precision = "fp32" if family == "openai_privacy_filter" else "fp16"
    network, batch = network_of(tiny_model(family), precision), mixed_batch()
    assert network.engine in ("packed encoder", "stock model")
    expected = stock_in_fp32(tiny_model(family))(batch)
    assert relative_error(network.runner.run(batch), expected) < 2 * TOLERANCES[precision]


def test_batches_in_flight_keep_their_own_results(model):
    runner = network_of(model(), "fp16").runner
    batches = [distinct_sequences(runner.budget // (1 + seed % 3), seed) for seed in range(18)]
    serial = [runner.run(batch) for batch in batches]
    with ThreadPoolExecutor(8) as pool:
        assert all(map(np.array_equal, pool.map(runner.run, batches), serial))


def test_buffers_in_flight_keep_their_own_results(model):
    words, rng = " ".join(SAMPLE_TEXTS).split(), random.Random(0)
    count = 40_000 if ON_GPU else 40
    texts = [" ".join(rng.choices(words, k=rng.randint(3, 40))) for _ in range(count)]
    annotator = on_gpu(model(), "auto")
    together = annotator.words(texts)
    for index in rng.sample(range(count), 20):
        alone = annotator.words([texts[index]]).flatten().field("score").to_numpy()
        # A close call between two labels changes a word's score, but not most words'.
        assert np.median(abs(together[index].values.field("score").to_numpy() - alone)) < 2e-3


def test_a_model_loads_while_another_runs(model):
    runner, batch = network_of(model(), "fp16").runner, mixed_batch()
    expected, second = runner.run(batch), model("roberta")
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(network_of, second, "fp16")
        while not loading.done():
            assert np.array_equal(runner.run(batch), expected)
    assert_close(loading.result().runner.run(batch), stock_in_fp32(second)(batch), "fp16")
