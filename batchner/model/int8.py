"""The encoder in 8 bits, on OpenVINO, whose fused kernels are a fifth faster than torch's."""

import os
import threading

import numpy as np

from batchner.errors import UsageError
from batchner.model.batches import Batch
from batchner.model.blocks import Weights
from batchner.model.calibration import activation_ranges
from batchner.model.encoder import Encoder
from batchner.model.hardware import Hardware
from batchner.model.kernels import Layout
from batchner.model.kernels.openvino_graph import GraphKernels, openvino
from batchner.model.weights import UnsupportedModelError

# Padding goes through the products here, so groups are tighter than for attention alone.
_LEAST_FILL = 0.85
_ROW_MULTIPLE = 32


class Int8Forward:
    """A `Forward`."""

    def __init__(self, weights: Weights, hardware: Hardware, sample: Batch) -> None:
        if not all(layer.attention.is_classic and not layer.rotary for layer in weights.layers):
            raise UnsupportedModelError("this family in 8 bits")
        graph = GraphKernels(activation_ranges(weights, sample))
        layout = Layout(graph.mask, 0)
        logits = Encoder(weights, graph)(graph.ids, graph.positions, layout, graph.wanted)
        model = openvino.Model([logits], [graph.ids, graph.positions, graph.mask, graph.wanted])
        settings = {
            "NUM_STREAMS": hardware.streams,
            "INFERENCE_NUM_THREADS": hardware.streams * hardware.threads,
            "INFERENCE_PRECISION_HINT": "bf16" if hardware.dtype.itemsize == 2 else "f32",
            # Several workers on one machine would all pin themselves to the first cores.
            "ENABLE_CPU_PINNING": False,
            # Kernels are kept for each shape that was met: 5,000 of them by default.
            "CPU_RUNTIME_CACHE_CAPACITY": "200",
        }
        self._compiled = openvino.Core().compile_model(model, "CPU", settings)
        self._local, self._process = threading.local(), os.getpid()

    def __call__(self, batch: Batch) -> np.ndarray:
        if os.getpid() != self._process:
            raise UsageError(
                "--precision int8 cannot be used after a fork. Annotate in one process, or start "
                'the others with multiprocessing\'s "spawn" method.'
            )
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        return np.concatenate(
            [self._run(batch.part(g)) for g in batch.groups(least_fill=_LEAST_FILL)]
        )

    def _run(self, group: Batch) -> np.ndarray:
        is_token = group.token_mask()
        ids, positions = np.zeros((2, *is_token.shape), np.int32)
        ids[is_token], positions[is_token] = group.ids, group.positions
        mask = np.where(is_token, np.float32(0), np.float32(-1e30))[:, None, None]
        count = len(group.wanted)
        wanted = np.zeros(count - count % _ROW_MULTIPLE + _ROW_MULTIPLE, np.int32)
        wanted[:count] = np.flatnonzero(is_token)[group.wanted]
        logits: np.ndarray = self._local.request.infer([ids, positions, mask, wanted])[0]
        return logits[0, :count]
