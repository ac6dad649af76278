"""Attention within each of the packed sequences: where they lie, and how plain torch tiles them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from batchner.model.batches import Batch
from batchner.model.blocks import Attention, Distances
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
class Packing:
    offsets: Tensor
    longest: int
    #: For kernels that cannot read offsets on the device.
    batch: Batch | None = None
    _tilings: dict[int | None, Tiling] = field(default_factory=dict)
    _bounds: dict[int | None, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch, device: torch.device) -> "Packing":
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


class TiledAttention:
    """Sequences of up to `longest_unfused` tokens are scored by plain products, not by SDPA."""

    def __init__(
        self, block: Attention, device: torch.device, dtype: torch.dtype, longest_unfused: int = 0
    ) -> None:
        self._block, self._longest_unfused = block, longest_unfused
        self._sinks = self._distances = None
        if block.sinks is not None:
            self._sinks = block.sinks.detach().to(device).view(block.key_heads, 1, 1, -1, 1)
        if distances := block.distances:
            self._distances = Distances(
                distances.keys.to(device, dtype).contiguous(),
                distances.queries.to(device, dtype).contiguous(),
                distances.buckets.to(device),
            )

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, packing: Packing) -> Tensor:
        """From (tokens, heads, head size) to (tokens, width)."""
        tiling = packing.tiling(self._block.reach, len(q))
        outputs = []
        for tiles in tiling.groups:
            output = self._attend(
                self._padded(q, tiles.queries),
                self._padded(k, tiles.keys),
                self._padded(v, tiles.keys),
                tiles.mask,
            )
            outputs.append(output.reshape(len(output), tiles.queries.numel(), -1))
        output = torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
        return output.transpose(0, 1).index_select(0, tiling.places).flatten(1)

    def _padded(self, x: Tensor, rows: Tensor) -> Tensor:
        """(key heads, tiles, places, head size). Heads that share keys take a place each."""
        by_head = x.reshape(len(x), self._block.key_heads, -1).transpose(0, 1)
        return by_head.index_select(1, rows.view(-1)).view(len(by_head), len(rows), -1, x.shape[2])

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        block = self._block
        if block.is_classic and k.shape[2] > self._longest_unfused:
            mask = mask[None].to(q.dtype)
            return functional.scaled_dot_product_attention(q, k, v, mask, scale=block.scale)

        scores = (q @ k.mT).float()
        if self._distances:
            _add_distance_scores(scores, q, k, self._distances)
        scores = scores.unflatten(2, (-1, block.heads // block.key_heads))
        torch.add(mask[:, :, None], scores, alpha=block.scale, out=scores)
        weights = scores.softmax(-1)
        output = weights.flatten(2, 3).to(v.dtype) @ v
        if self._sinks is not None:
            # The largest score and its weight give the logarithm of softmax's denominator.
            log_total = scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log_()
            output *= (log_total - self._sinks).sigmoid_().flatten(2, 3).to(v.dtype)
        return output


def _add_distance_scores(scores: Tensor, q: Tensor, k: Tensor, distances: Distances) -> None:
    """For each pair, the query meets its distance's key, and the key its distance's query."""
    length, middle = q.shape[2], len(distances.buckets) // 2
    steps = torch.arange(-length, length, device=q.device)
    behind, ahead = (distances.buckets[(middle + s).clamp(0, 2 * middle)] for s in (-steps, steps))
    scores += _by_step(q, distances.keys.index_select(1, behind))
    scores += _by_step(k, distances.queries.index_select(1, ahead)).mT


def _by_step(x: Tensor, table: Tensor) -> Tensor:
    """The product of row i of `x` with row `length + j - i` of `table`, for each i and j."""
    heads, tiles, length, _ = x.shape
    products = (x.flatten(1, 2) @ table.mT).view(heads, tiles, length, 2 * length)
    # Each row begins one column earlier than the last, so a view does the work of a gather.
    strides = (*products.stride()[:2], 2 * length - 1, 1)
    return products.as_strided((heads, tiles, length, length), strides, length)
