"""The encoder compiled by OpenVINO, whose fused kernels beat torch's on an x86 CPU.

Running a graph needs no torch. `kernels.openvino_graph` writes one down.
"""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable

import numpy as np

from batchner.concurrency import fork_detector
from batchner.errors import UsageError
from batchner.model.batches import Batch, Forward
from batchner.model.hardware import Hardware
from batchner.model.runner import built_on_first_use

# OpenVINO reports its own import over the network if it can load this package.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402

__all__ = ["CompiledForward", "openvino"]

# Only attention sees padding, so very uneven sequences can go together.
_LEAST_FILL = 0.4
# Kernels are generated anew for each shape; a few spare rows cost less.
_TOKEN_MULTIPLE, _LENGTH_MULTIPLE, _WANTED_MULTIPLE = 8, 16, 32
# OpenVINO's threads do not survive a fork, and a child would wait for them for ever.
_is_forked = fork_detector()


class CompiledForward:
    """A `Forward`. A forked process runs `on_torch()` instead."""

    def __init__(
        self,
        make_graph: Callable[[], openvino.Model],
        hardware: Hardware,
        on_torch: Callable[[], Forward],
    ) -> None:
        self._is_int8 = hardware.precision == "int8"
        self._on_torch = built_on_first_use(on_torch)
        if self._needs_torch():
            return
        self.graph = make_graph()
        settings = {
            "NUM_STREAMS": hardware.streams,
            "INFERENCE_NUM_THREADS": hardware.cores,
            "INFERENCE_PRECISION_HINT": "bf16" if hardware.float_precision == "bf16" else "f32",
            # Several workers on one machine would all pin themselves to the first cores.
            "ENABLE_CPU_PINNING": False,
            # Kernels are kept for each shape that was met: 5,000 of them by default.
            "CPU_RUNTIME_CACHE_CAPACITY": "200",
        }
        self._compiled = openvino.Core().compile_model(self.graph, "CPU", settings)
        self._local = threading.local()
        _ALIVE.add(self)
        # The first run lays out the weights. That is part of loading, and no measure of speed.
        self(Batch.of([np.zeros(1)]))

    def __call__(self, batch: Batch) -> np.ndarray:
        if self._needs_torch():
            return self._on_torch(batch)
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        return np.concatenate(
            [self._run(batch.part(g)) for g in batch.groups(2 * _LENGTH_MULTIPLE, _LEAST_FILL)]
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
        is_token = np.pad(is_token, [(0, 0), (0, -is_token.shape[1] % _LENGTH_MULTIPLE)])
        grid = np.zeros(is_token.shape, np.int32)
        grid[is_token] = np.arange(len(group.ids))
        mask = np.where(is_token, np.float32(0), np.float32(-1e30))[:, None, None]
        ids, positions, cells = (
            _padded(each, _TOKEN_MULTIPLE)
            for each in (group.ids, group.positions, np.flatnonzero(is_token))
        )
        wanted = _padded(group.wanted, _WANTED_MULTIPLE)
        inputs = [ids[None], positions[None], grid, cells, mask, wanted]
        logits: np.ndarray = self._local.request.infer(inputs)[0]
        return logits[0, : len(group.wanted)]


def _padded(indices: np.ndarray, multiple: int) -> np.ndarray:
    spare = -len(indices) % multiple if len(indices) else multiple
    return np.pad(indices.astype(np.int32), (0, spare))


def _never_free_inherited() -> None:
    """Freeing a compiled model joins its threads, which would hang a child as it exits."""
    for forward in _ALIVE:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(forward))


_ALIVE: weakref.WeakSet[CompiledForward] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_inherited)
