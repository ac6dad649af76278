"""Comparing a forward pass with transformers' own."""

import numpy as np
import torch

from batchner.model.batches import Batch


def mixed_batch(lengths=(260, 130, 70, 70, 33, 17, 16, 9, 9, 9, 3), seed=0):
    random = np.random.default_rng(seed)
    batch = Batch.of([random.integers(5, 200, length) for length in lengths])
    return Batch(batch.ids, batch.offsets, np.flatnonzero(random.random(len(batch.ids)) < 0.8))


@torch.inference_mode()
def one_by_one(stock, batch):
    sequences = torch.from_numpy(batch.ids).long().split(batch.lengths.tolist())
    return torch.cat([stock(ids[None]).logits[0] for ids in sequences]).numpy()[batch.wanted]


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
