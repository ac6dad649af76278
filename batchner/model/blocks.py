"""What an encoder is made of, in terms that all model families share."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor | None
    eps: float
    #: LayerNorm takes out the mean, and RMSNorm does not.
    centred: bool = True
    #: Whether it feeds the next block only, leaving the residual stream as it is.
    pre_norm: bool = False


@dataclass(frozen=True, eq=False)
class Rotary:
    """Turns channel i of each head's first half with channel i of its second, by position."""

    frequencies: Tensor
    magnitude: float = 1


@dataclass(frozen=True)
class Distances:
    """DeBERTa's relative positions: a key and a query for each bucket of distances."""

    #: (heads, buckets, head size)
    keys: Tensor
    queries: Tensor
    #: The bucket of each distance from key to query, with distance 0 in the middle.
    buckets: Tensor


@dataclass(frozen=True)
class Attention:
    heads: int
    #: Fewer than `heads` where neighbouring heads share their keys and values.
    key_heads: int
    head_size: int
    scale: float
    #: How many tokens each way it sees; None for all.
    reach: int | None = None
    #: For each head, the score of attending to nothing.
    sinks: Tensor | None = None
    distances: Distances | None = None

    @property
    def is_classic(self) -> bool:
        """Whether a library's fused kernel can compute it."""
        return self.heads == self.key_heads and self.sinks is None and self.distances is None


@dataclass(frozen=True)
class Mlp:
    """With GELU. If gated, the second half of `up`'s output multiplies the first."""

    up: nn.Linear
    down: nn.Linear
    gated: bool = False


@dataclass(frozen=True)
class Experts:
    """Each token goes through the `active` small MLPs that the router scores highest.

    `up` gives gates, then values, both clamped at `limit`. The activation is
    `gate * sigmoid(sharpness * gate) * (value + 1)`.
    """

    router: nn.Linear
    active: int
    #: (experts, inputs, outputs), in the type that they are stored in.
    up: Tensor
    up_bias: Tensor
    down: Tensor
    down_bias: Tensor
    sharpness: float
    limit: float


@dataclass(frozen=True)
class Convolution:
    """Reads a layer's input, and joins the layer's output."""

    filters: nn.Conv1d
    activation: Literal["gelu", "tanh"]
    norm: Norm


@dataclass(frozen=True)
class LayerWeights:
    qkv: list[nn.Linear]
    attention: Attention
    out: nn.Linear
    attention_norm: Norm
    mlp: Mlp | Experts
    mlp_norm: Norm
    rotary: Rotary | None = None
    convolution: Convolution | None = None


@dataclass(frozen=True)
class Weights:
    words: Tensor
    #: Indexed from 0 at the start of a sequence; None where only attention knows of positions.
    positions: Tensor | None
    embedding_norm: Norm
    layers: list[LayerWeights]
    classifier: nn.Linear
    #: From narrow embeddings to the width of the layers.
    projection: nn.Linear | None = None
    head: tuple[nn.Linear, Norm] | None = None

    @property
    def is_classic(self) -> bool:
        """Whether it has only the blocks that the fused GPU kernels cover."""
        return self.projection is None and all(
            layer.attention.is_classic and isinstance(layer.mlp, Mlp) and not layer.convolution
            for layer in self.layers
        )
