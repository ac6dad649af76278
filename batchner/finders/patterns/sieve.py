"""Where in a text a pattern could be, at a tenth of the cost of searching for it."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

#: The characters in a block: one for each bit of a machine word.
_BLOCK = 64


class Sieve:
    """Looks for short shapes, 64 characters to an operation.

    In a shape, 9 is a digit, A a letter, X either and _ neither. N is a digit other than 0.
    A small letter is itself in either case, and any other character is itself.
    """

    def __init__(self, code_points: np.ndarray) -> None:
        self._length = len(code_points)
        # An empty block stands before the text, and at least one after it.
        self._text = np.zeros((self._length // _BLOCK + 3) * _BLOCK, np.uint8)
        np.minimum(code_points, 0x7F, out=self._text[_BLOCK:][: self._length], casting="unsafe")
        digits, letters = self._within("0", "9"), self._within("a", "z") | self._within("A", "Z")
        self._bits = {"9": digits, "A": letters, "X": digits | letters, "_": ~(digits | letters)}
        self._bits["N"] = digits & ~self._bits_of("0")
        self._digits_nearby = _with_neighbours(np.bitwise_count(digits))
        # An address may run on from its sign through any number of blocks without a space.
        has_space = _packed(self._text <= ord(" ")) != 0
        self._runs = np.cumsum(has_space & np.roll(has_space, 1))

    def stretches(self, shapes: Sequence[str], digits: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts and ends of the text around these shapes, where it has so many digits."""
        is_possible = self._digits_nearby >= digits
        if is_possible.any():
            is_possible &= reduce(or_, map(self._starts_of, shapes)) != 0
        runs = self._runs[is_possible]
        if not len(runs):
            return runs, runs
        is_kept = _with_neighbours(np.isin(self._runs, runs, kind="table")) > 0
        blocks = np.flatnonzero(np.diff(is_kept, prepend=False, append=False)) - 1
        edges = np.clip(blocks * _BLOCK, 0, self._length)
        return edges[0::2], edges[1::2]

    def _starts_of(self, shape: str) -> np.ndarray:
        starts = self._bits_of(shape[0]).copy()
        for distance, character in enumerate(shape[1:], 1):
            if not starts.any():
                break
            bits = self._bits_of(character)
            starts[:-1] &= bits[:-1] >> distance | bits[1:] << _BLOCK - distance
        return starts

    def _bits_of(self, character: str) -> np.ndarray:
        if character not in self._bits:
            cases = {ord(character), ord(character.upper())}
            self._bits[character] = reduce(or_, (_packed(self._text == case) for case in cases))
        return self._bits[character]

    def _within(self, first: str, last: str) -> np.ndarray:
        return _packed(self._text >= ord(first)) & _packed(self._text <= ord(last))


def _packed(mask: np.ndarray) -> np.ndarray:
    return np.packbits(mask, bitorder="little").view("<u8")


def _with_neighbours(counts: np.ndarray) -> np.ndarray:
    return np.convolve(counts, [1, 1, 1], "same")
