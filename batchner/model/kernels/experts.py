"""A mixture of experts in plain torch: tokens are sorted by expert, and each expert runs once."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from batchner.model.blocks import Experts

# On a CPU a 16-bit product's kernel is generated anew for each number of rows, so there are few.
_ROW_MULTIPLE = 16
_MOST_ROWS = {"cpu": 384, "cuda": 1 << 20}


class SortedExperts:
    """On a CPU the weights stay where they are, in the checkpoint's mapped file."""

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
