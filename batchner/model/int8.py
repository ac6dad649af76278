"""Linear layers in 8 bits, with a step and an offset for each input channel.

These need the range of each activation in advance. It is measured on a text that ships with
batchner and not on the corpus, so that every run and shard of a job comes to the same ranges
without sharing anything.
"""

from dataclasses import dataclass
from importlib.resources import files

import torch
from torch import Tensor

from batchner.model.batches import Batch
from batchner.model.blocks import Weights
from batchner.model.encoder import Encoder
from batchner.model.forward import packed_forward
from batchner.model.kernels.plain import Linear, OneDnnKernels

_MARGIN = 1.2
# The room that a typical channel gets beyond its calibrated range. A neuron of the feed-forward
# block needs more, since it may fire only on words that the calibration did not have.
_HEADROOM, _NEURON_HEADROOM = 1.25, 2.7


@dataclass(frozen=True)
class Quantized:
    """Computes `round(x * factors + zeros) @ weight.T * scales + shift`, rounding into 0..255."""

    factors: Tensor
    zeros: Tensor
    weight: Tensor
    scales: Tensor
    shift: Tensor


def quantize(weight: Tensor, bias: Tensor | None, input_range: Tensor) -> Quantized:
    """`input_range` holds the low, high and mean of each input channel."""
    low, high, mean = input_range
    steps, zeros = _input_grid(weight, low, high)
    # Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights overflow.
    limit = 127 if torch.cpu._is_vnni_supported() else 63
    scaled = weight * steps
    scales = scaled.abs().amax(1).clamp_(min=1e-12) / limit
    rounded = scaled.div_(scales[:, None]).round_()
    # Takes out the offsets, and the error that rounding the weights makes on average.
    shift = weight @ mean - scales * (rounded @ (mean / steps + zeros))
    shift += 0 if bias is None else bias
    return Quantized(1 / steps, zeros, rounded.to(torch.int8), scales, shift)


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


def calibration_texts() -> list[str]:
    return (files(__package__) / "calibration.txt").read_text("utf-8").splitlines()


def activation_ranges(weights: Weights, sample: Batch) -> list[Tensor]:
    """For each product of the encoder, the low, high and mean of every input channel."""
    recorder = _Recorder()
    packed_forward(Encoder(weights, recorder))(sample)
    return recorder.ranges


class _Recorder(OneDnnKernels):
    def __init__(self) -> None:
        super().__init__(torch.device("cpu"), torch.float32)
        self.ranges: list[Tensor] = []

    def product(self, weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
        multiply, index = super().product(weight, bias, gelu), len(self.ranges)
        self.ranges.append(torch.empty(0))

        def run(x: Tensor) -> Tensor:
            self.ranges[index] = torch.stack([x.amin(0), x.amax(0), x.mean(0)])
            return multiply(x)

        return run
