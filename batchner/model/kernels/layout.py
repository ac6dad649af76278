"""Where the packed sequences lie, in the forms that attention needs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from batchner.model.batches import Batch
from batchner.ragged import ranges

# Softmax is several times slower over less than one vector of keys.
_SHORTEST_GROUP = 16
_LENGTH_MULTIPLE = 4


@dataclass(frozen=True)
class Group:
    """Sequences of like length, padded to one length for attention alone."""

    #: (sequences, length): the packed row in each place, and whether it is a token or padding.
    rows: Tensor
    is_token: Tensor


@dataclass(frozen=True)
class Layout:
    offsets: Tensor
    longest: int
    #: For kernels that cannot read offsets: the groups, and each packed row's place among theirs.
    groups: tuple[Group, ...] = ()
    places: Tensor | None = None

    @classmethod
    def grouped(cls, batch: Batch, total_rows: int, device: torch.device) -> "Layout":
        groups, places, filled = [], np.zeros(total_rows, np.int64), 0
        for members in batch.groups(alike_up_to=_SHORTEST_GROUP):
            starts, lengths = batch.offsets[members], batch.lengths[members]
            length = max(lengths[0] + -lengths[0] % _LENGTH_MULTIPLE, _SHORTEST_GROUP)
            is_token = np.arange(length) < lengths[:, None]
            rows = starts[:, None] + np.arange(length) * is_token
            places[ranges(starts, lengths)] = filled + np.flatnonzero(is_token)
            filled += is_token.size
            groups.append(Group(*(torch.from_numpy(each).to(device) for each in (rows, is_token))))
        offsets, row_places = (torch.from_numpy(e).to(device) for e in (batch.offsets, places))
        return cls(offsets, int(batch.lengths[0]), tuple(groups), row_places)
