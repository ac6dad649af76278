"""Finding the built-in patterns, and the user's own."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from batchner.errors import UsageError
from batchner.finders.finder import NO_ENTITY
from batchner.finders.patterns.catalogue import BUILT_IN
from batchner.finders.patterns.pattern import Pattern, Sieve, matches_of, syntax_error
from batchner.text.characters import DIGIT, LETTER, Characters, classes_of
from batchner.text.spans import Spans

_FIRST_GROUP = r"^\D*\d+[^\d(+]+"
_LONGEST_NUMBER = 64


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

    def find(self, characters: Characters) -> Spans:
        offsets = characters.text_offsets
        starts, ends = matches_of(self._regex, characters, offsets[:-1], offsets[1:] - 1)
        return Spans.labelled(self._label, starts, ends)


class BuiltInFinder:
    def __init__(self, labels: Sequence[str]) -> None:
        self.types = tuple(label for label in BUILT_IN if label in labels)

    def find(self, characters: Characters) -> Spans:
        sieve, found = Sieve(characters.code_points), []
        parted = _parted_at_underscores(characters)
        for label in self.types:
            for pattern in BUILT_IN[label]:
                starts, ends = sieve.stretches(pattern.signs, pattern.digits)
                if not len(starts):
                    continue
                if pattern.is_number:
                    starts, ends = _numbers(pattern, parted, starts, ends)
                else:
                    starts, ends = matches_of(pattern.regex, characters, starts, ends)
                found.append(Spans.labelled(label, starts, ends))
        return Spans.joined(found)


def _parted_at_underscores(characters: Characters) -> Characters:
    """To RE2, "ip_10" is one word. A tab parts it and, unlike a space, joins no digits."""
    utf8 = characters.utf8.tobytes().replace(b"_", b"\t")
    return replace(characters, utf8=np.frombuffer(utf8, np.uint8))


def _numbers(
    pattern: Pattern, characters: Characters, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A match that fails may have begun with the figure before a real number, so the search is
    tried once more from its second group of digits."""
    matches = np.stack(matches_of(pattern.regex, characters, starts, ends))
    found, is_valid = _checked(pattern, characters, *matches)
    failed_starts, failed_ends = matches[:, ~is_valid]
    firsts, seconds = matches_of(_FIRST_GROUP, characters, failed_starts, failed_ends)
    if not len(seconds):
        return found[0], found[1]
    limits = np.append(seconds[1:], len(characters.code_points))
    stops = np.minimum(seconds + _LONGEST_NUMBER, limits)
    retried = np.stack(matches_of(pattern.regex, characters, seconds, stops))
    own_ends = failed_ends[np.searchsorted(failed_starts, firsts)]
    was_hidden = retried[0] < own_ends[np.searchsorted(seconds, retried[0], "right") - 1]
    more, _ = _checked(pattern, characters, *retried[:, was_hidden])
    starts, ends = np.concatenate([found, more], axis=1)
    return starts, ends


def _checked(
    pattern: Pattern, characters: Characters, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of the real numbers in these matches, and which matches have one."""
    code_points, joiners = characters.code_points, [ord(each) for each in pattern.joiners]
    is_valid = ~_runs_on(code_points, starts - 1, -1, joiners)
    starts, ends = starts[is_valid], ends[is_valid]
    if pattern.check:
        matches = characters.slices(starts, ends).to_numpy(zero_copy_only=False)
        parts = (pattern.check(match) or (0, 0) for match in matches)
        offsets = np.fromiter(chain.from_iterable(parts), int).reshape(-1, 2)
        starts, ends = starts + offsets[:, 0], starts + offsets[:, 1]
    is_whole = (starts < ends) & ~_runs_on(code_points, ends, 1, joiners)
    is_valid[is_valid] = is_whole
    return np.stack([starts, ends])[:, is_whole], is_valid


def _runs_on(
    code_points: np.ndarray, neighbours: np.ndarray, direction: int, joiners: list[int]
) -> np.ndarray:
    """Whether a word or a number goes on at each neighbour. The last code point closes a text."""
    near, far = (code_points.take(at, mode="wrap") for at in (neighbours, neighbours + direction))
    return (classes_of(near) >= LETTER) | (np.isin(near, joiners) & (classes_of(far) == DIGIT))
