"""8-bit products: what they change, and that they say so."""

import sys

import pytest

from batchner import Annotator, UsageError
from batchner.model.checkpoint import load_checkpoint
from tests.drafts import places
from tests.parity import mixed_batch, one_by_one, relative_error
from tests.tiny_models import PACKED_FAMILIES, SAMPLE_TEXTS


@pytest.mark.parametrize("family", [f for f in PACKED_FAMILIES if f != "modernbert"])
def test_int8_is_close_to_the_stock_model(tiny_model, family):
    network = Annotator(tiny_model(family), device="cpu", precision="int8").models[0].network
    batch = mixed_batch()
    expected = one_by_one(load_checkpoint(tiny_model(family)).stock, batch)
    assert 1e-3 < relative_error(network.runner.run(batch), expected) < 0.1


def test_int8_finds_the_same_names_and_reports_agreement(real_model, real_annotator):
    annotator = Annotator(real_model, device="cpu", precision="int8")
    found, expected = (places(each.annotate(SAMPLE_TEXTS)) for each in (annotator, real_annotator))
    assert len(found & expected) >= 0.95 * len(expected)
    assert annotator.agreement >= 0.95
    assert real_annotator.agreement is None


@pytest.mark.parametrize("family", ["deberta-v2", "modernbert"])
def test_int8_is_refused_where_it_cannot_run(tiny_model, family):
    with pytest.raises(UsageError, match="Use --precision auto"):
        Annotator(tiny_model(family), device="cpu", precision="int8")


def test_int8_does_not_load_the_runtimes_telemetry(tiny_model):
    Annotator(tiny_model(), device="cpu", precision="int8")
    assert "openvino" in sys.modules
    assert not any(module for name, module in sys.modules.items() if "openvino_telemetry" in name)
