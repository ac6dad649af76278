"""The range of each activation, which 8-bit products need to know in advance.

It is measured on a text that ships with batchner and not on the corpus, so that every run and
shard of a job comes to the same ranges without sharing anything.
"""

import uuid
from contextlib import suppress
from importlib.resources import files

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from batchner.model.batches import Batch
from batchner.model.blocks import Mlp, Weights
from batchner.model.digest import weights_digest
from batchner.model.encoder import Encoder
from batchner.model.forward import packed_forward
from batchner.model.kernels.onednn import OneDnnKernels
from batchner.model.kernels.plain import Linear
from batchner.startup import cache_folder


def calibration_texts() -> list[str]:
    return (files(__package__) / "calibration.txt").read_text("utf-8").splitlines()


def activation_ranges(weights: Weights, sample: Batch) -> list[Tensor]:
    """For each product of the encoder, the low, high and mean of every input channel."""
    cached = cache_folder() / f"ranges-{_key(weights, sample)}.safetensors"
    with suppress(OSError, SafetensorError):
        stored = load_file(cached)
        return [stored[str(index)] for index in range(len(stored))]

    recorder = _Recorder()
    packed_forward(Encoder(weights, recorder))(sample)
    # A home folder that cannot be written costs a second at each start, and nothing else.
    with suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        temporary = cached.with_suffix(f".{uuid.uuid4().hex}")
        temporary.write_bytes(save({str(i): each for i, each in enumerate(recorder.ranges)}))
        temporary.replace(cached)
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


def _key(weights: Weights, sample: Batch) -> str:
    """Training moves every row, so one row of each matrix tells checkpoints apart."""
    products = [weights.projection] if weights.projection else []
    for layer in weights.layers:
        assert isinstance(layer.mlp, Mlp)
        products += [*layer.qkv, layer.out, layer.mlp.up, layer.mlp.down]
    rows = [weights.words[sample.ids], *(product.weight[0] for product in products)]
    return weights_digest(rows, sample.ids.tobytes())
