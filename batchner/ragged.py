"""Runs of unequal length, held as one flat array plus offsets."""

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def run_ends(firsts: np.ndarray, total: int) -> np.ndarray:
    """The exclusive end of each run, where the runs that begin at `firsts` leave no gap."""
    return np.append(firsts, total)[1:]


def runs_of(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the end of each run of True. The mask must end with False."""
    edges = np.flatnonzero(np.diff(mask, prepend=False))
    return edges[::2], edges[1::2]


def union(*arrays: np.ndarray) -> np.ndarray:
    """Sorted, without repeats. On arrays that are sorted already, NumPy's own is far slower."""
    values = np.sort(np.concatenate(arrays), kind="stable")
    return values[np.diff(values, prepend=values[:1] - 1) > 0]


def mask_of(indices: np.ndarray, total: int) -> np.ndarray:
    """True at `indices`; the index `total` itself, which closes an offsets array, is ignored."""
    mask = np.zeros(total + 1, bool)
    mask[indices] = True
    return mask[:total]
