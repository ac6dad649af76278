from dataclasses import replace

import pytest
import torch
import transformers

from batchner import UsageError
from batchner.learn.student import first_layers
from batchner.model.checkpoint import load_checkpoint
from tests.tiny_models import build_model


@pytest.mark.parametrize("family", ["bert", "modernbert", "electra", "albert", "longformer"])
def test_a_student_is_a_copy_that_can_be_saved_and_loaded(tmp_path, family):
    extras = {"attention_window": [8, 8]} if family == "longformer" else {}
    checkpoint = load_checkpoint(build_model(tmp_path / "model", family, **extras))
    student = first_layers(checkpoint, 1)
    assert checkpoint.config.num_hidden_layers == 2
    theirs = checkpoint.stock.state_dict()
    for name, weight in student.state_dict().items():
        assert torch.equal(weight, theirs[name])
        assert weight.data_ptr() != theirs[name].data_ptr()
    student.save_pretrained(tmp_path)
    assert type(student).from_pretrained(tmp_path).config.num_hidden_layers == 1


def test_a_family_without_a_plain_stack_of_layers_is_refused(tiny_model):
    config = transformers.FunnelConfig(vocab_size=9, block_sizes=[1, 1], d_model=8, n_head=2)
    stock = transformers.FunnelForTokenClassification(config)
    checkpoint = replace(load_checkpoint(tiny_model()), stock=stock)
    with pytest.raises(UsageError, match="funnel cannot be cut down"):
        first_layers(checkpoint, 1)
