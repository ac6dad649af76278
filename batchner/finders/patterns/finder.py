"""Finding the built-in patterns, and the user's own."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from batchner.errors import UsageError
from batchner.finders.finder import Findings
from batchner.finders.merge import NO_ENTITY
from batchner.finders.patterns.catalogue import BUILT_IN
from batchner.finders.patterns.pattern import Pattern, matches_of, syntax_error
from batchner.finders.patterns.sieve import Sieve
from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.classes import DIGIT, LETTER, classes_of
from batchner.text.spans import Spans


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
        starts, ends = matches_of(self._regex, characters, offsets[:-1], offsets[1:] - 1)
        return Findings(Spans.labelled(self._label, starts, ends))


class BuiltInFinder:
    def __init__(self, labels: Sequence[str]) -> None:
        self.types = tuple(label for label in BUILT_IN if label in labels)

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Findings:
        sieve, found = Sieve(characters.code_points), []
        parted = _parted_at_underscores(characters)
        for label in self.types:
            for pattern in BUILT_IN[label]:
                starts, ends = sieve.stretches(pattern.signs, pattern.digits)
                if not len(starts):
                    continue
                if pattern.is_number:
                    starts, ends = matches_of(pattern.regex, parted, starts, ends)
                    starts, ends = _checked(pattern, parted, starts, ends)
                else:
                    starts, ends = matches_of(pattern.regex, characters, starts, ends)
                found.append(Spans.labelled(label, starts, ends))
        return Findings(Spans.joined(found))


def _parted_at_underscores(characters: Characters) -> Characters:
    """To RE2, "ip_10" is one word. A tab parts it and, unlike a space, joins no digits."""
    utf8 = characters.utf8.tobytes().replace(b"_", b"\t")
    return replace(characters, utf8=np.frombuffer(utf8, np.uint8))


def _checked(
    pattern: Pattern, characters: Characters, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    code_points, joiners = characters.code_points, [ord(each) for each in pattern.joiners]
    is_possible = ~_runs_on(code_points, starts - 1, -1, joiners)
    starts, ends = starts[is_possible], ends[is_possible]
    if pattern.check:
        matches = characters.slices(starts, ends).to_numpy(zero_copy_only=False)
        parts = (pattern.check(match) or (0, 0) for match in matches)
        offsets = np.fromiter(chain.from_iterable(parts), int).reshape(-1, 2)
        starts, ends = starts + offsets[:, 0], starts + offsets[:, 1]
    is_whole = (starts < ends) & ~_runs_on(code_points, ends, 1, joiners)
    return starts[is_whole], ends[is_whole]


def _runs_on(
    code_points: np.ndarray, neighbours: np.ndarray, direction: int, joiners: list[int]
) -> np.ndarray:
    """Whether a word or a number goes on at each neighbour. The last code point closes a text."""
    near, far = (code_points.take(at, mode="wrap") for at in (neighbours, neighbours + direction))
    return (classes_of(near) >= LETTER) | (np.isin(near, joiners) & (classes_of(far) == DIGIT))
