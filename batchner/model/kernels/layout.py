"""Where the packed sequences lie, in the forms that attention needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from batchner.model.batches import Batch
from batchner.ragged import ranges

# Softmax is several times slower over less than one vector of keys.
_SHORTEST_TILE = 16
_LENGTH_MULTIPLE = 4
_QUERIES_IN_A_BAND = 64
# Pairs of query and key that are scored at once: on a CPU, few enough to stay in its cache.
_MOST_PAIRS = {"cpu": 1 << 16, "cuda": 1 << 22}


@dataclass(frozen=True)
class Tiles:
    """Runs of queries with the keys that they may see, padded to one shape for attention alone."""

    #: (tiles, places): the packed row in each place.
    queries: Tensor
    keys: Tensor
    #: (tiles, queries or 1, keys): 0 where a query sees a key, and minus infinity elsewhere.
    mask: Tensor


@dataclass(frozen=True)
class Tiling:
    groups: list[Tiles]
    #: Each packed row's place among the queries of all groups.
    places: Tensor


@dataclass(frozen=True)
class Layout:
    offsets: Tensor
    longest: int
    #: For kernels that cannot read offsets on the device.
    batch: Batch | None = None
    _tilings: dict[int | None, Tiling] = field(default_factory=dict)
    _bounds: dict[int | None, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch, device: torch.device) -> "Layout":
        return cls(torch.from_numpy(batch.offsets).to(device), int(batch.lengths[0]), batch)

    def tiling(self, reach: int | None, total_rows: int) -> Tiling:
        """Made once for all the layers that have this reach."""
        assert self.batch is not None
        if reach not in self._tilings:
            self._tilings[reach] = _tiling(self.batch, reach, total_rows, self.offsets.device)
        return self._tilings[reach]

    def bounds(self, reach: int | None, total_rows: int) -> Tensor:
        """(2, rows): where the rows that each row sees start and end. Never leaves the device."""
        if reach not in self._bounds:
            self._bounds[reach] = _bounds(self.offsets.int(), reach, total_rows)
        return self._bounds[reach]


def _bounds(offsets: Tensor, reach: int | None, total_rows: int) -> Tensor:
    rows = torch.arange(total_rows, dtype=offsets.dtype, device=offsets.device)
    following = torch.searchsorted(offsets, rows, right=True).clamp(max=len(offsets) - 1)
    starts, ends = offsets.index_select(0, following - 1), offsets.index_select(0, following)
    if reach is not None:
        starts, ends = starts.maximum(rows - reach), ends.minimum(rows + reach + 1)
    # A spare row sees itself: seeing nothing, it would be NaN, and spoil its tile.
    return torch.where(
        rows < offsets[-1], torch.stack([starts, ends]), torch.stack([rows, rows + 1])
    )


def _tiling(batch: Batch, reach: int | None, total_rows: int, device: torch.device) -> Tiling:
    groups: list[Tiles] = []
    places, filled = np.zeros(total_rows, np.int64), 0
    for queries, keys, starts, ends in _tiles(batch, reach):
        is_query = queries < ends
        places[queries[is_query]] = filled + np.flatnonzero(is_query)
        filled += queries.size
        # Padding repeats a token: a query that sees nothing would be NaN.
        queries = queries.clip(starts, ends - 1)
        sees = ((starts <= keys) & (keys < ends))[:, None]
        if reach is not None and keys.shape[1] > reach:
            sees = sees & (abs(queries[:, :, None] - keys[:, None]) <= reach)
        mask = np.where(sees, np.float32(0), np.float32(-np.inf))
        count = max(_MOST_PAIRS[device.type] // (queries.shape[1] * keys.shape[1]), 1)
        parts = (
            torch.from_numpy(each).to(device).split(count)
            for each in (queries, keys.clip(starts, ends - 1), mask)
        )
        groups += map(Tiles, *parts)
    return Tiling(groups, torch.from_numpy(places).to(device))


def _tiles(batch: Batch, reach: int | None) -> Iterator[tuple[np.ndarray, ...]]:
    """For tiles of one shape: the rows of their queries and keys, and their sequences' bounds.

    A sequence is one tile, unless it is so long that bands along its diagonal are less work.
    """
    for members in batch.groups(alike_up_to=_SHORTEST_TILE):
        starts, lengths = batch.offsets[members, None], batch.lengths[members]
        ends = starts + lengths[:, None]
        if reach is None or lengths[0] <= _QUERIES_IN_A_BAND + 2 * reach:
            length = max(lengths[0] + -lengths[0] % _LENGTH_MULTIPLE, _SHORTEST_TILE)
            rows = starts + np.arange(length)
            yield rows, rows, starts, ends
        else:
            counts = -(-lengths // _QUERIES_IN_A_BAND)
            starts, ends = starts.repeat(counts, 0), ends.repeat(counts, 0)
            firsts = starts + _QUERIES_IN_A_BAND * ranges(0, counts)[:, None]
            keys = firsts + np.arange(-reach, _QUERIES_IN_A_BAND + reach)
            yield firsts + np.arange(_QUERIES_IN_A_BAND), keys, starts, ends
