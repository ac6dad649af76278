"""The encoder's operations in plain torch, which runs on any device, and with oneDNN's products."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from batchner.model.blocks import Attention, Convolution, Experts, Mlp, Norm
from batchner.model.kernels.attention import Packing, TiledAttention

Linear = Callable[[Tensor], Tensor]
#: Takes a block's output and the residual stream; gives the new stream and the next block's input.
AddNorm = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]
#: Gives queries, keys and values, each (tokens, heads, head size).
Heads = Callable[[Tensor], tuple[Tensor, ...]]
#: Takes those; gives (tokens, width).
Attend = Callable[[Tensor, Tensor, Tensor, Packing], Tensor]

_TYPICAL_ROWS = 512
_LONGEST_UNFUSED = 512
# On a CPU a 16-bit product's kernel is generated anew for each number of rows, so there are few.
_ROW_MULTIPLE = 16
_MOST_ROWS = {"cpu": 384, "cuda": 1 << 20}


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

    def convolution(self, block: Convolution) -> Callable[[Tensor, Packing], Tensor]:
        filters = deepcopy(block.filters).to(self.device, self.dtype)
        activation = functional.gelu if block.activation == "gelu" else torch.tanh
        gap = filters.kernel_size[0] // 2

        def run(x: Tensor, packing: Packing) -> Tensor:
            # Rows of zeros between the sequences keep each from its neighbours.
            rows = torch.arange(len(x), device=x.device)
            places = rows + gap * torch.searchsorted(packing.offsets, rows, right=True)
            apart = x.new_zeros(len(x) + gap * len(packing.offsets), x.shape[1])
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


class OneDnnKernels(Kernels):
    """CPU products with weights laid out once, and GELU fused."""

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        activation, variant = ("gelu", "none") if gelu else ("none", "")
        multiply = torch.ops.mkldnn._linear_pointwise.default
        return lambda x: multiply(x, packed, bias, activation, [], variant)

    def attention(self, block: Attention) -> Attend:
        # While the scores are small, two 16-bit products are up to three times faster than SDPA.
        longest_unfused = 0 if self.dtype == torch.float32 else _LONGEST_UNFUSED
        return TiledAttention(block, self.device, self.dtype, longest_unfused)


class SortedExperts:
    """A mixture of experts: tokens are sorted by expert, and each expert runs once.

    On a CPU the weights stay where they are, in the checkpoint's mapped file.
    """

    def __init__(
        self,
        block: Experts,
        router: Callable[[Tensor], Tensor],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._router, self._active = router, block.active
        self._sharpness, self._limit = block.sharpness, block.limit
        # Narrower weights are widened an expert at a time, not held at twice their size.
        held = block.up.dtype if block.up.dtype.itemsize < dtype.itemsize else dtype
        self._up, self._down = (each.detach().to(device, held) for each in (block.up, block.down))
        gate_bias, value_bias = block.up_bias.detach().float().chunk(2, -1)
        up_bias = block.sharpness * torch.cat([gate_bias, value_bias + 1], -1)
        self._up_bias = up_bias.to(device, dtype)
        self._down_bias = block.down_bias.detach().to(device, dtype)
        self._row_multiple = 1 if dtype == torch.float32 else _ROW_MULTIPLE

    def __call__(self, x: Tensor) -> Tensor:
        scores, chosen = self._router(x).topk(self._active)
        order = chosen.flatten().argsort(stable=True)
        tokens = functional.pad(order // self._active, (0, self._row_multiple))
        outputs = x.new_empty(len(tokens), x.shape[1])
        most_rows, end = _MOST_ROWS[x.device.type], 0
        for expert, count in enumerate(chosen.flatten().bincount().tolist()):
            if not count:
                continue
            up, down = self._up[expert].to(x.dtype), self._down[expert].to(x.dtype)
            # The spare rows are the next expert's, which writes over them.
            start, end = end, end + count
            padded_end = end + -count % self._row_multiple
            for first in range(start, padded_end, most_rows):
                rows = slice(first, min(first + most_rows, padded_end))
                self._compute(expert, up, down, x.index_select(0, tokens[rows]), outputs[rows])
        places = order.argsort().view(chosen.shape)
        shares = scores.softmax(-1).to(x.dtype)
        return functional.embedding_bag(places, outputs, mode="sum", per_sample_weights=shares)

    def _compute(self, expert: int, up: Tensor, down: Tensor, x: Tensor, out: Tensor) -> None:
        # Scaling both halves by the sharpness makes the activation a plain SiLU.
        scale, limit = self._sharpness, self._limit
        gates, values = torch.addmm(self._up_bias[expert], x, up, alpha=scale).chunk(2, -1)
        hidden = functional.silu(gates.clamp(max=scale * limit), inplace=True)
        hidden *= values.clamp_(scale * (1 - limit), scale * (1 + limit))
        torch.addmm(self._down_bias[expert], hidden, down, alpha=scale**-2, out=out)
