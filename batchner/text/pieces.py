"""Texts in amounts that fit in memory: a model's arrays are fifty times their size.

A buffer holds whole texts. It is read a portion at a time, with long texts cut into pieces.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.text.characters import Characters
from batchner.text.markup import past_markup

PIECE_CHARACTERS = 128 << 10
# Where a cut does least harm, best first.
_SEAMS = ("\n\n", "\n\r\n", "</p>", ".\n", ". ", "。", "\n", " ")


def buffers_of_documents(texts: pa.Array, documents: np.ndarray, size: int) -> list[slice]:
    """The texts of one document stay together."""
    is_last = np.diff(documents, append=-1) != 0
    sizes = np.zeros(len(texts), np.int64)
    sizes[is_last] = np.diff(np.cumsum(_sizes(texts))[is_last], prepend=0)
    return _runs_of_size(sizes, size)


def portions_of(
    characters: Characters, size: int, is_wanted: np.ndarray | None = None
) -> Iterator[tuple[Characters, np.ndarray]]:
    """About `size` characters at a time, as texts and pieces of texts, with where each starts."""
    starts, ends = pieces_of(characters)
    if is_wanted is not None:
        is_kept = is_wanted[characters.text_at(starts)]
        starts, ends = starts[is_kept], ends[is_kept]
    portions = _runs_of_size(ends - starts + 1, size)
    if len(portions) == 1 and np.array_equal(starts, characters.text_offsets[:-1]):
        yield characters, starts
        return
    for rows in portions:
        yield Characters.of(characters.slices(starts[rows], ends[rows])), starts[rows]


def pieces_of(characters: Characters) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends. Where a text is cut depends only on that text."""
    starts, ends = characters.text_offsets[:-1], characters.text_offsets[1:] - 1
    positions = []
    for row in np.flatnonzero(ends - starts > PIECE_CHARACTERS):
        position, half = starts[row], PIECE_CHARACTERS // 2
        while ends[row] - position > PIECE_CHARACTERS:
            position += half
            stretch = characters.code_points[position : position + half]
            position += _last_seam(str(stretch.astype("<u4").data, "utf-32-le"))
            positions.append(position)
    cuts = past_markup(np.array(positions, int), characters)
    return np.sort(np.append(starts, cuts)), np.sort(np.append(ends, cuts))


def _last_seam(stretch: str) -> int:
    for seam in _SEAMS:
        if (position := stretch.rfind(seam)) >= 0:
            return position + len(seam)
    return len(stretch)


def _runs_of_size(sizes: np.ndarray, size: int) -> list[slice]:
    """Runs of items that add up to about `size`."""
    firsts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // size, prepend=-1))
    return [slice(first, end) for first, end in pairwise([*firsts.tolist(), len(sizes)])]


def _sizes(texts: pa.Array) -> np.ndarray:
    return pc.binary_length(texts).fill_null(0).to_numpy() + 1
