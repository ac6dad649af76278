"""Finding the terms of a list, however long, in one pass over the text.

Terms and text are compared in a folded form, which levels letter case, Unicode forms, kinds of
quote and dash, and runs of white space. Each word of a spaced script stands between two `_EDGE`
bytes there, so that only whole words can match.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ahocorasick_rs import BytesAhoCorasick, Implementation

from batchner.finders.finder import NO_ENTITY
from batchner.ragged import offsets_of, ranges, union
from batchner.text.characters import (
    CAPITAL,
    END_OF_TEXT,
    INVISIBLE,
    LETTER,
    MARK,
    SPACE,
    UNSPACED,
    Characters,
    classes_of,
    is_hangul,
)
from batchner.text.markup import past_markup
from batchner.text.spans import Spans
from batchner.text.view import View, with_plain_words, without_markup

#: The characters folded at once, which bounds the memory that a long document takes.
_STRETCH = 1 << 18
#: What white space and invisible characters may add to a term that crosses into the next stretch.
_SLACK = 1 << 12
#: The first syllables of the particles and titles that Korean writes onto a name.
_PARTICLES = [ord(each) for each in "은는이가을를의에와과도로으만부까한께보처랑님씨입였라"]

_EDGE = 0x01
_GAP, _NEW_LINE = ord(" "), ord("\n")
#: The soft hyphen, which has no form.
_NOTHING = 0xAD
_PLAIN_FORMS = {
    **dict.fromkeys("‘’ʼ`´′", "'"),
    **dict.fromkeys("“”„", '"'),
    **dict.fromkeys("‐‑‒–−", "-"),
    **dict.fromkeys("İı", "i"),
}


@dataclass(frozen=True)
class _Folded:
    utf8: np.ndarray
    #: Where each character begins in `utf8`, the `_EDGE` before it included; then the end.
    offsets: np.ndarray
    #: For each character, whether it is part of a word in a spaced script.
    in_word: np.ndarray
    #: For each byte, whether a capital letter begins there.
    capitals: np.ndarray


class TermFinder:
    """A term with a capital letter matches only with its own capitals; others match any case."""

    def __init__(self, terms: pa.Table, cleans: bool) -> None:
        self._cleans = cleans
        labels = terms["label"].combine_chunks().dictionary_encode()
        self._labels = labels.indices.to_numpy()
        self._label_names = tuple(labels.dictionary.to_pylist())
        self._names = terms["name"].combine_chunks()
        self.types = tuple(name for name in self._label_names if name != NO_ENTITY)

        self._terms = terms["term"].combine_chunks()
        characters = Characters.of(self._terms)
        if cleans:
            # A term may have its ® too.
            characters = with_plain_words(View(characters), self._are_one_word).characters
        folded = _fold(characters.code_points)
        self._offsets, self._capitals = folded.offsets[characters.text_offsets], folded.capitals
        self._is_cased = np.logical_or.reduceat(self._capitals, self._offsets[:-1])
        self._reach = int(np.diff(self._offsets).max()) + _SLACK
        utf8 = folded.utf8.tobytes()
        self._automaton = BytesAhoCorasick(
            (utf8[start : end - 1] for start, end in pairwise(self._offsets.tolist())),
            implementation=Implementation.ContiguousNFA,
        )

    def find(self, characters: Characters) -> Spans:
        found, length = [np.zeros((3, 0), int)], len(characters.code_points)
        for first, end in pairwise([*self._stretch_starts(characters), length]):
            origin = max(first - _SLACK, 0)
            terms, starts, ends = self._read(characters.code_points[origin : end + self._reach])
            starts, ends = starts + origin, ends + origin
            found.append(np.stack([terms, starts, ends])[:, (first <= starts) & (starts < end)])
        terms, starts, ends = matches = np.concatenate(found, axis=1)
        # Of terms that match the same words, the merge keeps the first: "Apple" before "apple".
        terms, starts, ends = matches[:, np.lexsort((terms, ~self._is_cased[terms], starts))]
        scores, names = np.ones(len(terms), np.float32), self._names.take(terms)
        return Spans(starts, ends, self._labels[terms], scores, self._label_names, names)

    def _stretch_starts(self, characters: Characters) -> list[int]:
        """Only a long text is cut, and where it is cut does not depend on the texts beside it."""
        offsets = characters.text_offsets
        counts = (np.diff(offsets) - 1) // _STRETCH
        cuts = np.repeat(offsets[:-1], counts) + ranges(1, counts) * _STRETCH
        if self._cleans:
            cuts = past_markup(cuts, characters)
        firsts = offsets[:-1][np.diff(offsets[:-1] // _STRETCH, prepend=-1) > 0]
        return union(firsts, cuts).tolist()

    def _read(self, code_points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The number, start and end of each term that a reader would see."""
        if not self._cleans:
            return self._search(code_points)
        closed = np.append(code_points, np.uint8(END_OF_TEXT))
        text_offsets = np.append(0, np.flatnonzero(closed == END_OF_TEXT) + 1)
        view = without_markup(Characters.from_code_points(closed, text_offsets))
        view = with_plain_words(view, self._are_one_word)
        terms, starts, ends = self._search(view.characters.code_points)
        stored = view.to_stored(Spans.labelled("", starts, ends))
        return terms, stored.starts, stored.ends

    def _are_one_word(self, parts: Sequence[tuple[str, str]]) -> list[bool]:
        """The terms are their own vocabulary."""
        return [(first + rest).lower() in self._words for first, rest in parts]

    @cached_property
    def _words(self) -> frozenset[str]:
        words = pc.split_pattern_regex(pc.utf8_lower(self._terms), r"\PL+").flatten()
        return frozenset(words.unique().to_pylist())

    def _search(self, code_points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        text = _fold(code_points)
        hits = self._automaton.find_matches_as_indexes(text.utf8.data, overlapping=True)
        terms, firsts, stops = np.fromiter(chain.from_iterable(hits), np.int32).reshape(-1, 3).T
        fits = self._has_its_capitals(terms, firsts, stops, text)
        terms, firsts, stops = terms[fits], firsts[fits], stops[fits]

        stops = stops - (text.utf8[stops - 1] == _EDGE)
        starts = np.searchsorted(text.offsets, firsts, "right") - 1
        ends = np.searchsorted(text.offsets, stops)
        following = np.minimum(np.searchsorted(text.offsets, stops, "right"), len(code_points)) - 1
        first, last, after = (classes_of(code_points[at]) for at in (starts, ends - 1, following))
        # A match may still stop short of an accent, or touch a word with a symbol: "ASP.NET".
        is_whole = (text.offsets[ends] == stops) & (after != MARK)
        is_whole &= (first == UNSPACED) | (starts == 0) | ~text.in_word[starts - 1]
        is_whole &= (last == UNSPACED) | ~text.in_word[following]
        is_whole &= ~_cuts_korean_word(code_points, starts, ends)
        is_whole &= ~_cuts_at_symbol(code_points, starts, ends)
        return terms[is_whole], starts[is_whole], ends[is_whole]

    def _has_its_capitals(
        self, terms: np.ndarray, firsts: np.ndarray, stops: np.ndarray, text: _Folded
    ) -> np.ndarray:
        sizes = stops - firsts
        wanted = self._capitals[ranges(self._offsets[terms], sizes)]
        differs = wanted != text.capitals[ranges(firsts, sizes)]
        return ~(self._is_cased[terms] & np.logical_or.reduceat(differs, offsets_of(sizes)[:-1]))


def _cuts_korean_word(code_points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    after = code_points.take(ends, mode="clip")
    cuts_start = (
        _is_korean(code_points[starts]) & _is_korean(code_points[starts - 1]) & (starts > 0)
    )
    cuts_end = _is_korean(code_points[ends - 1]) & _is_korean(after) & ~np.isin(after, _PARTICLES)
    return cuts_start | cuts_end


def _cuts_at_symbol(code_points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """C is not in C++ or C#, nor R or D in R&D. Ctrl is in Ctrl+C."""
    around = code_points.take(np.stack([starts - 1, ends])[..., None] + [-1, 0, 1], mode="clip")
    (_, symbols, _), (before, _, after) = around.T, classes_of(around).T
    joins_capitals = (symbols == ord("&")) & (before == CAPITAL) & (after == CAPITAL)
    ends_word = np.isin(symbols, [ord("+"), ord("#")]) & (before >= LETTER) & (after < LETTER)
    return joins_capitals.any(axis=1) | ends_word[:, 1]


def _fold(code_points: np.ndarray) -> _Folded:
    classes = classes_of(code_points)
    in_word = _in_word(code_points, classes)
    has_edge = np.diff(in_word, prepend=False)
    levelled = _with_single_gaps(code_points, classes)

    present = np.flatnonzero(np.bincount(levelled))
    forms = [edge + _form_of(each) for each in present.tolist() for edge in ("", chr(_EDGE))]
    numbers = np.zeros(present[-1] + 1, np.int32)
    numbers[present] = np.arange(0, len(forms), 2)
    pieces = pa.array(forms).take(numbers.take(levelled) + has_edge)

    offsets = np.frombuffer(pieces.buffers()[1], np.int32, len(pieces) + 1)
    utf8 = np.frombuffer(pieces.buffers()[2], np.uint8, offsets[-1])
    capitals = np.zeros(len(utf8), bool)
    capitals[offsets[np.flatnonzero(classes == CAPITAL)]] = True
    return _Folded(utf8, offsets, in_word, capitals)


@cache
def _form_of(code_point: int) -> str:
    character = chr(code_point)
    if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return ""
    return _PLAIN_FORMS.get(character) or unicodedata.normalize("NFKD", character).casefold()


def _is_korean(code_points: np.ndarray) -> np.ndarray:
    """Its words get no `_EDGE`, as particles are written onto them."""
    return is_hangul(code_points) | ((code_points >= 0x1100) & (code_points < 0x1200))


def _in_word(code_points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    in_word = (classes >= LETTER) & ~_is_korean(code_points)
    # Accents and invisible characters go with the character before them.
    marks = np.flatnonzero((classes == MARK) | (classes == INVISIBLE))
    bases = np.maximum.accumulate(np.where(np.diff(marks, prepend=-2) > 1, marks, 0)) - 1
    in_word[marks] = in_word[bases]
    # "don't" holds no "don", though "Don's" does.
    apostrophes = np.flatnonzero((code_points == ord("'")) | (code_points == ord("’")))
    before, after = (code_points.take(apostrophes + step, mode="clip") | 0x20 for step in (-1, 1))
    ends_word = ~in_word.take(apostrophes + 2, mode="clip")
    in_word[apostrophes[(before == ord("n")) & (after == ord("t")) & ends_word]] = True
    return in_word


def _with_single_gaps(code_points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A run of white space becomes one gap, or ends the text if it holds an empty line."""
    is_space = (classes == SPACE) & (code_points != END_OF_TEXT)
    is_plain = code_points == _GAP
    is_plain[1:] &= ~is_space[:-1]
    is_plain[:-1] &= ~is_space[1:]
    others = np.flatnonzero(is_space & ~is_plain)
    opens_run = np.diff(others, prepend=-2) > 1
    starts, ends = others[opens_run], others[np.roll(opens_run, -1)] + 1
    line_breaks = np.add.reduceat(code_points[others] == _NEW_LINE, np.flatnonzero(opens_run))
    # Wrapping adds no gap in a script without spaces.
    is_wrap = (classes[starts - 1] == UNSPACED) & (classes.take(ends, mode="clip") == UNSPACED)

    levelled = code_points.copy()
    levelled[others] = _NOTHING
    levelled[starts] = np.select(
        [line_breaks > 1, is_wrap & (line_breaks == 1)], [END_OF_TEXT, _NOTHING], _GAP
    )
    return levelled
