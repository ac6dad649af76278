"""A draft's weights: the full model's first layers, narrowed and trained on its logits."""

import logging
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from batchner.decode.pooling import log_softmax
from batchner.errors import UsageError
from batchner.finders.model.tagger import Tagger
from batchner.learn.fit import fit
from batchner.learn.recipe import choose_recipe, head_of
from batchner.learn.targets import TrainingWindows, training_windows
from batchner.model.blocks import Mlp
from batchner.model.checkpoint import Checkpoint, has_experts, quiet_transformers
from batchner.model.hardware import Hardware
from batchner.model.weights import UnsupportedModelError, weights_of
from batchner.progress import Progress
from batchner.text.characters import Characters

log = logging.getLogger(__name__)

_LISTS_BY_LAYER = ("layer_types", "attention_window")
_REMEDY = "Annotate without a draft, or train a smaller model with batchner train."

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


def first_layers(checkpoint: Checkpoint, layers: int | None) -> Any:
    """A stock model with a copy of the checkpoint's first layers, and of its head."""
    stock, config = checkpoint.stock, deepcopy(checkpoint.config)
    if has_experts(config):
        raise UsageError(
            f"A draft of {config.model_type} would not pay: each layer of a mixture of experts "
            f"is quick to run and very slow to train. {_REMEDY}"
        )
    available = config.num_hidden_layers
    if layers is not None and layers > available:
        raise UsageError(f"--layers is {layers}, but the model has {available}. Lower it.")
    layers = layers or max(available // 6, min(available - 1, 2), 1)
    config.id2label = dict(enumerate(checkpoint.labels))
    config.label2id = {name: index for index, name in config.id2label.items()}
    try:
        config.num_hidden_layers = layers
        for name in _LISTS_BY_LAYER:
            if isinstance(values := getattr(config, name, None), list):
                setattr(config, name, values[:layers])
        with quiet_transformers():
            student = type(stock)(config)
        weights = stock.state_dict()
        student.load_state_dict({name: weights[name] for name in student.state_dict()})
    except Exception as error:  # each architecture has errors of its own
        raise UsageError(
            f"A model of the family {config.model_type} cannot be cut down to its first layers, "
            f"as a draft must be. {_REMEDY}"
        ) from error
    # Fitting a teacher needs no noise, and dropout is a fifth of a training step.
    for module in student.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    return student.eval()


@torch.no_grad()
def narrow(stock: Any, share: float, sample: list[np.ndarray]) -> None:
    """Keep the feed-forward neurons that do most on the `sample`, a few windows of token ids."""
    try:
        mlps = [layer.mlp for layer in weights_of(stock).layers if isinstance(layer.mlp, Mlp)]
    except UnsupportedModelError:
        # A family whose layout is unknown keeps its width.
        return
    seen: dict[nn.Module, list[Tensor]] = {mlp.down: [] for mlp in mlps}
    hooks = [
        down.register_forward_pre_hook(lambda module, inputs: seen[module].append(inputs[0][0]))
        for down in seen
    ]
    for ids in sample:
        stock(torch.from_numpy(ids).long()[None])
    for hook in hooks:
        hook.remove()

    width = mlps[0].down.in_features
    count = min(-(-int(width * share) // 16) * 16, width)
    for mlp in mlps:
        up, down, activations = mlp.up, mlp.down, torch.cat(seen[mlp.down])
        order = (activations.std(0) * down.weight.norm(dim=0)).argsort(descending=True)
        kept, dropped = order[:count], order[count:]
        rows = torch.cat([kept, kept + width]) if mlp.gated else kept
        if down.bias is not None:
            down.bias.add_(down.weight[:, dropped] @ activations.mean(0)[dropped])
        if up.bias is not None:
            up.bias = nn.Parameter(up.bias[rows])
        up.weight, down.weight = nn.Parameter(up.weight[rows]), nn.Parameter(down.weight[:, kept])
    setattr(
        stock.config,
        "hidden_dim" if hasattr(stock.config, "hidden_dim") else "intermediate_size",
        count,
    )


def soft_targets(documents: list[str], teacher: Tagger) -> TrainingWindows:
    """The teacher's probabilities for every token, with most weight on those that are hard."""
    work = teacher.workload(Characters.of(pa.array(documents, pa.large_string())))
    with closing(Progress(1, len(documents))) as progress:
        logits = teacher.network.score(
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
    score: Callable[[Any], float],
    hardware: Hardware,
    epochs: int | None,
    seed: int,
    scratch: Path,
) -> int:
    """Train `student` in place, and return the number of epochs."""
    tokens = len(windows.ids)
    epochs = epochs or min(max(round(_TOKENS_IN_ALL_EPOCHS / tokens), _FEWEST_EPOCHS), _MOST_EPOCHS)
    recipe = choose_recipe(windows.lengths, student.config.hidden_size, epochs=epochs, seed=seed)
    recipe = replace(
        recipe,
        learning_rate=min(recipe.learning_rate * _RATE_FACTOR, _HIGHEST_RATE),
        batch_tokens=min(recipe.batch_tokens, _BATCH_TOKENS),
    )

    log.info("Training on %s tokens for %d epochs.", f"{tokens:,}", epochs)
    fit(student, [windows] * epochs, recipe, score, hardware, scratch)
    for weight in student.get_submodule(head_of(student)).parameters():
        weight.data *= _TEMPERATURE
    return epochs
