"""What training starts from and how it runs, with defaults that follow the gold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from batchner.errors import UsageError
from batchner.model.checkpoint import load_stock_model, load_stock_tokenizer, loading
from batchner.model.locate import locate
from batchner.text.tokens import Tokenizer

# The rate that trains best falls with about the square of an encoder's width.
_BASE_WIDTH, _BASE_RATE, _HIGHEST_RATE = 768, 7e-5, 5e-4
_STEPS_PER_EPOCH = 150
_FEWEST_WINDOWS, _MOST_BATCH_TOKENS = 8, 2048
_WANTED_STEPS = 800
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 30
_PATIENCE = 3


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


def head_of(model: Any) -> str:
    """The name of the layer that gives the logits."""
    in_encoder = set(model.base_model.modules())
    paths: list[str] = [
        path
        for path, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module not in in_encoder
    ]
    return paths[-1]


@torch.no_grad()
def _replace_head(model: Any, labels: Sequence[str], is_trained: bool) -> None:
    """Always a new layer: an old one of the same size would pass its rows to the wrong labels."""
    path = head_of(model)
    old = model.get_submodule(path)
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


@dataclass(frozen=True)
class Recipe:
    epochs: int
    learning_rate: float
    batch_tokens: int
    #: Stop after this many checks without a better score; 0 never stops early.
    patience: int = 0
    seed: int = 0
    #: They hold much of a model's weights, and few rows are met: updating them is slow, and
    #: parts the words in the training data from their unseen neighbours.
    train_word_embeddings: bool = False


def choose_recipe(
    tokens: int,
    windows: int,
    width: int,
    *,
    epochs: int | None = None,
    learning_rate: float | None = None,
    batch_tokens: int | None = None,
    patience: int | None = None,
    seed: int = 0,
) -> Recipe:
    """Fill in what is None. Little data gets small batches and many epochs, for enough steps."""
    if batch_tokens is None:
        wanted = max(tokens // _STEPS_PER_EPOCH, _FEWEST_WINDOWS * tokens // windows)
        batch_tokens = min(wanted, _MOST_BATCH_TOKENS)
    if patience is None:
        patience = _PATIENCE if epochs is None else 0
    if epochs is None:
        wanted = math.ceil(_WANTED_STEPS * batch_tokens / tokens)
        epochs = min(max(wanted, _FEWEST_EPOCHS), _MOST_EPOCHS)
    if learning_rate is None:
        learning_rate = learning_rate_for(width)
    return Recipe(epochs, learning_rate, batch_tokens, patience, seed)


def learning_rate_for(width: int) -> float:
    return min(_BASE_RATE * (_BASE_WIDTH / width) ** 2, _HIGHEST_RATE)
