"""A regular expression with its check, the one way to search with it, and where to bother.

The engine is Arrow's RE2, which never backtracks and makes no Python object for a match.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.ragged import offsets_of
from batchner.text.characters import Characters

#: No UTF-8 text holds this byte.
_FENCE = b"\xff"
#: The characters in a block of the sieve: one for each bit of a machine word.
_BLOCK = 64


@dataclass(frozen=True)
class Pattern:
    regex: str
    #: Every match holds one of these `Sieve` shapes, and at least so many digits.
    signs: tuple[str, ...]
    digits: int = 0
    #: The part of a match that is the real thing, if any. Without a check, all matches are.
    check: Callable[[str], tuple[int, int] | None] | None = None
    #: A match that one of these joins to a further digit is a piece of some longer number.
    joiners: str = ""
    #: As opposed to a link or an e-mail address, of which an underscore may be part.
    is_number: bool = True


def matches_of(
    regex: str, characters: Characters, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of all matches. Each of the stretches is searched as a text."""
    # Arrow reports only a text's first match, but it replaces them all.
    fenced = pc.replace_substring_regex(
        characters.slices(starts, ends), regex, _FENCE + rb"\0" + _FENCE
    )
    gaps_and_matches = pc.split_pattern(fenced, _FENCE)
    edges = offsets_of(pc.utf8_length(gaps_and_matches.flatten()).to_numpy())
    firsts = gaps_and_matches.offsets.to_numpy()
    stretches = np.repeat(np.arange(len(starts)), np.diff(firsts))
    is_match = (np.arange(len(stretches)) - firsts[stretches]) % 2 == 1
    matches = np.flatnonzero(is_match & (np.diff(edges) > 0))
    shifts = (starts - edges[firsts[:-1]])[stretches[matches]]
    return edges[matches] + shifts, edges[matches + 1] + shifts


def syntax_error(regex: str) -> str | None:
    try:
        pc.replace_substring_regex(pa.array([""]), regex, "")
    except (pa.ArrowInvalid, UnicodeError) as error:
        return str(error)
    return None


class Sieve:
    """Where in a text a pattern could be, at a tenth of the cost of searching for it.

    It looks for short shapes, 64 characters to an operation.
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
