"""What training starts from and how it runs, with defaults that follow the gold."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from batchner.errors import UsageError
from batchner.learn.gold.examples import Example
from batchner.model.checkpoint import load_stock_model, load_stock_tokenizer, loading
from batchner.model.locate import locate_tagger
from batchner.tags import parse_labels
from batchner.text.language import UNDETERMINED, languages_of
from batchner.text.tokens import Tokenizer

_ENGLISH_BASE, _MULTILINGUAL_BASE = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
_LEAST_LANGUAGE_SHARE = 0.1
# Short examples are joined to about this many characters, to tell their language by.
_TELLING_CHARACTERS = 200

# The rate that trains best falls with about the square of an encoder's width.
_BASE_WIDTH, _BASE_RATE, _HIGHEST_RATE = 768, 7e-5, 5e-4
_STEPS_PER_EPOCH = 150
_FEWEST_WINDOWS, _MOST_BATCH_TOKENS = 8, 2048
_FEWEST_EPOCHS = 3
# Each is a number of steps, and the most epochs that are worth spending to reach it.
_WANTED_STEPS = ((800, 15), (250, 30))
_PATIENCE = 3


@dataclass
class Base:
    name: str
    revision: str | None
    model: Any
    stock_tokenizer: Any
    tokenizer: Tokenizer
    #: Those that it tagged before it got its new head.
    types: list[str]

    @property
    def width(self) -> int:
        return int(self.model.config.hidden_size)


def languages_in(examples: Sequence[Example]) -> list[str]:
    """The codes of the languages that a fair share of the gold is in, commonest first."""
    texts = sorted(example.text for example in examples)
    # Neighbours that repeat a few words look like no language.
    random.Random(0).shuffle(texts)
    lengths = np.array([len(text) for text in texts])
    groups = (np.cumsum(lengths) - lengths) // _TELLING_CHARACTERS
    languages = languages_of(pa.array(texts, pa.large_string()), groups)
    told = Counter(languages.drop_null().to_pylist())
    least = _LEAST_LANGUAGE_SHARE * told.total()
    # Jargon is like no language either, so this says nothing against the others.
    del told[UNDETERMINED]
    return [language for language, count in told.most_common() if count >= least]


def base_for(languages: Sequence[str]) -> str:
    return _ENGLISH_BASE if list(languages) == ["en"] else _MULTILINGUAL_BASE


def load_base(name: str, revision: str | None, labels: Sequence[str], seed: int) -> Base:
    """A plain encoder, or a tagger, which keeps what it knows of labels with the same names."""
    folder = locate_tagger(name, revision)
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
    old_labels = {} if untrained else model.config.id2label
    types = {name for _, name in parse_labels(list(old_labels.values())) if name}
    _replace_head(model, labels, {label: index for index, label in old_labels.items()})
    return Base(name, revision, model, stock_tokenizer, tokenizer, sorted(types))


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
def _replace_head(model: Any, labels: Sequence[str], old_ids: Mapping[str, int]) -> None:
    """Always a new layer: an old one of the same size would pass its rows to the wrong labels."""
    path = head_of(model)
    old = model.get_submodule(path)
    new = torch.nn.Linear(old.in_features, len(labels), bias=old.bias is not None)
    torch.nn.init.normal_(new.weight, std=0.02)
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


def choose_recipe(
    window_lengths: np.ndarray,
    width: int,
    may_stop_early: bool = False,
    *,
    epochs: int | None = None,
    learning_rate: float | None = None,
    batch_tokens: int | None = None,
    patience: int | None = None,
    seed: int = 0,
) -> Recipe:
    """Fill in what is None. Little data gets small batches and many epochs, for enough steps."""
    tokens, windows = int(window_lengths.sum()), len(window_lengths)
    if batch_tokens is None:
        wanted = max(tokens // _STEPS_PER_EPOCH, _FEWEST_WINDOWS * tokens // windows)
        batch_tokens = min(wanted, _MOST_BATCH_TOKENS)
    if patience is None:
        patience = _PATIENCE if may_stop_early and epochs is None else 0
    if epochs is None:
        needs = (min(math.ceil(n * batch_tokens / tokens), most) for n, most in _WANTED_STEPS)
        epochs = max(_FEWEST_EPOCHS, *needs)
    if learning_rate is None:
        learning_rate = learning_rate_for(width)
    return Recipe(epochs, learning_rate, batch_tokens, patience, seed)


def learning_rate_for(width: int) -> float:
    return min(_BASE_RATE * (_BASE_WIDTH / width) ** 2, _HIGHEST_RATE)
