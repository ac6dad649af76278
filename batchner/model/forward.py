"""From a batch to its logits: the packed encoder and the stock model, both on torch."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from batchner.model.batches import LEAST_FILL, Batch, Forward
from batchner.model.encoder import Encoder
from batchner.model.hardware import Hardware
from batchner.model.kernels import Packing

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
