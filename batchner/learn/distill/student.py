"""Cutting a model down to a draft: its first layers, with their busiest neurons."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from batchner.errors import UsageError
from batchner.model.blocks import Mlp
from batchner.model.checkpoint import Checkpoint, has_experts, quiet_transformers
from batchner.model.weights import UnsupportedModelError, weights_of

_LISTS_BY_LAYER = ("layer_types", "attention_window")
_REMEDY = "Annotate without a draft, or train a smaller model with batchner train."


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


@torch.no_grad()
def scale_logits(stock: Any, factor: float) -> None:
    last = [module for module in stock.modules() if isinstance(module, nn.Linear)][-1]
    for parameter in last.parameters():
        parameter.mul_(factor)
