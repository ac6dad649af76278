"""From a batch to its logits: the packed encoder, the stock model, and a guard for either."""

import logging
import threading
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch

from batchner.errors import UsageError
from batchner.model.batches import LEAST_FILL, Batch
from batchner.model.encoder import Encoder
from batchner.model.hardware import Hardware
from batchner.model.kernels import Packing

log = logging.getLogger(__name__)

#: Gives float32 logits for the batch's wanted rows. May be called from several threads at once.
Forward = Callable[[Batch], np.ndarray]

# A product's kernel is generated anew for each number of rows; a few spare rows cost less.
_ROW_MULTIPLE = 8


def packed_forward(encoder: Encoder) -> Forward:
    device = encoder.kernels.device

    @torch.inference_mode()
    def forward(batch: Batch) -> np.ndarray:
        ids, positions, wanted = (
            torch.from_numpy(np.pad(each, (0, -len(each) % _ROW_MULTIPLE))).to(device)
            for each in (batch.ids, batch.positions, batch.wanted)
        )
        logits = encoder(ids, positions, Packing.of(batch, device), wanted)
        return logits[: len(batch.wanted)].cpu().numpy()

    return forward


def built_on_first_use(build: Callable[[], Forward]) -> Forward:
    building, built = threading.Lock(), cache(build)

    def forward(batch: Batch) -> np.ndarray:
        with building:
            ready = built()
        return ready(batch)

    return forward


def logits_during_training(model: Any, work: Batch, hardware: Hardware) -> np.ndarray:
    # On a copy, because `stock_forward` narrows the weights in place.
    forward = stock_forward(deepcopy(model), hardware.device, hardware.dtype)
    return np.concatenate([forward(batch) for batch in work.split(hardware.budget)])


def stock_forward(
    stock: Any, device: torch.device, dtype: torch.dtype, pads: bool = True
) -> Forward:
    """Moves `stock` to the device and narrows its products, in place."""
    head = getattr(stock, "classifier", None)
    for module in stock.modules():
        if isinstance(module, torch.nn.Linear) and module is not head:
            module.to(dtype)
    stock.to(device)
    padding_id = getattr(stock.config, "pad_token_id", None) or 0

    def padded_logits(group: Batch) -> torch.Tensor:
        is_token = group.token_mask()
        padded = np.full(is_token.shape, padding_id)
        padded[is_token] = group.ids
        mask = torch.from_numpy(is_token).to(device)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            output = stock(
                input_ids=torch.from_numpy(padded).to(device), attention_mask=mask.long()
            )
        logits: torch.Tensor = output.logits[mask]
        return logits

    @torch.inference_mode()
    def forward(batch: Batch) -> np.ndarray:
        members = batch.groups(least_fill=LEAST_FILL if pads else 1)
        groups = [padded_logits(batch.part(each)) for each in members]
        return torch.cat(groups)[torch.from_numpy(batch.wanted).to(device)].float().cpu().numpy()

    return forward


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
