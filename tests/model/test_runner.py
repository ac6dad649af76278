"""Several streams on a CPU. The other tests run on one."""

import pytest

from batchner import Annotator
from batchner.model.checkpoint import load_checkpoint
from tests.parity import mixed_batch, one_by_one, relative_error


@pytest.mark.parametrize("width", [48, 256], ids=["narrow", "compiled"])
def test_streams_share_the_work_and_keep_its_order(tiny_model, width):
    model = tiny_model(hidden_size=width, num_attention_heads=4, noise=0.02)
    runner = Annotator(model, device="cpu", precision="fp32", threads=3).models[0].tagger.runner
    work, sizes = mixed_batch(range(90, 2, -2)), []
    logits = runner.run(work, lambda tokens, _: sizes.append(tokens))
    assert len(sizes) >= 3
    assert sum(sizes) == len(work.ids)
    assert relative_error(logits, one_by_one(load_checkpoint(model).stock, work)) < 1e-5
