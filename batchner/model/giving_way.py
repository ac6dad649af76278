"""Going on with a slower forward pass when the one in use goes wrong in the middle of a job."""

import itertools
import logging
import threading
import time
from collections.abc import Callable

import numpy as np
import torch

from batchner.errors import BatchnerError, UsageError
from batchner.model.batches import Batch
from batchner.model.forward import Forward
from batchner.model.parity import fault_from

log = logging.getLogger(__name__)

# A check costs about as much as three batches.
_BATCHES_BETWEEN_CHECKS = 1000


class GivingWay:
    """A `Forward`. A batch that met the fault is computed again on the next path.

    `fault_of` is the check from start-up. `following` gives the next path that passes it, with
    its name, or raises. Wrong logits that look sound end the job, since some may be stored.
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
        self._last_checked = time.localtime()

    def __call__(self, batch: Batch) -> np.ndarray:
        while True:
            forward, name = path = self._path
            try:
                logits = forward(batch)
                if np.isfinite(logits).all():
                    self._check_if_due(forward, name)
                    return logits
                # That may be the text's doing, or the path's.
                if (fault := self._fault_of(forward)) is None:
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

    def _check_if_due(self, forward: Forward, name: str) -> None:
        if next(self._numbers) % _BATCHES_BETWEEN_CHECKS:
            return
        if fault := self._fault_of(forward):
            since = time.strftime("%Y-%m-%d %H:%M:%S", self._last_checked)
            # Not an error that is worth a retry, which would complete the output.
            raise UsageError(
                f"The {name} has gone wrong: {fault}. What this device has annotated since "
                f"{since} may be wrong too. Check the device, then annotate into a new output."
            )
        self._last_checked = time.localtime()
