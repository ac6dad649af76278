"""Training a draft on the full model's logits."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from batchner.annotator.agreement import agreement_of
from batchner.decode.pooling import log_softmax
from batchner.finders.model.tagger import Tagger
from batchner.learn.batching import TrainingWindows
from batchner.learn.distill.student import scale_logits
from batchner.learn.distill.tuning import HeldBack
from batchner.learn.fit import fit, training_hardware
from batchner.learn.recipe import choose_recipe
from batchner.learn.targets import training_windows
from batchner.model.forward import logits_during_training
from batchner.options import Options
from batchner.progress import Progress
from batchner.text.characters import Characters

log = logging.getLogger(__name__)

# Softer targets show the draft which labels come second.
_TEMPERATURE = 2
# The weight in the loss of a token that is far from any name, against 1 more for one in a name.
_EASY_WEIGHT = 0.15
# A model that has just lost most of its weights has further to go than one being fine-tuned.
_RATE_FACTOR, _HIGHEST_RATE = 6, 1e-3
_BATCH_TOKENS = 512
# Some ten minutes for a base-size model on two slow cores.
_TOKENS_IN_ALL_EPOCHS = 1_400_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 5


def soft_targets(documents: list[str], teacher: Tagger) -> TrainingWindows:
    """The teacher's probabilities for every token, with most weight on those that are hard."""
    work = teacher.prepare(Characters.of(pa.array(documents, pa.large_string())))
    with closing(Progress(1, len(documents))) as progress:
        logits = teacher.score(
            work, lambda tokens, share: progress.advance(share, share * len(documents), tokens)
        )
    targets = np.ascontiguousarray(np.exp(log_softmax(logits / _TEMPERATURE)))
    windows = training_windows(teacher.tokenizer, work.text, targets, teacher.options.aggregation)
    hardness = _hardness(windows.targets @ teacher.tags.is_entity)
    return replace(windows, weights=windows.weights * (_EASY_WEIGHT + hardness))


def _hardness(chance_of_a_name: np.ndarray) -> np.ndarray:
    """From 0 to 1. A draft errs in names, in words that might be names, and next to them."""
    own = np.minimum(2 * chance_of_a_name, 1)
    neighbours = np.maximum(np.roll(own, 1), np.roll(own, -1))
    return np.maximum(own, neighbours / 2)


def imitate(
    student: Any,
    windows: TrainingWindows,
    held_back: HeldBack,
    options: Options,
    epochs: int | None,
    seed: int,
    scratch: Path,
) -> int:
    """Train `student` in place, and return the number of epochs."""
    tokens, hardware = len(windows.ids), training_hardware(options.device, "auto", options.threads)
    epochs = epochs or min(max(round(_TOKENS_IN_ALL_EPOCHS / tokens), _FEWEST_EPOCHS), _MOST_EPOCHS)
    recipe = choose_recipe(
        tokens, len(windows.lengths), student.config.hidden_size, epochs=epochs, seed=seed
    )
    recipe = replace(
        recipe,
        learning_rate=min(recipe.learning_rate * _RATE_FACTOR, _HIGHEST_RATE),
        batch_tokens=min(recipe.batch_tokens, _BATCH_TOKENS),
    )

    def score(model: Any) -> float:
        logits = logits_during_training(model, held_back.work.batch, hardware)
        return agreement_of(held_back.counts(logits[held_back.work.rows])) or 0

    log.info("Training on %s tokens for %d epochs.", f"{tokens:,}", epochs)
    fit(student, windows, recipe, score, hardware, scratch)
    scale_logits(student, _TEMPERATURE)
    return epochs
