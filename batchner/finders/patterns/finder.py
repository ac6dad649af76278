"""Finding the built-in patterns, and the user's own."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from batchner.errors import UsageError
from batchner.finders.finder import Findings, OnBatch
from batchner.finders.merge import NO_ENTITY
from batchner.finders.patterns.catalogue import BUILT_IN
from batchner.finders.patterns.pattern import Pattern, search, syntax_error
from batchner.text.characters import Characters
from batchner.text.classes import DIGIT, LETTER, classes_of
from batchner.text.spans import Spans

#: The characters in a block: one for each bit of a machine word.
_BLOCK = 64


class RegexFinder:
    """A user's pattern. Each text is searched alone, so ^ and $ mean its ends."""

    def __init__(self, label: str, regex: str) -> None:
        if problem := syntax_error(regex):
            raise UsageError(
                f"--pattern {label}: {problem}. The syntax is that of RE2, which has no "
                "look-around and no back-references."
            )
        self._label, self._regex = label, regex
        self.types: tuple[str, ...] = () if label == NO_ENTITY else (label,)

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Findings:
        offsets = characters.text_offsets
        starts, ends = search(self._regex, characters, offsets[:-1], offsets[1:] - 1)
        return Findings(_labelled(self._label, starts, ends))


class BuiltInFinder:
    def __init__(self, labels: Sequence[str]) -> None:
        self.types = tuple(label for label in BUILT_IN if label in labels)

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Findings:
        blocks, found = _Blocks(characters.code_points), []
        for label in self.types:
            pattern = BUILT_IN[label]
            starts, ends = blocks.stretches_for(pattern)
            if len(starts):
                starts, ends = search(pattern.regex, characters, starts, ends)
                found.append(_labelled(label, *_checked(pattern, characters, starts, ends)))
        return Findings(Spans.joined(found))


class _Blocks:
    """Tells where a pattern could be, at a twentieth of the cost of searching for it."""

    def __init__(self, code_points: np.ndarray) -> None:
        self._length = len(code_points)
        self._ascii = np.zeros((self._length // _BLOCK + 2) * _BLOCK, np.uint8)
        np.minimum(code_points, 0x7F, out=self._ascii[: self._length], casting="unsafe")
        self._counts: dict[tuple[str, ...], np.ndarray] = {}
        # An address may run on for several blocks from its sign.
        self._is_unbroken = _count_by_block(self._ascii <= ord(" ")) == 0

    def stretches_for(self, pattern: Pattern) -> tuple[np.ndarray, np.ndarray]:
        if pattern.signs not in self._counts:
            is_sign = reduce(np.logical_or, map(self._begins, pattern.signs))
            self._counts[pattern.signs] = _count_by_block(is_sign)
        counts = self._counts[pattern.signs]
        in_three_blocks = np.convolve(counts, [1, 1, 1])[1:-1]
        is_near = (counts > 0) & (in_three_blocks >= pattern.fewest) | self._is_unbroken
        is_searched = np.convolve(is_near, [True, True, True])[1:-1]
        edges = np.flatnonzero(np.diff(is_searched, prepend=False, append=False)) * _BLOCK
        edges = np.minimum(edges, self._length)
        return edges[0::2], edges[1::2]

    def _begins(self, sign: str) -> np.ndarray:
        begins = self._ascii == ord(sign[0])
        for distance, character in enumerate(sign[1:], 1):
            begins[:-distance] &= self._ascii[distance:] == ord(character)
        return begins


def _count_by_block(mask: np.ndarray) -> np.ndarray:
    return np.bitwise_count(np.packbits(mask).view(np.uint64))


def _checked(
    pattern: Pattern, characters: Characters, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if pattern.check is None:
        return starts, ends
    code_points, joiners = characters.code_points, [ord(each) for each in pattern.joiners]
    is_possible = (ends - starts >= pattern.fewest) & ~_runs_on(
        code_points, starts - 1, -1, joiners
    )
    starts, ends = starts[is_possible], ends[is_possible]
    parts = map(pattern.check, characters.slices(starts, ends).to_pylist())
    found = [
        (start + part[0], start + part[1])
        for start, part in zip(starts.tolist(), parts, strict=True)
        if part
    ]
    starts, ends = np.array(found, int).reshape(-1, 2).T
    is_whole = ~_runs_on(code_points, ends, 1, joiners)
    return starts[is_whole], ends[is_whole]


def _runs_on(
    code_points: np.ndarray, neighbours: np.ndarray, direction: int, joiners: list[int]
) -> np.ndarray:
    """Whether a word or a number goes on at each neighbour. The last code point closes a text."""
    near, far = (code_points.take(at, mode="wrap") for at in (neighbours, neighbours + direction))
    return (classes_of(near) >= LETTER) | (np.isin(near, joiners) & (classes_of(far) == DIGIT))


def _labelled(label: str, starts: np.ndarray, ends: np.ndarray) -> Spans:
    count = len(starts)
    return Spans(starts, ends, np.zeros(count, int), np.ones(count, np.float32), (label,))
