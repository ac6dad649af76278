"""Going on with a slower forward pass when the one in use goes wrong in the middle of a job."""

import logging
import threading
from collections.abc import Callable

import numpy as np
import torch

from batchner.errors import BatchnerError
from batchner.model.batches import Batch
from batchner.model.forward import Forward
from batchner.model.parity import fault_from

log = logging.getLogger(__name__)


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
