"""The hyper-parameters of training, and defaults that follow the data and the model."""

import math
from dataclasses import dataclass

# The rate that trains best falls with about the square of an encoder's width.
_BASE_WIDTH, _BASE_RATE, _HIGHEST_RATE = 768, 7e-5, 5e-4
_STEPS_PER_EPOCH = 150
_FEWEST_WINDOWS, _MOST_BATCH_TOKENS = 8, 2048
_WANTED_STEPS = 800
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 30
_PATIENCE = 3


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
