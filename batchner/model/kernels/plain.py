"""The encoder's operations in plain torch, which runs on any device."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from batchner.model.blocks import Attention, Convolution, Experts, Mlp, Norm
from batchner.model.kernels.attention import TiledAttention
from batchner.model.kernels.experts import SortedExperts
from batchner.model.kernels.layout import Layout

Linear = Callable[[Tensor], Tensor]
#: Takes a block's output and the residual stream; gives the new stream and the next block's input.
AddNorm = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]
#: Gives queries, keys and values, each (tokens, heads, head size).
Heads = Callable[[Tensor], tuple[Tensor, ...]]
#: Takes those; gives (tokens, width).
Attend = Callable[[Tensor, Tensor, Tensor, Layout], Tensor]


class Kernels:
    """Each method takes a block's weights, and gives the function that computes the block."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        # bf16 has too few digits to carry the residual stream through a dozen layers.
        self.stream_dtype = torch.float32 if dtype == torch.bfloat16 else dtype

    def table(self, weight: Tensor) -> Tensor:
        return weight.detach().to(self.device, self.stream_dtype)

    def lookup(self, weight: Tensor) -> Linear:
        # A table that is stored in 16 bits stays so.
        is_narrow = weight.dtype.itemsize < self.stream_dtype.itemsize
        table = weight.detach().to(self.device) if is_narrow else self.table(weight)
        return lambda indices: self.rows(table, indices).to(self.stream_dtype)

    def rows(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.index_select(0, indices)

    def linear(self, parts: list[nn.Linear], gelu: bool = False) -> Linear:
        """One product for all `parts`, their outputs side by side."""
        return self.product(*joined(parts, self.device, self.dtype), gelu)

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        if gelu:
            return lambda x: functional.gelu(functional.linear(x, weight, bias))
        return lambda x: functional.linear(x, weight, bias)

    def exact_linear(self, layer: nn.Linear) -> Linear:
        """In fp32, for scores that are compared: rounding them would decide close calls."""
        exact = Kernels(self.device, torch.float32).linear([layer])
        return lambda x: exact(x.float())

    def heads(self, qkv: list[nn.Linear], block: Attention) -> Heads:
        project, counts = self.linear(qkv), [block.heads, block.key_heads, block.key_heads]
        return lambda x: project(x).unflatten(1, (-1, block.head_size)).split(counts, 1)

    def attention(self, block: Attention) -> Attend:
        return TiledAttention(block, self.device, self.dtype)

    def mlp(self, block: Mlp) -> Linear:
        up, down = self.linear([block.up], gelu=not block.gated), self.linear([block.down])
        if not block.gated:
            return lambda x: down(up(x))

        def gated(x: Tensor) -> Tensor:
            values, gates = up(x).chunk(2, -1)
            return down(functional.gelu(values).mul_(gates))

        return gated

    def experts(self, block: Experts) -> Linear:
        return SortedExperts(block, self.exact_linear(block.router), self.device, self.dtype)

    def convolution(self, block: Convolution) -> Callable[[Tensor, Layout], Tensor]:
        filters = deepcopy(block.filters).to(self.device, self.dtype)
        activation = functional.gelu if block.activation == "gelu" else torch.tanh
        gap = filters.kernel_size[0] // 2

        def run(x: Tensor, layout: Layout) -> Tensor:
            # Rows of zeros between the sequences keep each from its neighbours.
            rows = torch.arange(len(x), device=x.device)
            places = rows + gap * torch.searchsorted(layout.offsets, rows, right=True)
            apart = x.new_zeros(len(x) + gap * len(layout.offsets), x.shape[1])
            apart[places] = x
            return activation(filters(apart.T).T[places])

        return run

    def add_norm(self, norm: Norm) -> AddNorm:
        weight = self.table(norm.weight)
        bias = None if norm.bias is None else self.table(norm.bias)

        def run(x: Tensor, stream: Tensor | None) -> tuple[Tensor, Tensor]:
            total = x.to(self.stream_dtype)
            if stream is not None:
                total += stream
            if norm.centred:
                normed = functional.layer_norm(total, weight.shape, weight, bias, norm.eps)
            else:
                normed = functional.rms_norm(total, weight.shape, weight, norm.eps)
            return total if norm.pre_norm else normed, normed.to(self.dtype)

        return run


def joined(
    parts: list[nn.Linear], device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    weights = [part.weight.detach().to(device, dtype) for part in parts]
    biases = [part.bias.detach().to(device, dtype) for part in parts if part.bias is not None]
    weight = torch.cat(weights) if len(parts) > 1 else weights[0]
    return weight, torch.cat(biases) if biases else None
