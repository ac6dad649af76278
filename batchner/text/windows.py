"""Cutting texts into windows that fit the model."""

from dataclasses import dataclass

import numpy as np

from batchner.ragged import union
from batchner.text.tokens import Tokens
from batchner.text.words import WORD

# What a window typically loses by ending on a word boundary, with a margin.
_WORD_SLACK = 4


@dataclass(frozen=True)
class Windows:
    """Token ranges that the model reads, and within each the range that it answers for."""

    starts: np.ndarray
    ends: np.ndarray
    own_starts: np.ndarray
    own_ends: np.ndarray

    def picked(self, rows: np.ndarray) -> "Windows":
        return Windows(*(edges[rows] for edges in vars(self).values()))


def sliding_windows(tokens: Tokens, size: int, overlap: int) -> Windows:
    """Windows of at most `size` tokens. Each token is owned by the one where it is most central."""
    return _fitted(tokens, tokens.text_offsets, size, overlap)


def sentence_windows(tokens: Tokens, sentences: np.ndarray, size: int, overlap: int) -> Windows:
    """As many whole sentences as fit. Only within a longer sentence do windows overlap."""
    offsets = tokens.text_offsets
    firsts = np.searchsorted(tokens.ends, sentences, "right")
    firsts = union(firsts[np.append(tokens.boundaries, WORD)[firsts] == WORD], offsets)
    furthest = np.searchsorted(firsts, firsts + size, "right") - 1
    # From each sentence, the one that opens the next window.
    following = np.maximum(furthest, np.arange(len(firsts)) + 1).tolist()
    is_long = np.diff(offsets) > size
    bounds = np.searchsorted(firsts, [offsets[:-1][is_long], offsets[1:][is_long]]).tolist()
    cuts = []
    for sentence, end in zip(*bounds, strict=True):
        while (sentence := following[sentence]) < end:
            cuts.append(sentence)
    return _fitted(tokens, union(offsets, firsts[cuts]), size, overlap)


def _fitted(tokens: Tokens, edges: np.ndarray, size: int, overlap: int) -> Windows:
    """A window for each stretch between two edges, or several where it is too long."""
    starts, ends = edges[:-1], edges[1:]
    lengths = ends - starts
    short = (lengths > 0) & (lengths <= size)
    rows = [np.column_stack([starts[short], ends[short]] * 2)]
    if (long := lengths > size).any():
        word_starts = np.where(tokens.boundaries == WORD, np.arange(len(tokens)), 0)
        word_start = np.maximum.accumulate(word_starts)
        cuts: list[tuple[int, int, int, int]] = []
        for start, end in zip(starts[long].tolist(), ends[long].tolist(), strict=True):
            cuts += _cut_text(start, end, size, overlap, word_start)
        rows.append(np.array(cuts))
    return Windows(*np.concatenate(rows).T)


def _cut_text(
    start: int, text_end: int, size: int, overlap: int, word_start: np.ndarray
) -> list[tuple[int, int, int, int]]:
    def cut_before(position: int, after: int) -> int:
        # Only a word that would fill the window is cut.
        cut: int = word_start.item(position)
        return cut if cut > after else position

    cuts = []
    own_start = start
    while text_end - start > size:
        # Windows of even size cost no more than full ones and a stub, and are more accurate.
        remaining = text_end - start - overlap
        windows_left = -(-remaining // (size - overlap))
        even_size = min(size, remaining // windows_left + overlap + _WORD_SLACK)
        end = cut_before(start + even_size, max(start + overlap, own_start))
        next_start = cut_before(end - overlap, max(start, end - size))
        own_end = max(cut_before((next_start + end) // 2, next_start - 1), own_start)
        cuts.append((start, end, own_start, own_end))
        start, own_start = next_start, own_end
    return [*cuts, (start, text_end, own_start, text_end)]
