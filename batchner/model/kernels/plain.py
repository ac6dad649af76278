"""The encoder's operations in plain torch, which runs on any device."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from batchner.model.kernels.layout import Layout

Linear = Callable[[Tensor], Tensor]
#: Takes a block's output and the residual stream; gives the new stream and the next block's input.
AddNorm = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]


class Kernels:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        # bf16 has too few digits to carry the residual stream through a dozen layers.
        self.stream_dtype = torch.float32 if dtype == torch.bfloat16 else dtype

    def table(self, weight: Tensor) -> Tensor:
        return weight.detach().to(self.device, self.stream_dtype)

    def lookup(self, weight: Tensor) -> Callable[[Tensor], Tensor]:
        return partial(self.rows, self.table(weight))

    def rows(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.index_select(0, indices)

    def split_heads(self, qkv: Tensor, heads: int, head_size: int) -> tuple[Tensor, ...]:
        return qkv.view(-1, 3, heads, head_size).unbind(1)

    def linear(self, parts: list[nn.Linear], gelu: bool = False) -> Linear:
        """One product for all `parts`, their outputs side by side."""
        return self.product(*joined(parts, self.device, self.dtype), gelu)

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        if gelu:
            return lambda x: functional.gelu(functional.linear(x, weight, bias))
        return lambda x: functional.linear(x, weight, bias)

    def activated_linear(self, layer: nn.Linear, gated: bool) -> Linear:
        if not gated:
            return self.linear([layer], gelu=True)
        both = self.linear([layer])

        def gated_gelu(x: Tensor) -> Tensor:
            values, gates = both(x).chunk(2, -1)
            return functional.gelu(values).mul_(gates)

        return gated_gelu

    def classifier(self, layer: nn.Linear) -> Linear:
        """In fp32: rounding the logits themselves would decide close calls."""
        exact = Kernels(self.device, torch.float32).linear([layer])
        return lambda stream: exact(stream.float())

    def add_norm(self, norm: nn.LayerNorm, pre_norm: bool) -> AddNorm:
        weight = self.table(norm.weight)
        bias = None if norm.bias is None else self.table(norm.bias)
        eps = norm.eps

        def run(x: Tensor, stream: Tensor | None) -> tuple[Tensor, Tensor]:
            total = x.to(self.stream_dtype)
            if stream is not None:
                total += stream
            normed = functional.layer_norm(total, weight.shape, weight, bias, eps)
            return total if pre_norm else normed, normed.to(self.dtype)

        return run

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout, reach: int | None) -> Tensor:
        """Attention within each sequence. From (tokens, heads, head size) to (tokens, width)."""
        assert layout.places is not None
        outputs = []
        for group in layout.groups:
            shape = (q.shape[1], *group.rows.shape, q.shape[2])
            padded = (
                each.transpose(0, 1).index_select(1, group.rows.view(-1)).view(shape)
                for each in (q, k, v)
            )
            sees = group.is_token[:, None]
            if reach is not None:
                places = torch.arange(shape[2], device=self.device)
                # Padding may look anywhere: a row that sees nothing would be NaN.
                sees = sees & (((places[:, None] - places).abs() <= reach) | ~sees.mT)
            outputs.append(self.attend_padded(*padded, sees=sees).flatten(1, 2))
        output = torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
        return output.transpose(0, 1).index_select(0, layout.places).flatten(1)

    def attend_padded(self, q: Tensor, k: Tensor, v: Tensor, *, sees: Tensor) -> Tensor:
        """Tensors are (heads, sequences, length, head size); `sees` is the same for all heads."""
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=sees[None])


def joined(
    parts: list[nn.Linear], device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    weights = [part.weight.detach().to(device, dtype) for part in parts]
    biases = [part.bias.detach().to(device, dtype) for part in parts if part.bias is not None]
    weight = torch.cat(weights) if len(parts) > 1 else weights[0]
    return weight, torch.cat(biases) if biases else None
