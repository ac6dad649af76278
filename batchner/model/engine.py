"""Picking the fastest forward pass that agrees with the stock model on this machine."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from batchner.errors import BatchnerError, UsageError
from batchner.model.batches import Batch
from batchner.model.blocks import Weights
from batchner.model.checkpoint import Checkpoint, load_lean_model, loading
from batchner.model.encoder import Encoder
from batchner.model.forward import Forward, packed_forward, stock_forward
from batchner.model.hardware import Hardware, has_onednn, torch_threads
from batchner.model.kernels import Kernels
from batchner.model.kernels.onednn import OneDnnKernels
from batchner.model.overflow import overflow_guard, require_finite
from batchner.model.probe import Probe, relative_error
from batchner.model.weights import UnsupportedModelError, weights_of
from batchner.options import LOSSY_PRECISIONS

log = logging.getLogger(__name__)

STOCK = "stock model"
_SAME_IN_FP32 = 1e-4
# A narrower model is so fast already that compiling it would cost most jobs more than it saves.
_NARROWEST_COMPILED = 256
_CPU = torch.device("cpu")


def build_forward(checkpoint: Checkpoint, hardware: Hardware, sample: Batch) -> tuple[Forward, str]:
    """A forward pass that never gives non-finite logits, and its name.

    `sample` gives the probe and, for int8, the calibration.
    """
    # The guard outlives this call, and must not keep the checkpoint's weights alive.
    folder = checkpoint.folder
    with loading(str(folder)):
        probe = Probe(checkpoint, sample)
    require_finite(probe.expected)

    def stock_in_fp32() -> Forward:
        # Afresh, because the checkpoint's own weights may have been narrowed.
        with loading(str(folder)):
            stock, _ = load_lean_model(folder)
        return _stock(stock, hardware.device, torch.float32, probe.batch)

    candidates = list(_packed(checkpoint.stock, hardware, sample))
    if hardware.precision not in LOSSY_PRECISIONS:
        as_asked = partial(_stock, checkpoint.stock, hardware.device, hardware.dtype, probe.batch)
        candidates.append((STOCK, as_asked))
        if hardware.precision != "fp32":
            candidates.append((f"{STOCK} in fp32", stock_in_fp32))

    for name, build in candidates:
        try:
            with torch_threads(hardware.cores):
                forward = build()
            problem = probe.fault_of(forward, hardware.precision)
        except UsageError:
            raise
        except Exception as failure:  # drivers, compilers and kernels each fail in their own way
            problem = f"it fails here ({type(failure).__name__}: {str(failure)[:200].strip()})"
        if problem is None:
            return overflow_guard(forward, hardware.precision, stock_in_fp32), name
        log.warning("Not using the %s: %s.", name, problem)

    if hardware.precision in LOSSY_PRECISIONS:
        raise UsageError(
            f"--precision {hardware.precision} needs the packed encoder, which cannot run "
            "this model here. Use --precision auto."
        )
    raise BatchnerError(
        f"The model cannot run on {hardware.device}: {problem}. Check that the device has memory "
        "to spare and that this build of torch supports it, or choose another with --device."
    )


def _packed(
    stock: Any, hardware: Hardware, sample: Batch
) -> Iterator[tuple[str, Callable[[], Forward]]]:
    """Fastest first."""
    try:
        weights = weights_of(stock)
    except UnsupportedModelError as reason:
        log.info("Running the stock model in padded batches: %s.", reason)
        return
    device, dtype = hardware.device, hardware.dtype

    def on_torch() -> Forward:
        return packed_forward(Encoder(weights, _torch_kernels(device, dtype)))

    def on_openvino() -> Forward:
        from batchner.model.compiled import CompiledForward

        return CompiledForward(weights, hardware, sample, on_torch)

    if _is_for_openvino(weights, hardware):
        yield "packed encoder on OpenVINO", on_openvino
    if hardware.has_flash_attention and dtype != torch.float32 and weights.is_classic:
        from batchner.model.graphs import GraphForward
        from batchner.model.kernels.cuda import FlashKernels, Fp8Kernels, FusedKernels

        def graphed(kernels: type[Kernels]) -> Forward:
            # Triton launches on the current device, wherever its tensors are.
            with torch.cuda.device(device):
                return GraphForward(Encoder(weights, kernels(device, dtype)), hardware.budget)

        if hardware.precision == "fp8":
            yield "packed encoder in fp8", partial(graphed, Fp8Kernels)
            return
        yield "packed encoder with CUDA graphs and Triton", partial(graphed, FusedKernels)
        yield "packed encoder with CUDA graphs", partial(graphed, FlashKernels)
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


def _torch_kernels(device: torch.device, dtype: torch.dtype) -> Kernels:
    # torch's own fp32 products are the faster ones with AVX2, but may not use AVX-512.
    is_faster = dtype != torch.float32 or torch.backends.cpu.get_cpu_capability() == "AVX512"
    suits_onednn = device.type == "cpu" and has_onednn(dtype) and is_faster
    return (OneDnnKernels if suits_onednn else Kernels)(device, dtype)


def _stock(stock: Any, device: torch.device, dtype: torch.dtype, probe: Batch) -> Forward:
    """Convolutions read padding despite the mask, so that a text would depend on its neighbours."""
    ids = probe.ids[: probe.offsets[1]]
    uneven = Batch.of([ids, ids[:-1]])
    padded, alone = (stock_forward(stock, _CPU, torch.float32, p)(uneven) for p in (True, False))
    return stock_forward(stock, device, dtype, relative_error(padded, alone) < _SAME_IN_FP32)
