"""Several streams on a CPU. The other tests run on one."""

from dataclasses import replace

import pytest

from batchner import Annotator
from batchner.model.checkpoint import load_checkpoint
from batchner.model.hardware import choose_hardware
from batchner.model.runner import Runner
from tests.parity import mixed_batch, one_by_one, relative_error


@pytest.mark.parametrize("width", [48, 256], ids=["narrow", "compiled"])
def test_streams_share_the_work_and_keep_its_order(tiny_model, width):
    model = tiny_model(hidden_size=width, num_attention_heads=4, noise=0.02)
    runner = Annotator(model, device="cpu", precision="fp32", threads=3).models[0].network.runner
    work, sizes = mixed_batch(range(90, 2, -2)), []
    logits = runner.run(work, lambda tokens, _: sizes.append(tokens))
    assert len(sizes) >= 3
    assert sum(sizes) == len(work.ids)
    assert relative_error(logits, one_by_one(load_checkpoint(model).stock, work)) < 1e-5


@pytest.mark.parametrize(
    ("lengths", "sizes"),
    [
        ([125, 125, 120, 120], [250, 240]),
        ([53, 34, 21, 19, *[10] * 11], [127, 110]),
        ([20, 10], [30]),
        ([100] * 12, [300] * 4),
        ([600, 10], [600, 10]),
    ],
)
def test_two_streams_get_equal_shares(lengths, sizes):
    hardware = replace(choose_hardware("cpu", "fp32", 2), streams=2, threads=1, budget=512)
    batch, found = mixed_batch(lengths), []
    logits = Runner(lambda part: part.ids[part.wanted], hardware).run(
        batch, lambda tokens, _: found.append(tokens)
    )
    assert found == sizes
    assert (logits == batch.ids[batch.wanted]).all()
