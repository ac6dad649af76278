"""Telling models apart by some of their weights."""

import hashlib
from collections.abc import Iterable

from torch import Tensor


def weights_digest(weights: Iterable[Tensor], context: bytes = b"") -> str:
    """Drafts record this digest of their teacher, so it must not change."""
    digest = hashlib.sha256(context)
    for weight in weights:
        digest.update(weight.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:32]
