"""The forward pass of every supported family, over sequences packed end to end."""

import torch
from torch import Tensor

from batchner.model.kernels import Kernels, Layout
from batchner.model.weights import LayerWeights, Weights


class Layer:
    def __init__(self, weights: LayerWeights, model: Weights, kernels: Kernels) -> None:
        self.qkv = kernels.linear(weights.qkv)
        self.out = kernels.linear([weights.out])
        self.attention_norm = kernels.add_norm(weights.attention_norm, model.pre_norm)
        self.up = kernels.activated_linear(weights.up, model.gated)
        self.down = kernels.linear([weights.down])
        self.mlp_norm = kernels.add_norm(weights.mlp_norm, model.pre_norm)
        self.reach = weights.reach
        self.rope_theta = weights.rope_theta


class Encoder:
    """`stream` is the residual stream; `x` is what the next product reads, often narrower."""

    def __init__(self, weights: Weights, kernels: Kernels) -> None:
        self.kernels = kernels
        self.heads, self.head_size = weights.heads, weights.words.shape[1] // weights.heads
        self.words = kernels.lookup(weights.words)
        self.positions = None if weights.positions is None else kernels.lookup(weights.positions)
        self.embedding_norm = kernels.add_norm(weights.embedding_norm, pre_norm=False)
        self.layers = [Layer(layer, weights, kernels) for layer in weights.layers]
        self.head = None
        if weights.head is not None:
            dense, norm = weights.head
            self.head = kernels.activated_linear(dense, False), kernels.add_norm(norm, False)
        self.classifier = kernels.classifier(weights.classifier)

    def __call__(
        self, ids: Tensor, positions: Tensor, layout: Layout, wanted: Tensor | None = None
    ) -> Tensor:
        """Float32 logits for the `wanted` rows, or for all."""
        kernels = self.kernels
        placed = None if self.positions is None else self.positions(positions)
        stream, x = self.embedding_norm(self.words(ids), placed)
        thetas = {layer.rope_theta for layer in self.layers}
        rotations = {t: _rotation(positions, self.head_size, t) for t in thetas if t}

        for layer in self.layers:
            q, k, v = kernels.split_heads(layer.qkv(x), self.heads, self.head_size)
            if layer.rope_theta:
                q, k = (_rotate(each, *rotations[layer.rope_theta]) for each in (q, k))
            x = kernels.attend(q, k, v, layout, layer.reach)
            if wanted is not None and layer is self.layers[-1]:
                # From here on no token looks at another.
                x, stream = kernels.rows(x, wanted), kernels.rows(stream, wanted)
            stream, x = layer.attention_norm(layer.out(x), stream)
            stream, x = layer.mlp_norm(layer.down(layer.up(x)), stream)

        if self.head is not None:
            dense, norm = self.head
            stream, x = norm(dense(x), None)
        return self.classifier(stream)


def _rotation(positions: Tensor, size: int, theta: float) -> tuple[Tensor, Tensor]:
    frequencies = theta ** (-torch.arange(0, size, 2, device=positions.device) / size)
    angles = positions[:, None, None] * frequencies
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    swapped = x.roll(x.shape[-1] // 2, -1)
    return (x * cos).addcmul_(swapped, sin).to(x.dtype)
