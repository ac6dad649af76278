"""The text as models and terms read it, and the one map between that and the stored text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from batchner.ragged import ranges, union
from batchner.text.breaks import find_breaks, sentence_starts
from batchner.text.casing import with_case_restored
from batchner.text.characters import Characters
from batchner.text.markup import (
    AreOneWord,
    Parting,
    as_rows,
    link_edits,
    markup_edits,
    word_edits,
)
from batchner.text.spans import Spans
from batchner.text.tokens import Tokenizer

#: The steps of cleaning. The last one acts on the entities, in `decode`.
CLEANING = ("markup", "links", "typography", "case", "breaks", "lists", "entities")
_STRAIGHT_QUOTES = {'"': "“”„‟«»", "'": "‘’‚‛‹›"}
_NOWHERE = np.zeros(0, np.int64)


@dataclass(frozen=True)
class View:
    """Positions are those of its own `characters`, unless they are called stored."""

    characters: Characters
    #: Where a block of text ends. No entity crosses these, nor the `gaps` that links leave.
    breaks: np.ndarray = field(default_factory=lambda: _NOWHERE)
    gaps: np.ndarray = field(default_factory=lambda: _NOWHERE)
    #: The stored stretch that each character stands for; None where no character has moved.
    stored_starts: np.ndarray | None = None
    stored_ends: np.ndarray | None = None
    #: The letters whose case is a guess.
    recased: np.ndarray = field(default_factory=lambda: _NOWHERE)
    #: Those that the repair of case went by, and which its result must not change.
    found_sentences: np.ndarray | None = None

    @property
    def sentences(self) -> np.ndarray:
        """Where they start."""
        if self.found_sentences is not None:
            return self.found_sentences
        return sentence_starts(self.characters, self.breaks)

    def to_stored(self, spans: Spans) -> Spans:
        if self.stored_starts is None or self.stored_ends is None:
            return spans
        starts, ends = self.stored_starts[spans.starts], self.stored_ends[spans.ends - 1]
        return replace(spans, starts=starts, ends=ends)

    def from_stored(self, positions: np.ndarray) -> np.ndarray:
        """The first character that stands at or after each stored position."""
        if self.stored_starts is None:
            return positions
        return np.searchsorted(self.stored_starts, positions)

    def damages(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For each stored stretch: whether an edge of it is hidden, or it is parted."""
        firsts, lasts = self.from_stored(starts), self.from_stored(ends) - 1
        barriers = union(self.breaks, self.gaps)
        is_damaged = np.searchsorted(barriers, firsts) < np.searchsorted(barriers, lasts, "right")
        if self.stored_starts is not None and self.stored_ends is not None:
            is_damaged |= (self.stored_starts[firsts] != starts) | (self.stored_ends[lasts] != ends)
        return is_damaged


def clean(stored: Characters, steps: tuple[str, ...], tokenizer: Tokenizer) -> View:
    """The view that these steps of `CLEANING` give."""
    edits, breaks = as_rows(link_edits(stored.text) if "links" in steps else []), _NOWHERE
    if "markup" in steps:
        edits = np.concatenate([markup_edits(stored, keep_addresses="links" not in steps), edits])
    if "breaks" in steps:
        starts, _, _, partings = edits.T
        # A stray <br> makes no page of a mail.
        block_ends = starts[(partings == Parting.BREAK) & stored.is_one_of(starts + 1, "/")]
        is_page = np.diff(np.searchsorted(block_ends, stored.text_offsets)) > 0
        breaks = find_breaks(stored, "lists" in steps, is_page)
    view = _edited(View(stored, breaks), edits)
    if "typography" in steps:
        view = with_plain_words(view, partial(_are_one_word, tokenizer))
        view = replace(view, characters=_with_straight_quotes(view.characters))
    if "breaks" not in steps:
        view = replace(view, breaks=_NOWHERE)
    if "case" not in steps or tokenizer.ignores_case:
        return view
    sentences = view.sentences
    restored, recased = with_case_restored(view.characters, sentences, tokenizer)
    return replace(view, characters=restored, recased=recased, found_sentences=sentences)


def without_markup(stored: Characters, sparing: np.ndarray = _NOWHERE) -> View:
    """The step `markup`, but for the markup that has one of the sorted positions inside."""
    edits = markup_edits(stored)
    starts, ends, _, _ = edits.T
    is_spared = np.searchsorted(sparing, starts, "right") < np.searchsorted(sparing, ends)
    return _edited(View(stored), edits[~is_spared])


def with_plain_words(view: View, are_one_word: AreOneWord) -> View:
    """What `typography` does to words. It follows `markup`, which may stand between their parts."""
    return _edited(view, as_rows(word_edits(view.characters.text, are_one_word)))


def _are_one_word(tokenizer: Tokenizer, parts: Sequence[tuple[str, str]]) -> list[bool]:
    """Not if the vocabulary knows the parts better than the whole, as in Paris-based."""
    parts = [(a.capitalize(), b.lower()) if (a + b).isupper() else (a, b) for a, b in parts]
    counts = tokenizer.count_tokens([each for a, b in parts for each in (a, b, a + b)])
    return [
        a.isalpha() and b[0].islower() and (joined < first + rest or rest > 1)
        for (a, b), (first, rest, joined) in zip(parts, counts.reshape(-1, 3).tolist(), strict=True)
    ]


def _edited(view: View, edits: np.ndarray) -> View:
    if not len(edits):
        return view
    code_points = view.characters.code_points
    starts, ends, replacements, partings = _outermost(edits).T
    is_replaced = replacements > 0
    is_kept = np.ones(len(code_points), bool)
    is_kept[ranges(starts + is_replaced, ends - starts - is_replaced)] = False
    firsts = np.arange(len(is_kept), dtype=np.int32)[is_kept]
    places = np.searchsorted(firsts, starts.astype(np.int32))
    stops = firsts + 1
    stops[places[is_replaced]] = ends[is_replaced]
    code_points = code_points[is_kept].astype(np.uint32, copy=False)
    code_points[places[is_replaced]] = replacements[is_replaced]

    text_offsets = np.searchsorted(firsts, view.characters.text_offsets)
    breaks = np.searchsorted(firsts, view.breaks[is_kept[view.breaks]])
    breaks = union(breaks, places[partings == Parting.BREAK])
    gaps = union(np.searchsorted(firsts, view.gaps), places[partings == Parting.GAP])
    if view.stored_starts is not None and view.stored_ends is not None:
        firsts, stops = view.stored_starts[firsts], view.stored_ends[stops - 1]
    return View(Characters.from_code_points(code_points, text_offsets), breaks, gaps, firsts, stops)


def _outermost(edits: np.ndarray) -> np.ndarray:
    """In text order, without those that begin inside another, as a link does in its tag."""
    edits = edits[np.lexsort((-edits[:, 1], edits[:, 0]))]
    reached = np.maximum.accumulate(edits[:, 1])
    return edits[np.append(True, edits[1:, 0] >= reached[:-1])]


def _with_straight_quotes(characters: Characters) -> Characters:
    code_points = characters.code_points
    beyond_ascii = np.flatnonzero(code_points >= 0x80)
    if not len(beyond_ascii):
        return characters
    found, straightened = code_points[beyond_ascii], code_points.copy()
    for straight, typographic in _STRAIGHT_QUOTES.items():
        is_quote = np.isin(found, [ord(quote) for quote in typographic])
        straightened[beyond_ascii[is_quote]] = ord(straight)
    return Characters.from_code_points(straightened, characters.text_offsets)
