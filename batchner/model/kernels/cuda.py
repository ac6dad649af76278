"""The encoder's operations on NVIDIA cards. Each class adds one requirement to the last."""

import torch
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn

from batchner.model.blocks import Attention, Norm
from batchner.model.kernels.layout import Layout
from batchner.model.kernels.plain import AddNorm, Attend, Kernels, Linear


class FlashKernels(Kernels):
    """Needs 16 bits and an Ampere card or later. Nothing here reads `Layout.batch`."""

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        if gelu and bias is not None:
            # cuBLAS applies GELU in its tanh form, within 5e-4 of the exact one.
            return lambda x: torch._addmm_activation(bias, x, weight.t(), use_gelu=True)
        return super().product(weight, bias, gelu)

    def attention(self, block: Attention) -> Attend:
        window = (-1, -1) if block.reach is None else (block.reach, block.reach)

        def attend(q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
            offsets, longest = layout.offsets, layout.longest
            output = varlen_attn(q, k, v, offsets, offsets, longest, longest, window_size=window)
            assert isinstance(output, Tensor)
            return output.flatten(1)

        return attend


class FusedKernels(FlashKernels):
    """Also needs Triton, which torch ships on Linux and which calls the system's C compiler."""

    def add_norm(self, norm: Norm) -> AddNorm:
        from batchner.model.kernels.triton_rows import add_norm

        unfused = super().add_norm(norm)
        weight = self.table(norm.weight)
        bias = torch.zeros_like(weight) if norm.bias is None else self.table(norm.bias)
        eps, pre_norm = norm.eps, norm.pre_norm

        def run(x: Tensor, stream: Tensor | None) -> tuple[Tensor, Tensor]:
            if stream is None or x.dtype != self.dtype:
                return unfused(x, stream)
            return add_norm(x, stream, weight, bias, eps, pre_norm)

        return run


class Fp8Kernels(FusedKernels):
    """Also needs an Ada or Hopper card. Products run in fp8, with a scale for each row."""

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        from batchner.model.kernels.triton_rows import to_fp8

        narrow_weight, weight_scales = (each.t() for each in to_fp8(weight))

        def run(x: Tensor) -> Tensor:
            narrow, scales = to_fp8(x)
            y = torch._scaled_mm(
                narrow,
                narrow_weight,
                scales,
                weight_scales,
                bias,
                out_dtype=self.dtype,
                use_fast_accum=True,
            )
            return nn.functional.gelu(y) if gelu else y

        return run
