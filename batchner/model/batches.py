"""From windows to length-sorted batches without padding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchner.ragged import mask_of, offsets_of, ranges
from batchner.text.windows import Windows

LEAST_FILL = 0.75
#: The length of a sequence with known logits: beyond the reach of ModernBERT's local attention.
KNOWN_TOKENS = 72


@dataclass(frozen=True)
class Batch:
    """Sequences end to end, longest first, and the sorted rows whose logits are wanted."""

    ids: np.ndarray
    offsets: np.ndarray
    wanted: np.ndarray
    #: Where tokens have been left out of the sequences, the position that each one had.
    old_positions: np.ndarray | None = None

    @classmethod
    def of(cls, sequences: Sequence[np.ndarray]) -> "Batch":
        ids = np.concatenate(sequences).astype(np.int32)
        return cls(ids, offsets_of(np.array([len(s) for s in sequences])), np.arange(len(ids)))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def positions(self) -> np.ndarray:
        return ranges(0, self.lengths) if self.old_positions is None else self.old_positions

    def groups(self, alike_up_to: int = 0, least_fill: float = LEAST_FILL) -> Iterator[slice]:
        """Runs of sequences that can be padded to one length with little waste."""
        lengths, first = np.maximum(self.lengths, alike_up_to), 0
        while first < len(lengths):
            count = int((lengths[first:] >= least_fill * lengths[first]).sum())
            yield slice(first, first + count)
            first += count

    def split(self, budget: int) -> Iterator["Batch"]:
        """Batches of at most `budget` tokens; a longer sequence goes alone."""
        first = 0
        while first < len(self.offsets) - 1:
            fitting = np.searchsorted(self.offsets, self.offsets[first] + budget, "right") - 1
            end = max(int(fitting), first + 1)
            yield self.part(slice(first, end))
            first = end

    def part(self, sequences: slice) -> "Batch":
        offsets = self.offsets[sequences.start : sequences.stop + 1]
        start, end = offsets[0], offsets[-1]
        wanted = self.wanted[slice(*np.searchsorted(self.wanted, (start, end)))]
        positions = None if self.old_positions is None else self.old_positions[start:end]
        return Batch(self.ids[start:end], offsets - start, wanted - start, positions)

    def including(self, ids: np.ndarray) -> tuple["Batch", slice]:
        """With one more sequence, and where its logits will be among those that are wanted."""
        number = np.searchsorted(-self.lengths, -len(ids))
        start, own = self.offsets[number], np.arange(len(ids))
        before, after = np.split(self.wanted, [np.searchsorted(self.wanted, start)])
        batch = Batch(
            np.insert(self.ids, start, ids),
            offsets_of(np.insert(self.lengths, number, len(ids))),
            np.concatenate([before, start + own, after + len(ids)]),
            None if self.old_positions is None else np.insert(self.old_positions, start, own),
        )
        return batch, slice(len(before), len(before) + len(ids))

    def token_mask(self) -> np.ndarray:
        """Which places hold a token, once the sequences are padded to the longest."""
        return np.arange(self.lengths[0]) < self.lengths[:, None]


#: Gives float32 logits for the batch's wanted rows. May be called from several threads at once.
Forward = Callable[[Batch], np.ndarray]


def frame(
    ids: np.ndarray, starts: np.ndarray, lengths: np.ndarray, prefix: list[int], suffix: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Stretches of `ids` end to end, each between its special tokens, and their offsets."""
    offsets = offsets_of(lengths + len(prefix) + len(suffix))
    framed = np.empty(offsets[-1], np.int32)
    framed[offsets[:-1, None] + np.arange(len(prefix))] = prefix
    framed[offsets[1:, None] - np.arange(len(suffix), 0, -1)] = suffix
    framed[ranges(offsets[:-1] + len(prefix), lengths)] = ids[ranges(starts, lengths)]
    return framed, offsets


def pack(
    ids: np.ndarray, windows: Windows, wanted: np.ndarray, prefix: list[int], suffix: list[int]
) -> tuple[Batch, np.ndarray]:
    """Each distinct window once, and for each wanted token its row among the batch's logits."""
    lengths = windows.ends - windows.starts
    contents = ids[ranges(windows.starts, lengths)]
    buffers = [None, pa.py_buffer(offsets_of(lengths) * ids.itemsize), pa.py_buffer(contents)]
    as_bytes = pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers)
    distinct_of = as_bytes.dictionary_encode().indices.to_numpy()
    _, examples = np.unique(distinct_of, return_index=True)
    order = np.argsort(-lengths[examples], kind="stable")
    examples = examples[order]

    framed, offsets = frame(ids, windows.starts[examples], lengths[examples], prefix, suffix)
    content_starts = offsets[:-1] + len(prefix)
    shift = content_starts[np.argsort(order)][distinct_of] - windows.starts
    owned = windows.own_ends - windows.own_starts
    shift_of_token = np.zeros(len(ids), np.int64)
    shift_of_token[ranges(windows.own_starts, owned)] = np.repeat(shift, owned)
    rows = wanted + shift_of_token[wanted]
    is_wanted = mask_of(rows, len(framed))
    return Batch(framed, offsets, np.flatnonzero(is_wanted)), (np.cumsum(is_wanted) - 1)[rows]
