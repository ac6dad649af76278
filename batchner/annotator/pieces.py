"""A long text is worked through in pieces: the arrays in between are fifty times its size."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.ragged import offsets_of

PIECE_BYTES = 128 << 10
# Where a cut does least harm, best first.
_SEAMS = tuple(seam.encode() for seam in ("\n\n", "\n\r\n", "</p>", ".\n", ". ", "。", "\n", " "))


@dataclass(frozen=True)
class Pieces:
    """The cuts depend only on the text itself."""

    whole: pa.Array
    texts: pa.Array
    #: The first piece of each whole text, and then their number.
    firsts: np.ndarray

    @classmethod
    def of(cls, texts: pa.Array) -> "Pieces":
        sizes = pc.binary_length(texts).fill_null(0).to_numpy()
        long_rows = np.flatnonzero(sizes > PIECE_BYTES).tolist()
        counts = np.ones(len(texts), np.int64)
        if not long_rows:
            return cls(texts, texts, offsets_of(counts))
        texts = texts.cast(pa.large_string())
        _, offset_buffer, data = texts.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
        cuts = [_cuts(data, offsets[row], offsets[row + 1]) for row in long_rows]
        counts[long_rows] += [len(each) for each in cuts]
        edges = np.sort(np.concatenate([offsets, *cuts]))
        buffers = [None, pa.py_buffer(edges), data]
        pieces = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers)
        return cls(texts, pieces, offsets_of(counts))

    def joined(self, lists: pa.Array) -> pa.Array:
        """From a list of spans for each piece, to one for each whole text."""
        if self.texts is self.whole:
            return lists
        origins = offsets_of(pc.utf8_length(self.texts).to_numpy())
        origins = origins[:-1] - np.repeat(origins[self.firsts[:-1]], np.diff(self.firsts))
        offsets = lists.offsets.to_numpy()
        shifts = np.repeat(origins.astype(np.int32), np.diff(offsets))
        spans = lists.flatten()
        fields = dict(zip(spans.type.names, spans.flatten(), strict=True))
        for edge in ("start", "end"):
            fields[edge] = pc.add(fields[edge], shifts)
        moved = pa.StructArray.from_arrays(list(fields.values()), fields=list(spans.type))
        return pa.ListArray.from_arrays(
            offsets[self.firsts] - offsets[0], moved, lists.type, mask=self.whole.is_null()
        )


def _cuts(data: pa.Buffer, start: int, end: int) -> list[int]:
    cuts = []
    while end - start > PIECE_BYTES:
        start += PIECE_BYTES // 2
        start += _last_seam(data.slice(start, PIECE_BYTES // 2).to_pybytes())
        cuts.append(start)
    return cuts


def _last_seam(stretch: bytes) -> int:
    for seam in _SEAMS:
        if (position := stretch.rfind(seam)) >= 0:
            return position + len(seam)
    continuation_bytes = bytes(range(0x80, 0xC0))
    return len(stretch.rstrip(continuation_bytes)) - 1
