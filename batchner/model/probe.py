"""Checking a forward pass against the stock model in fp32."""

import numpy as np
import torch

from batchner.model.batches import Batch
from batchner.model.checkpoint import Checkpoint, has_experts
from batchner.model.forward import Forward, stock_forward
from batchner.model.hardware import torch_threads

# Beyond the reach of ModernBERT's local attention.
_TOKENS = 72
# The stock model widens every expert that a token meets.
_TOKENS_WITH_EXPERTS = 32
# The relative error that rounding alone stays well below.
_TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.05, "int8": 0.25, "fp8": 0.25}
# Where a router finds two experts nearly equal, rounding alone sends the token to the other one.
# Such tokens are left out, but they also disturb their neighbours.
_REROUTED_SHARE = 0.4
_TOLERANCE_FACTOR_WITH_EXPERTS = 3


class Probe:
    """Runs on one thread: on a busy machine, several would wait for each other at every step."""

    def __init__(self, checkpoint: Checkpoint, sample: Batch) -> None:
        # Two sequences show that they are kept apart, and the stock model is slow.
        ends = sample.ids[: sample.offsets[1]], sample.ids[sample.offsets[-2] :]
        self._has_experts = has_experts(checkpoint.config)
        length = _TOKENS_WITH_EXPERTS if self._has_experts else _TOKENS
        self.batch = Batch.of([ids[:length] for ids in ends])
        stock = stock_forward(checkpoint.stock, torch.device("cpu"), torch.float32, pads=False)
        with torch_threads(1):
            self.expected = stock(self.batch)

    def fault_of(self, forward: Forward, precision: str) -> str | None:
        with torch_threads(1):
            found = forward(self.batch)
        if not np.isfinite(found).all():
            return f"its logits are not finite in {precision}"
        spared, tolerance = 0.0, _TOLERANCES[precision]
        if self._has_experts:
            spared, tolerance = _REROUTED_SHARE, tolerance * _TOLERANCE_FACTOR_WITH_EXPERTS
        if (error := relative_error(found, self.expected, spared)) > tolerance:
            return f"its logits differ from the stock model's by {error:.1%}"
        return None


def relative_error(found: np.ndarray, expected: np.ndarray, spared: float = 0) -> float:
    """Leaves out the `spared` share of tokens that differ most."""
    errors = np.sort(np.linalg.norm(found - expected, axis=1))
    kept = errors[: len(errors) - int(spared * len(errors))]
    return float(np.linalg.norm(kept) / (np.linalg.norm(expected) + 1e-9))
