"""CPU products in 8 bits through oneDNN, with a step and an offset for each input channel."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from batchner.model.kernels.onednn import TYPICAL_ROWS, OneDnnKernels
from batchner.model.kernels.plain import Linear, joined

# Added to a float32, this leaves the rounded value in the lowest bits: faster than a cast.
_ROUNDER = 1.5 * 2**23
_MARGIN = 1.2
# The room that a typical channel gets beyond its calibrated range. A neuron of the feed-forward
# block needs more, since it may fire only on words that the calibration did not have.
_HEADROOM, _NEURON_HEADROOM = 1.25, 2.0


class Int8Kernels(OneDnnKernels):
    """`ranges` holds the low, high and mean of each product's inputs, in order of creation."""

    def __init__(self, dtype: torch.dtype, ranges: Iterable[Tensor]) -> None:
        super().__init__(torch.device("cpu"), dtype)
        self._ranges = iter(ranges)
        # Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights overflow.
        self._weight_limit = 127 if torch.cpu._is_vnni_supported() else 63

    def linear(self, parts: list[nn.Linear], gelu: bool = False) -> Linear:
        weight, bias = joined(parts, self.device, torch.float32)
        low, high, mean = next(self._ranges)
        steps, zeros = _input_grid(weight, low, high)

        scaled = weight * steps
        scales = scaled.abs().amax(1).clamp_(min=1e-12) / self._weight_limit
        rounded = scaled.div_(scales[:, None]).round_()
        # Takes out the offsets, and the error that rounding the weights makes on average.
        shift = weight @ mean - scales * (rounded @ (mean / steps + zeros))
        shift += 0 if bias is None else bias

        packed = torch.ops.onednn.qlinear_prepack(
            rounded.to(torch.int8), [TYPICAL_ROWS, len(steps)]
        )
        operands = (1.0, 0, packed, scales, torch.zeros(len(scales), dtype=torch.int64), shift)
        ending: tuple[object, ...] = (
            1.0,
            0,
            self.dtype,
            "gelu" if gelu else "none",
            [],
            "none" if gelu else "",
        )
        multiply = torch.ops.onednn.qlinear_pointwise.default
        factors, offsets = 1 / steps, zeros + _ROUNDER

        def run(x: Tensor) -> Tensor:
            levels = x.to(torch.float32, copy=True)
            torch.addcmul(offsets, levels, factors, out=levels).clamp_(_ROUNDER, _ROUNDER + 255)
            result: Tensor = multiply(levels.view(torch.int32).to(torch.uint8), *operands, *ending)
            return result

        return run


def _input_grid(weight: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's step and zero level. A coarser step spares the weights that it meets."""
    spans = (high - low) * _MARGIN
    spans = spans.clamp(min=float(spans.median()) / 2 + 1e-6)
    balance = (spans / weight.abs().amax(0).clamp_(min=1e-6)).sqrt()
    is_neuron = weight.shape[1] > weight.shape[0]
    headroom = _NEURON_HEADROOM if is_neuron else _HEADROOM
    steps = torch.maximum(spans, balance / balance.median() * spans.median() * headroom) / 255
    centred = ((255 - (high + low) / steps) / 2).round()
    # GELU hardly goes below zero, so its levels are better spent above.
    return steps, torch.minimum(centred, (-low.min() * _MARGIN / steps).ceil())
