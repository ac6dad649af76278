"""Keeping non-finite logits away from the decoder, which would read them as "no entity"."""

import logging
from collections.abc import Callable

import numpy as np

from batchner.errors import UsageError
from batchner.model.batches import Batch
from batchner.model.forward import Forward, built_on_first_use

log = logging.getLogger(__name__)


def overflow_guard(forward: Forward, precision: str, in_fp32: Callable[[], Forward]) -> Forward:
    """Batches that overflow go to `in_fp32()`, which is built once and only if needed."""

    @built_on_first_use
    def wider() -> Forward:
        log.warning("Some batches overflow %s and are computed again in fp32.", precision)
        return in_fp32()

    def guarded(batch: Batch) -> np.ndarray:
        logits = forward(batch)
        if precision != "fp32" and not np.isfinite(logits).all():
            logits = wider(batch)
        return require_finite(logits)

    return guarded


def require_finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise UsageError(
            "The model gives non-finite logits (NaN or infinity) even in fp32, so its weights are "
            "damaged or its training diverged. Download or train it again."
        )
    return logits
