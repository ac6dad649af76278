"""A base checkpoint, given a head for new labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from batchner.errors import UsageError
from batchner.model.checkpoint import load_stock_model, load_stock_tokenizer, loading
from batchner.model.locate import locate
from batchner.text.tokens import Tokenizer


@dataclass(frozen=True)
class Base:
    model: Any
    stock_tokenizer: Any
    tokenizer: Tokenizer


def load_base(name: str, revision: str | None, labels: Sequence[str], seed: int) -> Base:
    """A plain encoder, or a tagger, which keeps what it knows of labels with the same names."""
    folder = locate(name, revision)
    torch.manual_seed(seed)
    with loading(name):
        model, untrained = load_stock_model(folder)
        stock_tokenizer = load_stock_tokenizer(folder)
        tokenizer = Tokenizer.of(load_stock_tokenizer(folder))
    in_encoder = f"{model.base_model_prefix}."
    if lacking := [key for key in untrained if key.startswith(in_encoder) and "pooler" not in key]:
        raise UsageError(
            f"The model {name} lacks weights of its encoder, such as {lacking[0]}. "
            "Check that its files are whole, or choose another --base."
        )
    _replace_head(model, labels, is_trained=not untrained)
    return Base(model, stock_tokenizer, tokenizer)


@torch.no_grad()
def _replace_head(model: Any, labels: Sequence[str], is_trained: bool) -> None:
    """Always a new layer: an old one of the same size would pass its rows to the wrong labels."""
    in_encoder = set(model.base_model.modules())
    *_, (path, old) = (
        (path, module)
        for path, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module not in in_encoder
    )
    new = torch.nn.Linear(old.in_features, len(labels), bias=old.bias is not None)
    torch.nn.init.normal_(new.weight, std=0.02)
    old_ids = {label: index for index, label in model.config.id2label.items() if is_trained}
    for index, label in enumerate(labels):
        if label in old_ids:
            for weight, old_weight in zip(new.parameters(), old.parameters(), strict=True):
                weight[index] = old_weight[old_ids[label]]
    model.set_submodule(path, new)
    model.num_labels = len(labels)
    model.config.id2label = dict(enumerate(labels))
    model.config.label2id = {label: index for index, label in enumerate(labels)}
