"""Replaying the encoder from CUDA graphs, so that a batch costs the host one launch."""

import threading
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from batchner.model.batches import Batch
from batchner.model.encoder import Encoder
from batchner.model.kernels import Layout

_SIZES_PER_BUDGET = 8
_SMALLEST = 512
# One for all models: starting a capture synchronizes the device, which would break another.
_QUEUEING = threading.Lock()


@dataclass(frozen=True)
class Shape:
    """The sizes that a graph is captured for. A batch travels to it as one int32 vector."""

    tokens: int
    sequences: int
    longest: int

    @classmethod
    def holding(cls, batch: Batch, budget: int) -> "Shape":
        step = _SMALLEST if len(batch.ids) <= _SMALLEST else budget // _SIZES_PER_BUDGET
        # Attention launches a block for every slot, so their number follows the batch too.
        sequences = 1 << len(batch.lengths).bit_length()
        longest = _round_up(int(batch.lengths.max()), 128)
        return cls(_round_up(len(batch.ids), step), max(sequences, 64), longest)

    @property
    def vector_size(self) -> int:
        return 3 * self.tokens + self.sequences + 1

    def fill(self, vector: Tensor, batch: Batch) -> None:
        """Spare slots hold empty sequences; spare rows belong to none, and are never read."""
        ids, positions, wanted, offsets = (part.numpy() for part in self.parts(vector.zero_()))
        ids[: len(batch.ids)] = batch.ids
        positions[: len(batch.ids)] = batch.positions
        wanted[: len(batch.wanted)] = batch.wanted
        offsets[:] = len(batch.ids)
        offsets[: len(batch.offsets)] = batch.offsets

    def parts(self, vector: Tensor) -> list[Tensor]:
        return list(vector.split([self.tokens] * 3 + [self.sequences + 1]))

    def logits(self, encoder: Encoder, vector: Tensor) -> Tensor:
        """The wanted rows first, so that only they need to leave the device."""
        ids, positions, wanted, offsets = self.parts(vector)
        return encoder(ids, positions, Layout(offsets, self.longest)).index_select(0, wanted)


class GraphForward:
    """A `Forward`. Callers queue their batches one at a time, then wait side by side."""

    def __init__(self, encoder: Encoder, budget: int) -> None:
        self._encoder = encoder
        self._budget = budget
        self._device = encoder.kernels.device
        self._graphs: dict[Shape, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._stream = torch.cuda.Stream(self._device)
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        # Other threads wait for events of the first stream, which therefore cannot capture. It is
        # the same for every graph, since memory is reused only on the stream that freed it.
        self._capturing = torch.cuda.Stream(self._device)

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> np.ndarray:
        shape = Shape.holding(batch, self._budget)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            pinned = torch.empty(shape.vector_size, dtype=torch.int32, pin_memory=True)
            shape.fill(pinned, batch)
            with _QUEUEING:
                if shape not in self._graphs:
                    self._graphs[shape] = self._capture(shape, pinned)
                graph, vector, logits = self._graphs[shape]
                vector.copy_(pinned, non_blocking=True)
                graph.replay()
                # A non-blocking copy to the host lands in pinned memory.
                result = logits[: len(batch.wanted)].to("cpu", non_blocking=True)
                done = torch.cuda.Event(blocking=True)
                done.record()
        done.synchronize()
        return result.numpy().copy()

    def _capture(self, shape: Shape, pinned: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        vector = pinned.to(self._device)
        # Kernels are chosen and compiled on their first call, which a capture does not allow.
        shape.logits(self._encoder, vector)
        graph = torch.cuda.CUDAGraph()
        # Graphs never run at the same time, so they share their working memory. The pool comes
        # from a live graph, because that of a failed capture cannot be used again.
        pool = next((earlier.pool() for earlier, _, _ in self._graphs.values()), None)
        with torch.cuda.graph(graph, pool, self._capturing, "thread_local"):
            logits = shape.logits(self._encoder, vector)
        return graph, vector, logits


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
