"""Picking the fastest forward pass that agrees with the stock model on this machine."""

import logging
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from batchner.errors import UsageError
from batchner.model.batches import Batch
from batchner.model.calibration import activation_ranges
from batchner.model.checkpoint import Checkpoint, load_stock_model, loading
from batchner.model.encoder import Encoder
from batchner.model.forward import Forward, packed_forward, stock_forward
from batchner.model.hardware import Hardware, has_onednn
from batchner.model.kernels import Kernels
from batchner.model.kernels.int8 import Int8Kernels
from batchner.model.kernels.onednn import OneDnnKernels
from batchner.model.weights import UnsupportedModelError, weights_of
from batchner.options import LOSSY_PRECISIONS

log = logging.getLogger(__name__)

STOCK = "stock model"
# Beyond the reach of ModernBERT's local attention.
_PROBE_TOKENS = 72
# The relative error that rounding alone stays well below.
_TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.05, "int8": 0.25, "fp8": 0.25}


def build_forward(checkpoint: Checkpoint, hardware: Hardware, sample: Batch) -> tuple[Forward, str]:
    """A forward pass that never gives non-finite logits, and its name.

    `sample` gives the probe and, for int8, the calibration.
    """
    stock = checkpoint.stock
    # Two sequences show that they are kept apart, and the stock model is slow.
    ends = sample.ids[: sample.offsets[1]], sample.ids[sample.offsets[-2] :]
    probe = Batch.of([ids[:_PROBE_TOKENS] for ids in ends])
    expected = _checked(stock_forward(stock, torch.device("cpu"), torch.float32)(probe))
    finite = _overflow_guard(checkpoint.folder, hardware)
    for name, build in _candidates(stock, hardware, sample):
        try:
            forward = finite(build())
            error = np.linalg.norm(forward(probe) - expected) / (np.linalg.norm(expected) + 1e-9)
        except Exception as failure:  # drivers, compilers and kernels each fail in their own way
            problem = f"it fails here ({type(failure).__name__}: {str(failure)[:200].strip()})"
        else:
            if error <= _TOLERANCES[hardware.precision]:
                return forward, name
            problem = f"its logits differ from the stock model's by {error:.1%}"
        log.warning("Not using the %s: %s.", name, problem)

    if hardware.precision in LOSSY_PRECISIONS:
        raise UsageError(
            f"--precision {hardware.precision} needs the packed encoder, which cannot run "
            "this model here. Use --precision auto."
        )
    return finite(stock_forward(stock, hardware.device, hardware.dtype)), STOCK


def _candidates(
    stock: Any, hardware: Hardware, sample: Batch
) -> Iterator[tuple[str, Callable[[], Forward]]]:
    """Fastest first."""
    try:
        weights = weights_of(stock)
    except UnsupportedModelError as reason:
        log.info("Running the stock model in padded batches: %s.", reason)
        return
    device, dtype = hardware.device, hardware.dtype
    if hardware.precision == "int8":
        kernels = Int8Kernels(dtype, activation_ranges(weights, sample))
        yield "packed encoder", lambda: packed_forward(Encoder(weights, kernels))
        return
    if hardware.has_flash_attention and dtype != torch.float32:
        from batchner.model.graphs import GraphForward
        from batchner.model.kernels.cuda import FlashKernels, Fp8Kernels, FusedKernels

        def graphed(kernels: type[Kernels]) -> Callable[[], Forward]:
            return lambda: GraphForward(Encoder(weights, kernels(device, dtype)), hardware.budget)

        if hardware.precision == "fp8":
            yield "packed encoder in fp8", graphed(Fp8Kernels)
            return
        yield "packed encoder with CUDA graphs and Triton", graphed(FusedKernels)
        yield "packed encoder with CUDA graphs", graphed(FlashKernels)
    plain = OneDnnKernels if device.type == "cpu" and has_onednn(dtype) else Kernels
    yield "packed encoder", lambda: packed_forward(Encoder(weights, plain(device, dtype)))


def _overflow_guard(folder: Path, hardware: Hardware) -> Callable[[Forward], Forward]:
    @cache
    def wider() -> Forward:
        log.warning("Some batches overflow %s and are computed again in fp32.", hardware.precision)
        with loading(str(folder)):
            stock, _ = load_stock_model(folder)
        return stock_forward(stock, hardware.device, torch.float32)

    def guard(forward: Forward) -> Forward:
        def guarded(batch: Batch) -> np.ndarray:
            logits = forward(batch)
            if hardware.precision != "fp32" and not np.isfinite(logits).all():
                logits = wider()(batch)
            return _checked(logits)

        return guarded

    return guard


def _checked(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise UsageError(
            "The model gives non-finite logits (NaN or infinity) even in fp32, so its weights are "
            "damaged or its training diverged. Download or train it again."
        )
    return logits
