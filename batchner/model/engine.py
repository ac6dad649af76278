"""Picking the fastest forward pass that agrees with the stock model on this machine."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from batchner.errors import BatchnerError, UsageError
from batchner.model.batches import KNOWN_TOKENS, Batch, Forward
from batchner.model.blocks import Weights
from batchner.model.checkpoint import Checkpoint, loading, longest_window
from batchner.model.encoder import Encoder
from batchner.model.forward import packed_forward, stock_forward
from batchner.model.graphs import GraphForward, graph_sizes
from batchner.model.hardware import Hardware, torch_kernels, torch_threads
from batchner.model.kernels import Kernels
from batchner.model.kernels.cuda import FlashKernels, Fp8Kernels, FusedKernels
from batchner.model.parity import GivingWay, GpuParityCheck, ParityCheck, fault_from, relative_error
from batchner.model.runner import COMPILED, OverflowGuard, require_finite
from batchner.model.weights import UnsupportedModelError, weights_of
from batchner.options import LOSSY_PRECISIONS

log = logging.getLogger(__name__)

STOCK = "stock model"
_SAME_IN_FP32 = 1e-4
_USUAL_WINDOW = 512
# A narrower model is so fast already that compiling it would cost most jobs more than it saves.
_NARROWEST_COMPILED = 256
_CPU = torch.device("cpu")


def build_forward(
    checkpoint: Checkpoint,
    hardware: Hardware,
    sample: Batch,
    window: int = _USUAL_WINDOW,
    proven: str | None = None,
) -> tuple[OverflowGuard, str]:
    """A forward pass that never gives non-finite logits, and its name.

    `sample` serves to check it and to calibrate int8. A GPU is checked at `window` too.
    `proven` names the pass that an earlier check chose. If that is the fastest, it needs no other.
    """
    in_fp32 = partial(_stock_in_fp32, checkpoint.folder, checkpoint.load_afresh, hardware, sample)
    if proven:
        for name, build in islice(_candidates(checkpoint.stock, hardware, sample, in_fp32), 1):
            if name == proven:
                with torch_threads(hardware.cores):
                    return OverflowGuard(build(), hardware.precision, in_fp32), name
    with loading(str(checkpoint.folder)):
        if hardware.on_gpu:
            window = min(window, longest_window(checkpoint.config) or window)
            sizes = graph_sizes(hardware.budget)
            check: ParityCheck = GpuParityCheck(checkpoint, sample, window, sizes)
        else:
            check = ParityCheck(checkpoint, sample)
    require_finite(check.expected)
    paths = _Paths(checkpoint, hardware, sample, check, in_fp32)
    forward, name = paths.first_sound(checkpoint.stock)
    if hardware.on_gpu:
        forward = GivingWay((forward, name), paths.checked, paths.following)
    return OverflowGuard(forward, hardware.precision, in_fp32), name


class _Paths:
    """The ways to run one checkpoint, each of which gets one chance.

    It lasts as long as the job, and so loads the weights again where it could have kept them.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        hardware: Hardware,
        sample: Batch,
        check: ParityCheck,
        in_fp32: Callable[[], Forward],
    ) -> None:
        self._folder, self._load_afresh = checkpoint.folder, checkpoint.load_afresh
        self._hardware, self._sample, self._check = hardware, sample, check
        self._in_fp32 = in_fp32
        self._tried: set[str] = set()
        self._last_fault = "its last path has failed"

    def first_sound(self, stock: Any) -> tuple[Forward, str]:
        hardware = self._hardware
        for name, build in _candidates(stock, hardware, self._sample, self._in_fp32):
            if name in self._tried:
                continue
            self._tried.add(name)
            try:
                with torch_threads(hardware.cores):
                    forward = build()
                fault = self._check.fault_of(forward, hardware.precision)
            except UsageError:
                raise
            except Exception as failure:  # drivers, compilers and kernels each fail in their way
                fault = fault_from(failure)
            if fault is None:
                return forward, name
            self._last_fault = fault
            log.warning("Not using the %s: %s.", name, fault)

        if hardware.precision in LOSSY_PRECISIONS:
            raise UsageError(
                f"--precision {hardware.precision} needs the packed encoder, which cannot run "
                "this model here. Use --precision auto."
            )
        raise BatchnerError(
            f"The model cannot run on {hardware.device}: {self._last_fault}. "
            "Check that the device has memory to spare and that this build of torch supports it, "
            "or choose another with --device."
        )

    def following(self) -> tuple[Forward, str]:
        """Once a job is under way, more bits than were asked for are better than stopping."""
        if self._hardware.precision in LOSSY_PRECISIONS:
            self._hardware = replace(self._hardware, precision="fp16")
        with loading(str(self._folder)):
            stock = self._load_afresh()
        return self.first_sound(stock)

    def checked(self, forward: Forward, batch: Batch) -> tuple[np.ndarray, str | None]:
        return self._check.checked(forward, batch, self._hardware.precision)


