"""The forward pass of every supported family, over sequences packed end to end."""

import torch
from torch import Tensor

from batchner.model.blocks import Experts, LayerWeights, Rotary, Weights
from batchner.model.kernels import Kernels, Packing


class Layer:
    def __init__(self, weights: LayerWeights, kernels: Kernels) -> None:
        self.qkv = kernels.heads(weights.qkv, weights.attention)
        self.rotary = weights.rotary
        self.attend = kernels.attention(weights.attention)
        self.out = kernels.linear([weights.out])
        self.attention_norm = kernels.add_norm(weights.attention_norm)
        mlp = weights.mlp
        self.mlp = kernels.experts(mlp) if isinstance(mlp, Experts) else kernels.mlp(mlp)
        self.mlp_norm = kernels.add_norm(weights.mlp_norm)
        self.convolution = None
        if block := weights.convolution:
            self.convolution = kernels.convolution(block), kernels.add_norm(block.norm)


class Encoder:
    """`stream` is the residual stream; `x` is what the next product reads, often narrower."""

    def __init__(self, weights: Weights, kernels: Kernels) -> None:
        self.kernels = kernels
        self.words = kernels.lookup(weights.words)
        self.positions = None if weights.positions is None else kernels.lookup(weights.positions)
        self.embedding_norm = kernels.add_norm(weights.embedding_norm)
        self.projection = kernels.linear([weights.projection]) if weights.projection else None
        self.layers = [Layer(layer, kernels) for layer in weights.layers]
        self.frequencies = {
            layer.rotary: layer.rotary.frequencies.to(kernels.device)
            for layer in weights.layers
            if layer.rotary
        }
        self.head = None
        if weights.head:
            dense, norm = weights.head
            self.head = kernels.linear([dense], gelu=True), kernels.add_norm(norm)
        self.classifier = kernels.exact_linear(weights.classifier)

    def __call__(
        self, ids: Tensor, positions: Tensor, packing: Packing, wanted: Tensor | None = None
    ) -> Tensor:
        """Float32 logits for the `wanted` rows, or for all."""
        placed = None if self.positions is None else self.positions(positions)
        stream, x = self.embedding_norm(self.words(ids), placed)
        if self.projection:
            stream = x = self.projection(x)
        rotations = {rotary: self._rotation(rotary, positions) for rotary in self.frequencies}

        for layer in self.layers:
            q, k, v = layer.qkv(x)
            if layer.rotary:
                q, k = (_rotate(each, *rotations[layer.rotary]) for each in (q, k))
            attended = layer.attend(q, k, v, packing)
            if wanted is not None and layer is self.layers[-1]:
                # From here on no token looks at another.
                attended, stream = (self.kernels.rows(each, wanted) for each in (attended, stream))
            stream, hidden = layer.attention_norm(layer.out(attended), stream)
            stream, hidden = layer.mlp_norm(layer.mlp(hidden), stream)
            if layer.convolution:
                convolve, norm = layer.convolution
                stream, hidden = norm(convolve(x, packing), stream)
            x = hidden

        if self.head:
            dense, norm = self.head
            stream, x = norm(dense(x), None)
        return self.classifier(stream)

    def _rotation(self, rotary: Rotary, positions: Tensor) -> tuple[Tensor, Tensor]:
        angles = positions[:, None, None] * self.frequencies[rotary]
        cos, sin = angles.cos() * rotary.magnitude, angles.sin() * rotary.magnitude
        return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    swapped = x.roll(x.shape[-1] // 2, -1)
    return (x * cos).addcmul_(swapped, sin).to(x.dtype)
