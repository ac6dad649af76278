"""CPU products through oneDNN, with weights laid out once and GELU fused."""

import torch
from torch import Tensor

from batchner.model.kernels.plain import Kernels, Linear

TYPICAL_ROWS = 512
_LONGEST_CACHED = 192
_VECTOR_WIDTH = 16


class OneDnnKernels(Kernels):
    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
        activation, variant = ("gelu", "none") if gelu else ("none", "")
        multiply = torch.ops.mkldnn._linear_pointwise.default
        return lambda x: multiply(x, packed, bias, activation, [], variant)

    def attend_run(self, q: Tensor, k: Tensor, v: Tensor, *, mask: Tensor | None) -> Tensor:
        # While the scores fit the cache, two products are up to three times faster than SDPA.
        shape, length = q.shape, q.shape[2]
        if length > _LONGEST_CACHED or self.dtype == torch.float32:
            return super().attend_run(q, k, v, mask=mask)
        q, k, v = q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1)
        # Softmax over less than one vector of keys is only fast down the columns.
        by_column = length < _VECTOR_WIDTH
        scores = (k @ q.mT if by_column else q @ k.mT).float().mul_(shape[3] ** -0.5)
        if mask is not None:
            scores.masked_fill_(~mask, -torch.inf)
        weights = scores.softmax(1 if by_column else 2).to(self.dtype)
        return torch.bmm(weights.mT if by_column else weights, v).view(shape)
