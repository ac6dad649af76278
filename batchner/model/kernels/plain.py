"""The encoder's operations in plain torch, which runs on any device."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Linear = Callable[[Tensor], Tensor]
#: Takes a block's output and the residual stream; gives the new stream and the next block's input.
AddNorm = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Layout:
    """Where the packed sequences lie."""

    offsets: Tensor
    longest: int
    #: (how many, how long) for each run of sequences of one length.
    runs: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, offsets: np.ndarray, device: torch.device) -> "Layout":
        lengths = np.diff(offsets).tolist()
        runs = tuple((len(list(run)), length) for length, run in groupby(lengths))
        return cls(torch.from_numpy(offsets).to(device, torch.int32), max(lengths), runs)


class Kernels:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        # bf16 has too few digits to carry the residual stream through a dozen layers.
        self.stream_dtype = torch.float32 if dtype == torch.bfloat16 else dtype

    def table(self, weight: Tensor) -> Tensor:
        return weight.detach().to(self.device, self.stream_dtype)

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
        """Attention within each sequence. All tensors are (tokens, heads, head size)."""
        output = q.new_empty(q.shape)
        start = 0
        for count, length in layout.runs:
            end = start + count * length
            mask = None
            if reach is not None and length > reach + 1:
                places = torch.arange(length, device=self.device)
                mask = (places[:, None] - places).abs() <= reach
            heads = (t[start:end].unflatten(0, (count, length)).transpose(1, 2) for t in (q, k, v))
            run = self.attend_run(*heads, mask=mask).transpose(1, 2)
            output[start:end].view(run.shape).copy_(run)
            start = end
        return output

    def attend_run(self, q: Tensor, k: Tensor, v: Tensor, *, mask: Tensor | None) -> Tensor:
        """All tensors are (sequences, heads, length, head size)."""
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def joined(
    parts: list[nn.Linear], device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    weights = [part.weight.detach().to(device, dtype) for part in parts]
    biases = [part.bias.detach().to(device, dtype) for part in parts if part.bias is not None]
    return torch.cat(weights) if len(parts) > 1 else weights[0], torch.cat(
        biases
    ) if biases else None
