"""Replaying the encoder from CUDA graphs, so that a batch costs the host one launch."""

import logging
import threading
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from batchner.model.batches import Batch
from batchner.model.encoder import Encoder
from batchner.model.kernels import Packing

log = logging.getLogger(__name__)

# Most batches are full. Each buffer's last one is not, and these waste an eighth of a batch on it.
_SHARES_OF_BUDGET = (1, 3 / 4, 1 / 2, 1 / 4, 1 / 16)
_ROW_MULTIPLE = 128
# One for all models: starting a capture synchronizes the device, which would break another.
_QUEUEING = threading.Lock()


def graph_sizes(budget: int) -> list[int]:
    """In rows, largest first."""
    return sorted({_round_up(int(share * budget)) for share in _SHARES_OF_BUDGET}, reverse=True)


def fill(inputs: np.ndarray, batch: Batch) -> None:
    """Writes a batch to (4, rows) integers. Spare rows lie in no sequence, and are not wanted."""
    ids, positions, wanted, ends = inputs
    inputs[:] = 0
    ids[: len(batch.ids)] = batch.ids
    positions[: len(batch.ids)] = batch.positions
    wanted[: len(batch.wanted)] = batch.wanted
    ends[:] = len(batch.ids)
    ends[: len(batch.lengths)] = batch.offsets[1:]


def logits_of(encoder: Encoder, inputs: Tensor) -> Tensor:
    """The wanted rows first, so that only they need to leave the device."""
    ids, positions, wanted, ends = inputs
    packing = Packing(torch.nn.functional.pad(ends, (1, 0)), longest=len(ids))
    return encoder(ids, positions, packing).index_select(0, wanted)


@dataclass(frozen=True)
class _Graph:
    launches: torch.cuda.CUDAGraph
    inputs: Tensor
    logits: Tensor


class GraphForward:
    """A `Forward`. Callers queue their batches one at a time, then wait side by side.

    All graphs are captured here, at load. A batch replays the smallest that holds it, and so
    needs no memory of its own on the device.
    """

    def __init__(self, encoder: Encoder, budget: int) -> None:
        self._encoder = encoder
        self._device = encoder.kernels.device
        self._stream = torch.cuda.Stream(self._device)
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        self._graphs: dict[int, _Graph] = {}
        # The same for every graph, since memory is reused only on the stream that freed it.
        capturing = torch.cuda.Stream(self._device)
        # Triton launches on the current device, wherever its tensors are.
        with _QUEUEING, torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            # Largest first, so that the others fit in the memory that it leaves behind.
            for rows in graph_sizes(budget):
                try:
                    self._graphs[rows] = self._capture(rows, capturing)
                except torch.OutOfMemoryError:
                    log.info("The GPU has no room for a graph of %d tokens.", rows)

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> np.ndarray:
        holding = (rows for rows in self._graphs if rows >= len(batch.ids))
        rows = min(holding, default=_round_up(len(batch.ids)))
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            pinned = torch.empty((4, rows), dtype=torch.int32, pin_memory=True)
            fill(pinned.numpy(), batch)
            with _QUEUEING:
                # A non-blocking copy to the host lands in pinned memory.
                result = self._queue(pinned)[: len(batch.wanted)].to("cpu", non_blocking=True)
                done = torch.cuda.Event(blocking=True)
                done.record()
        done.synchronize()
        return result.numpy().copy()

    def _queue(self, pinned: Tensor) -> Tensor:
        if (graph := self._graphs.get(pinned.shape[1])) is None:
            return logits_of(self._encoder, pinned.to(self._device, non_blocking=True))
        graph.inputs.copy_(pinned, non_blocking=True)
        graph.launches.replay()
        return graph.logits

    @torch.inference_mode()
    def _capture(self, rows: int, stream: torch.cuda.Stream) -> _Graph:
        inputs = torch.zeros((4, rows), dtype=torch.int32, device=self._device)
        # Kernels are chosen and compiled on their first call, which a capture does not allow.
        logits_of(self._encoder, inputs)
        launches = torch.cuda.CUDAGraph()
        # Graphs never run at the same time, so they share their working memory. The pool comes
        # from a live graph, because that of a failed capture cannot be used again.
        pool = next((earlier.launches.pool() for earlier in self._graphs.values()), None)
        with torch.cuda.graph(launches, pool, stream, "thread_local"):
            logits = logits_of(self._encoder, inputs)
        return _Graph(launches, inputs, logits)


def _round_up(rows: int) -> int:
    return -(-rows // _ROW_MULTIPLE) * _ROW_MULTIPLE
