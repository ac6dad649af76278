"""Running batches on the device's streams. Does not import torch."""

import copy
import logging
import sys
import threading
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from batchner.concurrency import fork_detector
from batchner.errors import BatchnerError, UsageError
from batchner.model.batches import KNOWN_TOKENS, Batch, Forward
from batchner.model.hardware import Hardware
from batchner.progress import OnBatch

log = logging.getLogger(__name__)

#: The name of the one forward pass that needs no torch.
COMPILED = "packed encoder on OpenVINO"
# Below this, reading the weights costs more than the arithmetic.
_SMALLEST_SHARE = 128
_NEARLY_FULL = 0.75


class Runner:
    """Shared by all callers: their batches queue in order of arrival."""

    def __init__(self, forward: Forward, hardware: Hardware) -> None:
        self.forward = forward
        # On a GPU, a sequence with known logits joins each batch.
        self.budget = hardware.budget - (KNOWN_TOKENS if hardware.on_gpu else 0)
        self._shares = hardware.streams if hardware.device_name == "cpu" else 1
        self._streams = _Streams(hardware)

    def sibling(self, forward: Forward) -> "Runner":
        """Another model on the same streams."""
        sibling = copy.copy(self)
        sibling.forward = forward
        return sibling

    def run(self, work: Batch, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        """Logits for the wanted rows. `on_batch` hears of each batch, and may raise to stop."""
        batches = list(work.split(self._batch_size(work)))
        futures = [self._streams.pool().submit(self._compute, batch) for batch in batches]
        try:
            for batch, future in zip(batches, futures, strict=True):
                future.result()
                on_batch(len(batch.ids), len(batch.ids) / len(work.ids))
            return np.concatenate([future.result() for future in futures])
        finally:
            for future in futures:
                future.cancel()

    def _batch_size(self, work: Batch) -> int:
        """Equal batches for all streams, so that none is left to finish alone."""
        budget = self.budget
        if self._shares == 1:
            return budget
        count = self._shares * -(-len(work.ids) // (self._shares * budget))
        sizes = range(max(len(work.ids) // count, _SMALLEST_SHARE), budget)
        too_small = bisect_left(sizes, True, key=lambda size: len(list(work.split(size))) <= count)
        return min(sizes.start + too_small, budget)

    def _compute(self, batch: Batch) -> np.ndarray:
        is_divisible, size = len(batch.lengths) > 1, self.budget
        if len(batch.ids) <= size or not is_divisible:
            try:
                return self.forward(batch)
            except RuntimeError as failure:
                if type(failure).__name__ != "OutOfMemoryError":  # torch's
                    raise
                if not is_divisible:
                    raise BatchnerError(
                        "The device has no memory left for even one window. "
                        "Stop other programs that use it, or choose another with --device."
                    ) from None
            # Outside the handler, whose traceback keeps the failed batch's tensors alive.
            size = len(batch.ids) // 2
            # A small batch may only have met large ones in flight, and says nothing of the budget.
            if len(batch.ids) > self.budget * _NEARLY_FULL:
                self.budget = min(self.budget, size)
                log.warning("Out of memory; going on with batches of %d tokens.", self.budget)
        return np.concatenate([self._compute(half) for half in batch.split(size)])


class _Streams:
    """The threads that compute batches. A forked process starts its own."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._start()

    def pool(self) -> ThreadPoolExecutor:
        if self._is_forked() and self._hardware.device_name != "cpu":
            raise UsageError(
                "A GPU cannot be used after a fork. Annotate in one process, or start the "
                'others with multiprocessing\'s "spawn" method.'
            )
        # A compiled model starts without torch, which its draft may then bring in.
        if self._is_forked() or self._suits_torch != ("torch" in sys.modules):
            self._start()
        return self._pool

    def _start(self) -> None:
        pool = ThreadPoolExecutor(self._hardware.streams, "batchner-model")
        if suits_torch := "torch" in sys.modules:
            self._limit_torch(pool)
        self._pool, self._suits_torch, self._is_forked = pool, suits_torch, fork_detector()

    def _limit_torch(self, pool: ThreadPoolExecutor) -> None:
        import torch

        streams, threads = self._hardware.streams, self._hardware.threads
        all_started = threading.Barrier(streams)

        def limit_threads(_: int) -> None:
            # A thread takes torch's default at its first use, which would undo an earlier setting.
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            all_started.wait()

        default = torch.get_num_threads()
        list(pool.map(limit_threads, range(streams)))
        # The count is each thread's own, but setting it also changed the default for new threads.
        if default != threads:
            torch.set_num_threads(default)


class OverflowGuard:
    """A `Forward`. Batches that overflow go to `in_fp32()`, which is built only if needed."""

    def __init__(self, guarded: Forward, precision: str, in_fp32: Callable[[], Forward]) -> None:
        @built_on_first_use
        def wider() -> Forward:
            log.warning("Some batches overflow %s and are computed again in fp32.", precision)
            return in_fp32()

        self.guarded, self._precision, self._wider = guarded, precision, wider

    def __call__(self, batch: Batch) -> np.ndarray:
        logits = self.guarded(batch)
        if self._precision != "fp32" and not np.isfinite(logits).all():
            logits = self._wider(batch)
        return require_finite(logits)


def require_finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise UsageError(
            "The model gives non-finite logits (NaN or infinity) even in fp32, so its weights are "
            "damaged or its training diverged. Download or train it again."
        )
    return logits


def built_on_first_use(build: Callable[[], Forward]) -> Forward:
    building, built = threading.Lock(), cache(build)

    def forward(batch: Batch) -> np.ndarray:
        with building:
            ready = built()
        return ready(batch)

    return forward
