"""Going on with a slower forward pass when the one in use goes wrong in the middle of a job."""

import itertools
import logging
import threading
from collections.abc import Callable

import numpy as np
import torch

from batchner.model.batches import Batch
from batchner.model.forward import Forward
from batchner.model.probe import fault_from

log = logging.getLogger(__name__)

# A check costs about as much as three batches.
_BATCHES_BETWEEN_CHECKS = 1000


class GivingWay:
    """A `Forward`. A batch that met the fault is computed again on the next path.

    `fault_of` is the check from start-up. `following` gives the next path that passes it, with
    its name, or raises.
    """

    def __init__(
        self,
        path: tuple[Forward, str],
        fault_of: Callable[[Forward], str | None],
        following: Callable[[], tuple[Forward, str]],
    ) -> None:
        self._path, self._fault_of, self._following = path, fault_of, following
        self._numbers = itertools.count(1)
        self._changing = threading.Lock()

    def __call__(self, batch: Batch) -> np.ndarray:
        while True:
            forward, name = path = self._path
            try:
                logits = forward(batch)
                # Logits that are not finite may be the text's doing, or the path's.
                is_due = next(self._numbers) % _BATCHES_BETWEEN_CHECKS == 0
                fault = self._fault_of(forward) if is_due or not np.isfinite(logits).all() else None
                if fault is None:
                    return logits
            except torch.OutOfMemoryError:
                raise
            except Exception as failure:  # drivers and kernels each fail in their own way
                fault = fault_from(failure)
            with self._changing:
                # Every batch in flight meets the same fault.
                if self._path is path:
                    log.warning("No longer using the %s: %s.", name, fault)
                    self._path = self._following()
                    log.warning("Going on with the %s.", self._path[1])
