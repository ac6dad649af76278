"""The encoder compiled by OpenVINO, whose fused kernels beat torch's on an x86 CPU."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable

import numpy as np
import torch

from batchner.concurrency import fork_detector
from batchner.errors import UsageError
from batchner.model.batches import Batch
from batchner.model.blocks import Weights
from batchner.model.encoder import Encoder
from batchner.model.forward import Forward, built_on_first_use
from batchner.model.hardware import Hardware
from batchner.model.int8 import activation_ranges
from batchner.model.kernels import Kernels, Packing
from batchner.model.kernels.openvino_graph import GraphKernels, Int8GraphKernels, openvino

# Padding goes through the products here, so groups are tighter than for attention alone.
_LEAST_FILL = 0.85
_ROW_MULTIPLE = 32
# OpenVINO's threads do not survive a fork, and a child would wait for them for ever.
_is_forked = fork_detector()


class CompiledForward:
    """A `Forward`. `sample` calibrates int8; a forked process runs `on_torch()` instead."""

    def __init__(
        self, weights: Weights, hardware: Hardware, sample: Batch, on_torch: Callable[[], Forward]
    ) -> None:
        self._is_int8 = hardware.precision == "int8"
        self._on_torch = built_on_first_use(on_torch)
        if self._needs_torch():
            return
        in_bf16 = hardware.dtype.itemsize == 2
        # In fp32, OpenVINO's product with a fused activation is a fifth slower than its best.
        graph = GraphKernels(fuses_gelu=in_bf16)
        if self._is_int8:
            graph = Int8GraphKernels(activation_ranges(weights, sample))
        encoder, self._classifier = Encoder(weights, graph), None
        if in_bf16:
            # OpenVINO would round the last product too, and logits to steps of up to 1/16.
            encoder.classifier = lambda stream: stream
            self._classifier = Kernels(hardware.device, hardware.dtype).exact_linear(
                weights.classifier
            )
        output = encoder(graph.ids, graph.positions, Packing(graph.mask, 0), graph.wanted)
        model = openvino.Model([output], [graph.ids, graph.positions, graph.mask, graph.wanted])
        settings = {
            "NUM_STREAMS": hardware.streams,
            "INFERENCE_NUM_THREADS": hardware.cores,
            "INFERENCE_PRECISION_HINT": "bf16" if in_bf16 else "f32",
            # Several workers on one machine would all pin themselves to the first cores.
            "ENABLE_CPU_PINNING": False,
            # Kernels are kept for each shape that was met: 5,000 of them by default.
            "CPU_RUNTIME_CACHE_CAPACITY": "200",
        }
        self._compiled = openvino.Core().compile_model(model, "CPU", settings)
        self._local = threading.local()
        _ALIVE.add(self)

    def __call__(self, batch: Batch) -> np.ndarray:
        if self._needs_torch():
            return self._on_torch(batch)
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        return np.concatenate(
            [self._run(batch.part(g)) for g in batch.groups(least_fill=_LEAST_FILL)]
        )

    def _needs_torch(self) -> bool:
        if _is_forked() and self._is_int8:
            raise UsageError(
                "--precision int8 cannot be used after a fork. Annotate in one process, or start "
                'the others with multiprocessing\'s "spawn" method.'
            )
        return _is_forked()

    def _run(self, group: Batch) -> np.ndarray:
        is_token = group.token_mask()
        ids, positions = np.zeros((2, *is_token.shape), np.int32)
        ids[is_token], positions[is_token] = group.ids, group.positions
        mask = np.where(is_token, np.float32(0), np.float32(-1e30))[:, None, None]
        count = len(group.wanted)
        wanted = np.zeros(count - count % _ROW_MULTIPLE + _ROW_MULTIPLE, np.int32)
        wanted[:count] = np.flatnonzero(is_token)[group.wanted]
        rows: np.ndarray = self._local.request.infer([ids, positions, mask, wanted])[0][0, :count]
        return self._classifier(torch.from_numpy(rows)).numpy() if self._classifier else rows


def _never_free_inherited() -> None:
    """Freeing a compiled model joins its threads, which would hang a child as it exits."""
    for forward in _ALIVE:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(forward))


_ALIVE: weakref.WeakSet[CompiledForward] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_inherited)
