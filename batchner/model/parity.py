"""Checking a forward pass against the stock model in fp32, at start-up and during a job."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle

import numpy as np
import torch

from batchner.errors import BatchnerError
from batchner.model.batches import KNOWN_TOKENS, Batch, Forward
from batchner.model.checkpoint import Checkpoint, has_experts
from batchner.model.forward import stock_forward
from batchner.model.hardware import torch_threads, usable_cores

log = logging.getLogger(__name__)

# The stock model widens every expert that a token meets.
_TOKENS_WITH_EXPERTS = 32
_WINDOW_WITH_EXPERTS = 512
# Odd, so that these sequences lie across the borders of attention's tiles.
_SHORTER_LENGTHS = (121, 37, 13)
# Over a whole batch, one wrong tile would pass for rounding.
_ROWS_JUDGED_TOGETHER = 256
# The relative error that rounding alone stays well below.
_TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.05, "int8": 0.25, "fp8": 0.15}
# Where a router finds two experts nearly equal, rounding alone sends the token to the other one.
# Such tokens are left out, but they also disturb their neighbours.
_REROUTED_SHARE = 0.4
_TOLERANCE_FACTOR_WITH_EXPERTS = 3
# A path that only just passed at start-up must not fail later by how a batch is rounded.
_TOLERANCE_FACTOR_IN_A_JOB = 2


class ParityCheck:
    """Runs on one thread: on a busy machine, several would wait for each other at every step."""

    def __init__(self, checkpoint: Checkpoint, sample: Batch) -> None:
        # Two sequences show that they are kept apart, and the stock model is slow.
        ends = sample.ids[: sample.offsets[1]], sample.ids[sample.offsets[-2] :]
        self._has_experts = has_experts(checkpoint.config)
        length = _TOKENS_WITH_EXPERTS if self._has_experts else KNOWN_TOKENS
        self.batch = Batch.of([ids[:length] for ids in ends])
        stock = stock_forward(checkpoint.stock, torch.device("cpu"), torch.float32, pads=False)
        with torch_threads(1):
            self.expected = stock(self.batch)

    def fault_of(self, forward: Forward, precision: str) -> str | None:
        with torch_threads(1):
            return self._fault_in(forward(self.batch), self.expected, precision)

    def checked(
        self, forward: Forward, batch: Batch, precision: str
    ) -> tuple[np.ndarray, str | None]:
        """The batch's logits, and any fault that a known sequence shows which goes with it."""
        length = self.batch.lengths[0]
        batch, known = batch.including(self.batch.ids[:length])
        logits = forward(batch)
        if np.isfinite(logits).all():
            expected = self.expected[:length]
            fault = self._fault_in(logits[known], expected, precision, _TOLERANCE_FACTOR_IN_A_JOB)
        else:
            # That may be the text's doing, or the path's.
            fault = self.fault_of(forward, precision)
        return np.delete(logits, known, axis=0), fault

    def _fault_in(
        self, found: np.ndarray, expected: np.ndarray, precision: str, factor: float = 1
    ) -> str | None:
        if not np.isfinite(found).all():
            return f"its logits are not finite in {precision}"
        spared, tolerance = 0.0, _TOLERANCES[precision] * factor
        if self._has_experts:
            spared, tolerance = _REROUTED_SHARE, tolerance * _TOLERANCE_FACTOR_WITH_EXPERTS
        count = max(len(found) // _ROWS_JUDGED_TOGETHER, 1)
        stretches = zip(np.array_split(found, count), np.array_split(expected, count), strict=True)
        if (error := max(relative_error(*each, spared) for each in stretches)) > tolerance:
            return f"its logits differ from the stock model's by {error:.1%}"
        return None


class GpuParityCheck(ParityCheck):
    """Also checks a full batch of each of the `sizes`, with sequences as long as `window`.

    The batches repeat a few sequences, so that the stock model has little to compute.
    """

    def __init__(
        self, checkpoint: Checkpoint, sample: Batch, window: int, sizes: list[int]
    ) -> None:
        super().__init__(checkpoint, sample)
        window = min(window, _WINDOW_WITH_EXPERTS) if self._has_experts else window
        self._sizes = [max(sizes[0], window), *sizes[1:]]
        lengths = [window, *(length for length in _SHORTER_LENGTHS if length < window)]
        self._sequences = [
            np.resize(np.roll(sample.ids, -start), length)
            for start, length in zip(cycle(sample.offsets[:-1]), lengths)
        ]
        distinct = Batch.of(self._sequences)
        stock = stock_forward(checkpoint.stock, torch.device("cpu"), torch.float32, pads=False)
        with torch_threads(usable_cores()):
            self._logits = np.split(stock(distinct), distinct.offsets[1:-1])

    def fault_of(self, forward: Forward, precision: str) -> str | None:
        if fault := super().fault_of(forward, precision):
            return fault
        for size in self._sizes:
            # That is no fault of the path: a job goes on with smaller batches.
            with suppress(torch.OutOfMemoryError):
                batch, expected = self._filling(size)
                if fault := self._fault_in(forward(batch), expected, precision):
                    return f"{fault}, in a batch of {len(batch.ids):,} tokens"
        return None

    def _filling(self, room: int) -> tuple[Batch, np.ndarray]:
        """Each length takes an equal share of the room that the longer ones have left."""
        chosen = []
        for index, ids in enumerate(self._sequences):
            share = room // (len(self._sequences) - index)
            count = max(share // len(ids), int(len(ids) <= room))
            chosen += [index] * count
            room -= count * len(ids)
        batch = Batch.of([self._sequences[index] for index in chosen])
        return batch, np.concatenate([self._logits[index] for index in chosen])


def fault_from(failure: Exception) -> str:
    return f"it fails here ({type(failure).__name__}: {str(failure)[:200].strip()})"


def relative_error(found: np.ndarray, expected: np.ndarray, spared: float = 0) -> float:
    """Leaves out the `spared` share of tokens that differ most."""
    errors = np.sort(np.linalg.norm(found - expected, axis=1))
    kept = errors[: len(errors) - int(spared * len(errors))]
    return float(np.linalg.norm(kept) / (np.linalg.norm(expected) + 1e-9))


class GivingWay:
    """A `Forward`. A batch that met the fault is computed again on the next path.

    `checked` computes a batch on a path, and gives its logits and what is wrong with them.
    `following` gives the next path that passes the check at start-up, with its name, or raises.
    """

    def __init__(
        self,
        path: tuple[Forward, str],
        checked: Callable[[Forward, Batch], tuple[np.ndarray, str | None]],
        following: Callable[[], tuple[Forward, str]],
    ) -> None:
        self._path, self._checked, self._following = path, checked, following
        self._changing = threading.Lock()

    def __call__(self, batch: Batch) -> np.ndarray:
        while True:
            forward, name = path = self._path
            try:
                logits, fault = self._checked(forward, batch)
                if fault is None:
                    return logits
            except (torch.OutOfMemoryError, BatchnerError):
                raise
            except Exception as failure:  # drivers and kernels each fail in their own way
                fault = fault_from(failure)
            with self._changing:
                # Every batch in flight meets the same fault.
                if self._path is path:
                    log.warning("No longer using the %s: %s.", name, fault)
                    self._path = self._following()
                    log.warning("Going on with the %s.", self._path[1])
