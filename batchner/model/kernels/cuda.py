"""The encoder's operations on NVIDIA cards. Each class adds one requirement to the last."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from batchner.model.blocks import Attention, Mlp, Norm
from batchner.model.kernels.attention import Packing
from batchner.model.kernels.plain import AddNorm, Attend, Kernels, Linear


class FlashKernels(Kernels):
    """Needs 16 bits and an Ampere card or later."""

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        if gelu and bias is not None:
            # cuBLAS applies GELU in its tanh form, within 5e-4 of the exact one.
            return lambda x: torch._addmm_activation(bias, x, weight.t(), use_gelu=True)
        return super().product(weight, bias, gelu)

    def attention(self, block: Attention) -> Attend:
        reach = -1 if block.reach is None else block.reach

        def attend(q: Tensor, k: Tensor, v: Tensor, packing: Packing) -> Tensor:
            offsets, longest = packing.offsets.int(), packing.longest
            # Not `varlen_attn`, whose backend changes with torch's release and the batch's length.
            output: Tensor = torch.ops.aten._flash_attention_forward(
                *(q, k, v, offsets, offsets, longest, longest),
                dropout_p=0.0,
                is_causal=False,
                return_debug_mask=False,
                scale=block.scale,
                window_size_left=reach,
                window_size_right=reach,
            )[0]
            return output.flatten(1)

        return attend


class FusedKernels(FlashKernels):
    """Also needs Triton, which torch ships on Linux and which calls the system's C compiler.

    Every launch depends on the number of rows alone, so a CUDA graph can replay it.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self.normed_dtype = dtype

    def attention(self, block: Attention) -> Attend:
        from batchner.model.kernels.triton_kernels import attend

        return lambda q, k, v, packing: attend(
            q, k, v, packing.bounds(block.reach, len(q)), block.scale
        )

    def add_norm(self, norm: Norm) -> AddNorm:
        from batchner.model.kernels.triton_kernels import add_norm

        unfused = super().add_norm(norm)
        weight = self.table(norm.weight)
        bias = torch.zeros_like(weight) if norm.bias is None else self.table(norm.bias)
        eps, pre_norm = norm.eps, norm.pre_norm

        def run(x: Tensor, stream: Tensor | None) -> tuple[Tensor, Any]:
            if stream is None:
                return unfused(x, stream)
            return add_norm(x, stream, weight, bias, eps, pre_norm, self.normed_dtype)

        return run


class Fp8Kernels(FusedKernels):
    """Also needs an Ada or Hopper card. Add-norm and GELU give `Fp8Rows` in place of tensors.

    A product runs in fp8 if its input arrives so. That leaves the one after attention in 16
    bits: a pass to narrow its input would cost about what that small product would save.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self.normed_dtype = torch.float8_e4m3fn
        # Products give bf16, which every card and build can; the stream needs more digits.
        self.stream_dtype = torch.float16

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        in_16_bits = super().product(weight, bias, gelu)
        peaks = weight.float().abs().amax(1, keepdim=True).clamp(min=1e-12)
        scales = peaks / torch.finfo(self.normed_dtype).max
        narrow = (weight / scales).to(self.normed_dtype)

        def run(x: Any) -> Tensor:
            if isinstance(x, Tensor):
                return in_16_bits(x)
            y = torch._scaled_mm(
                *(x.values, narrow.t(), x.scales, scales.view(1, -1), bias),
                out_dtype=self.dtype,
                use_fast_accum=True,
            )
            return functional.gelu(y) if gelu else y

        return run

    def mlp(self, block: Mlp) -> Linear:
        from batchner.model.kernels.triton_kernels import gelu_to_fp8

        up, gated = self.linear([block.up]), block.gated
        down: Any = self.linear([block.down])
        return lambda x: down(gelu_to_fp8(up(x), gated))