def _candidates(
    stock: Any, hardware: Hardware, sample: Batch, in_fp32: Callable[[], Forward]
) -> Iterator[tuple[str, Callable[[], Forward]]]:
    """Fastest first."""
    yield from _packed(stock, hardware, sample)
    if hardware.precision not in LOSSY_PRECISIONS:
        yield STOCK, partial(_stock, stock, hardware.device, hardware.dtype, sample)
        if hardware.precision != "fp32":
            yield f"{STOCK} in fp32", in_fp32


def _packed(
    stock: Any, hardware: Hardware, sample: Batch
) -> Iterator[tuple[str, Callable[[], Forward]]]:
    try:
        weights = weights_of(stock)
    except UnsupportedModelError as reason:
        log.info("Running the stock model in padded batches: %s.", reason)
        return
    device, dtype = hardware.device, hardware.dtype

    def on_torch() -> Forward:
        return packed_forward(Encoder(weights, torch_kernels(device, dtype)))

    def on_openvino() -> Forward:
        from batchner.model.compiled import CompiledForward
        from batchner.model.kernels.openvino_graph import graph_of

        return CompiledForward(partial(graph_of, weights, hardware, sample), hardware, on_torch)

    if _is_for_openvino(weights, hardware):
        yield COMPILED, on_openvino
    if hardware.has_flash_attention and dtype != torch.float32 and weights.is_classic:

        def graphed(kernels: type[Kernels]) -> Forward:
            return GraphForward(Encoder(weights, kernels(device, dtype)), hardware.budget)

        def on_flash() -> Forward:
            return packed_forward(Encoder(weights, FlashKernels(device, dtype)))

        if hardware.precision == "fp8":
            yield "packed encoder with CUDA graphs in fp8", partial(graphed, Fp8Kernels)
            return
        yield "packed encoder with CUDA graphs", partial(graphed, FusedKernels)
        yield "packed encoder with flash attention", on_flash
    if hardware.precision not in LOSSY_PRECISIONS:
        yield "packed encoder", on_torch


def _is_for_openvino(weights: Weights, hardware: Hardware) -> bool:
    """By the model and the machine alone, so that results never depend on a job's size."""
    if any(layer.rotary for layer in weights.layers):
        return False
    if hardware.precision == "int8":
        # The grid of 8-bit steps is known to suit only BERT's kind of activations.
        return all(layer.attention.is_classic for layer in weights.layers)
    return hardware.has_openvino and weights.classifier.in_features >= _NARROWEST_COMPILED


def _stock(stock: Any, device: torch.device, dtype: torch.dtype, sample: Batch) -> Forward:
    """Convolutions read padding despite the mask, so that a text would depend on its neighbours."""
    ids = sample.ids[: sample.offsets[1]][:KNOWN_TOKENS]
    uneven = Batch.of([ids, ids[:-1]])
    padded, alone = (stock_forward(stock, _CPU, torch.float32, p)(uneven) for p in (True, False))
    return stock_forward(stock, device, dtype, relative_error(padded, alone) < _SAME_IN_FP32)


def _stock_in_fp32(
    folder: Path, load_afresh: Callable[[], Any], hardware: Hardware, sample: Batch
) -> Forward:
    # The checkpoint's own weights may have been narrowed.
    with loading(str(folder)):
        stock = load_afresh()
    return _stock(stock, hardware.device, torch.float32, sample)
