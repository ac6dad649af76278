"""CPU products through oneDNN, with weights laid out once and GELU fused."""

import torch
from torch import Tensor

from batchner.model.kernels.plain import Kernels, Linear

_TYPICAL_ROWS = 512
_LONGEST_UNFUSED = 512


class OneDnnKernels(Kernels):
    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        activation, variant = ("gelu", "none") if gelu else ("none", "")
        multiply = torch.ops.mkldnn._linear_pointwise.default
        return lambda x: multiply(x, packed, bias, activation, [], variant)

    def attend_padded(self, q: Tensor, k: Tensor, v: Tensor, *, sees: Tensor) -> Tensor:
        # While the scores are small, two products are up to three times faster than SDPA.
        if q.shape[2] > _LONGEST_UNFUSED or self.dtype == torch.float32:
            return super().attend_padded(q, k, v, sees=sees)
        scores = (q @ k.mT).float()
        torch.add(torch.where(sees, 0, -torch.inf), scores, alpha=q.shape[3] ** -0.5, out=scores)
        return scores.softmax(-1).to(self.dtype) @ v
