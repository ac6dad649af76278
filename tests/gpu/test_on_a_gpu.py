"""Skipped without a GPU. The tests beside this file check what they can on a CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from batchner import Annotator, UsageError
from batchner.model.batches import Batch
from batchner.model.checkpoint import load_checkpoint
from tests.parity import mixed_batch, one_by_one, relative_error
from tests.tiny_models import PACKED_FAMILIES, SAMPLE_TEXTS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 4e-2, "fp8": 0.2}


def on_gpu(model, precision):
    try:
        return Annotator(model, device="cuda", precision=precision)
    except UsageError as error:
        if "cannot compute in" in str(error):
            pytest.skip(str(error))
        raise


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("family", PACKED_FAMILIES)
def test_equals_the_stock_model(tiny_model, caplog, family, precision):
    tagger = on_gpu(tiny_model(family), precision).models[0].tagger
    stock = load_checkpoint(tiny_model(family)).stock
    # The third batch replays the graph of the first, over what the second left in memory.
    for batch in (mixed_batch(), mixed_batch([40] * 90, seed=1), mixed_batch(seed=2)):
        error = relative_error(tagger.runner.run(batch), one_by_one(stock, batch))
        assert error < TOLERANCES[precision]
    assert "Not using" not in caplog.text
    assert "overflow" not in caplog.text


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("family", PACKED_FAMILIES)
def test_packed_documents_cannot_see_each_other(tiny_model, family, precision):
    runner = on_gpu(tiny_model(family), precision).models[0].tagger.runner
    random = np.random.default_rng(0)
    middle = random.integers(5, 200, 30)

    def among_strangers():
        batch = Batch.of([random.integers(5, 200, 50), middle, random.integers(5, 200, 20)])
        return runner.run(batch)[50:80]

    assert np.array_equal(among_strangers(), among_strangers())


@pytest.mark.parametrize("family", ["albert", "deberta-v2", "electra"])
def test_other_families_run_on_plain_torch(tiny_model, family):
    stock, batch = load_checkpoint(tiny_model(family)).stock, mixed_batch()
    logits = on_gpu(tiny_model(family), "auto").models[0].tagger.runner.run(batch)
    assert relative_error(logits, one_by_one(stock, batch)) < TOLERANCES["fp16"]


def test_many_buffers_at_once_keep_their_own_results(tiny_model):
    annotator = on_gpu(tiny_model(), "auto")
    texts = [f"{number} {SAMPLE_TEXTS[-1]}" for number in range(6000)]
    together = annotator.words(texts)
    for index in (0, 2999, 5999):
        alone = annotator.words([texts[index]]).flatten().field("score").to_numpy()
        assert together[index].values.field("score").to_numpy() == pytest.approx(alone, abs=0.1)


def test_two_models_capture_their_graphs_side_by_side(tiny_model):
    models = [tiny_model(), tiny_model("roberta")]
    runners = [on_gpu(model, "fp16").models[0].tagger.runner for model in models]
    batches = [mixed_batch([40] * count) for count in (30, 100, 300, 600)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda runner: [runner.run(each) for each in batches], runners))
    for model, logits in zip(models, results, strict=True):
        expected = one_by_one(load_checkpoint(model).stock, batches[-1])
        assert relative_error(logits[-1], expected) < TOLERANCES["fp16"]
