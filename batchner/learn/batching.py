"""Training windows, and their batches for every epoch."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch

from batchner.ragged import offsets_of, ranges

# Sorting within pools of this many batches leaves little padding, and new batches each epoch.
_BATCHES_PER_POOL = 24


@dataclass(frozen=True)
class TrainingWindows:
    """Windows end to end, special tokens included."""

    ids: np.ndarray
    offsets: np.ndarray
    #: For each token, its share in the loss. 0 or False masks it.
    weights: np.ndarray
    #: For each token a label id, or a row of label probabilities.
    targets: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for values in (self.ids, self.offsets, self.weights, self.targets):
            digest.update(np.ascontiguousarray(values).data)
        return digest.digest()


class Batches(torch.utils.data.Dataset):
    """Each item is a whole batch of windows of like length, with about `tokens` tokens in all."""

    def __init__(
        self, windows: TrainingWindows, tokens: int, epochs: int, seed: int, padding_id: int
    ) -> None:
        self._windows, self._lengths, self._padding_id = windows, windows.lengths, padding_id
        random = np.random.default_rng(seed)
        self._batches: list[np.ndarray] = []
        #: The number of steps taken at the end of each epoch.
        self.epoch_ends = []
        for _ in range(epochs):
            batches = []
            shuffled = random.permutation(len(self._lengths))
            for pool in self._split(shuffled, tokens * _BATCHES_PER_POOL):
                batches += self._split(pool[np.argsort(self._lengths[pool], kind="stable")], tokens)
            self._batches += [batches[index] for index in random.permutation(len(batches))]
            self.epoch_ends.append(len(self._batches))

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        windows, members = self._windows, self._batches[index]
        lengths = self._lengths[members]
        rows = ranges(windows.offsets[members], lengths)
        is_token = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(is_token.shape, self._padding_id)
        ids[is_token] = windows.ids[rows]
        targets = windows.targets[rows]
        batch = {
            "input_ids": ids,
            "attention_mask": is_token.astype(np.int64),
            "positions": np.flatnonzero(is_token),
            "weights": windows.weights[rows].astype(np.float32),
            "targets": targets.astype(np.int64 if targets.ndim == 1 else np.float32),
        }
        return {name: torch.from_numpy(values) for name, values in batch.items()}

    def _split(self, members: np.ndarray, tokens: int) -> list[np.ndarray]:
        """Parts of even size: a stub at the end would take a full step on a few tokens."""
        offsets = offsets_of(self._lengths[members])
        count = max(round(offsets[-1] / tokens), 1)
        return np.split(members, np.flatnonzero(np.diff(offsets[:-1] * count // offsets[-1])) + 1)
