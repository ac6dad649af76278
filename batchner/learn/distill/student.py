"""Cutting a model down to a draft: its first layers, with their busiest neurons."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from batchner.model.blocks import Mlp
from batchner.model.weights import UnsupportedModelError, weights_of


def shrink(stock: Any, layers: int, width_share: float, sample: list[np.ndarray]) -> None:
    """In place. `sample` holds a few windows of token ids. The result is still a stock model."""
    config = stock.config
    for module in stock.base_model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == config.num_hidden_layers:
            del module[layers:]
            break
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]
    config.num_hidden_layers = layers
    # Experts are loaded in 16 bits, which are too few to train in.
    stock.float()
    # A family whose layout is unknown keeps its width.
    with suppress(UnsupportedModelError):
        _narrow(stock, width_share, sample)
    # Fitting a teacher needs no noise, and dropout is a fifth of a training step.
    for module in stock.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0


@torch.no_grad()
def _narrow(stock: Any, share: float, sample: list[np.ndarray]) -> None:
    mlps = [layer.mlp for layer in weights_of(stock).layers if isinstance(layer.mlp, Mlp)]
    if not mlps:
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
