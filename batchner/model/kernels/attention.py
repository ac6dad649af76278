"""Attention within each of the packed sequences, in plain torch."""

import torch
from torch import Tensor
from torch.nn import functional

from batchner.model.blocks import Attention, Distances
from batchner.model.kernels.layout import Layout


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

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
        """From (tokens, heads, head size) to (tokens, width)."""
        tiling = layout.tiling(self._block.reach, len(q))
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
