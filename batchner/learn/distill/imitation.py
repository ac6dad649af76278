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
# A model that has just lost most of its weights has further to go than one being fine-tuned.
_RATE_FACTOR = 2
_BATCH_TOKENS = 1024
# Some twenty minutes for a base-size model on two slow cores.
_TOKENS_IN_ALL_EPOCHS = 1_400_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 5


def soft_targets(passages: list[str], exact: Tagger) -> TrainingWindows:
    work = exact.prepare(Characters.of(pa.array(passages, pa.large_string())))
    with closing(Progress(1, len(passages))) as progress:
        logits = exact.score(
            work, lambda tokens, share: progress.advance(share, share * len(passages), tokens)
        )
    targets = np.ascontiguousarray(np.exp(log_softmax(logits / _TEMPERATURE)))
    return training_windows(exact.tokenizer, work.text, targets, exact.options.aggregation)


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
        learning_rate=recipe.learning_rate * _RATE_FACTOR,
        batch_tokens=min(recipe.batch_tokens, _BATCH_TOKENS),
    )

    def score(model: Any) -> float:
        logits = logits_during_training(model, held_back.work, hardware)
        return agreement_of(held_back.counts(logits)) or 0

    log.info("Training on %s tokens for %d epochs.", f"{tokens:,}", epochs)
    fit(student, windows, recipe, score, hardware, scratch)
    scale_logits(student, _TEMPERATURE)
    return epochs
