"""CPU products through oneDNN, with weights laid out once and GELU fused."""

import torch
from torch import Tensor

from batchner.model.blocks import Attention
from batchner.model.kernels.attention import TiledAttention
from batchner.model.kernels.plain import Attend, Kernels, Linear

_TYPICAL_ROWS = 512
_LONGEST_UNFUSED = 512


class OneDnnKernels(Kernels):
    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        activation, variant = ("gelu", "none") if gelu else ("none", "")
        multiply = torch.ops.mkldnn._linear_pointwise.default
        return lambda x: multiply(x, packed, bias, activation, [], variant)

    def attention(self, block: Attention) -> Attend:
        # While the scores are small, two 16-bit products are up to three times faster than SDPA.
        longest_unfused = 0 if self.dtype == torch.float32 else _LONGEST_UNFUSED
        return TiledAttention(block, self.device, self.dtype, longest_unfused)
