"""Finding the terms of a list, however long, in one pass over the text."""

from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from ahocorasick_rs import BytesAhoCorasick, Implementation

from batchner.finders.finder import Findings
from batchner.finders.merge import NO_ENTITY
from batchner.finders.terms.folding import EDGE, Folded, fold, is_korean
from batchner.progress import OnBatch
from batchner.ragged import offsets_of, ranges, union
from batchner.text.characters import END_OF_TEXT, Characters
from batchner.text.classes import MARK, UNSPACED, classes_of
from batchner.text.html_edits import past_markup
from batchner.text.spans import Spans
from batchner.text.view import without_markup

#: The characters folded at once, which bounds the memory that a long document takes.
_STRETCH = 1 << 18
#: What white space and invisible characters may add to a term that crosses into the next stretch.
_SLACK = 1 << 12
#: The first syllables of the particles and titles that Korean writes onto a name.
_PARTICLES = [ord(each) for each in "은는이가을를의에와과도로으만부까한께보처랑님씨입였라"]


class TermFinder:
    """A term with a capital letter matches only with its own capitals; others match any case."""

    def __init__(self, terms: pa.Table, skips_markup: bool) -> None:
        self._skips_markup = skips_markup
        labels = terms["label"].combine_chunks().dictionary_encode()
        self._labels = labels.indices.to_numpy()
        self._label_names = tuple(labels.dictionary.to_pylist())
        self._names = terms["name"].combine_chunks()
        self.types = tuple(name for name in self._label_names if name != NO_ENTITY)

        characters = Characters.of(terms["term"].combine_chunks())
        folded = fold(characters.code_points)
        self._offsets, self._capitals = folded.offsets[characters.text_offsets], folded.capitals
        self._is_cased = np.logical_or.reduceat(self._capitals, self._offsets[:-1])
        self._reach = int(np.diff(self._offsets).max()) + _SLACK
        utf8 = folded.utf8.tobytes()
        self._automaton = BytesAhoCorasick(
            (utf8[start : end - 1] for start, end in pairwise(self._offsets.tolist())),
            implementation=Implementation.ContiguousNFA,
        )

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Findings:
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
        return Findings(Spans(starts, ends, self._labels[terms], scores, self._label_names, names))

    def _stretch_starts(self, characters: Characters) -> list[int]:
        """Only a long text is cut, and where it is cut does not depend on the texts beside it."""
        offsets = characters.text_offsets
        counts = (np.diff(offsets) - 1) // _STRETCH
        cuts = np.repeat(offsets[:-1], counts) + ranges(1, counts) * _STRETCH
        if self._skips_markup:
            cuts = past_markup(cuts, characters)
        firsts = offsets[:-1][np.diff(offsets[:-1] // _STRETCH, prepend=-1) > 0]
        return union(firsts, cuts).tolist()

    def _read(self, code_points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The number, start and end of each term that a reader would see."""
        if not (self._skips_markup and _may_have_markup(code_points)):
            return self._search(code_points)
        closed = np.append(code_points, np.uint8(END_OF_TEXT))
        text_offsets = np.append(0, np.flatnonzero(closed == END_OF_TEXT) + 1)
        view = without_markup(Characters.from_code_points(closed, text_offsets))
        terms, starts, ends = self._search(view.characters.code_points)
        stored = view.to_stored(Spans.labelled("", starts, ends))
        return terms, stored.starts, stored.ends

    def _search(self, code_points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        text = fold(code_points)
        hits = self._automaton.find_matches_as_indexes(text.utf8.data, overlapping=True)
        terms, firsts, stops = np.fromiter(chain.from_iterable(hits), np.int32).reshape(-1, 3).T
        fits = self._has_its_capitals(terms, firsts, stops, text)
        terms, firsts, stops = terms[fits], firsts[fits], stops[fits]

        stops = stops - (text.utf8[stops - 1] == EDGE)
        starts = np.searchsorted(text.offsets, firsts, "right") - 1
        ends = np.searchsorted(text.offsets, stops)
        following = np.minimum(np.searchsorted(text.offsets, stops, "right"), len(code_points)) - 1
        first, last, after = (classes_of(code_points[at]) for at in (starts, ends - 1, following))
        # A match may still stop short of an accent, or touch a word with a symbol: "ASP.NET".
        is_whole = (text.offsets[ends] == stops) & (after != MARK)
        is_whole &= (first == UNSPACED) | (starts == 0) | ~text.in_word[starts - 1]
        is_whole &= (last == UNSPACED) | ~text.in_word[following]
        is_whole &= ~_cuts_korean_word(code_points, starts, ends)
        return terms[is_whole], starts[is_whole], ends[is_whole]

    def _has_its_capitals(
        self, terms: np.ndarray, firsts: np.ndarray, stops: np.ndarray, text: Folded
    ) -> np.ndarray:
        sizes = stops - firsts
        wanted = self._capitals[ranges(self._offsets[terms], sizes)]
        differs = wanted != text.capitals[ranges(firsts, sizes)]
        return ~(self._is_cased[terms] & np.logical_or.reduceat(differs, offsets_of(sizes)[:-1]))


def _cuts_korean_word(code_points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    after = code_points.take(ends, mode="clip")
    cuts_start = is_korean(code_points[starts]) & is_korean(code_points[starts - 1]) & (starts > 0)
    cuts_end = is_korean(code_points[ends - 1]) & is_korean(after) & ~np.isin(after, _PARTICLES)
    return cuts_start | cuts_end


def _may_have_markup(code_points: np.ndarray) -> bool:
    """Spares plain text the cost of looking for tags and escapes."""
    after_ampersands = np.flatnonzero(code_points == ord("&"))[:, None] + np.arange(2, 12)
    has_escape = (code_points.take(after_ampersands, mode="clip") == ord(";")).any()
    return bool(has_escape or (code_points == ord("<")).any())
