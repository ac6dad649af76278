"""The text as a model reads it, and the one map between that and the text as it is stored."""

from dataclasses import dataclass, field, replace

import numpy as np

from batchner.ragged import ranges, union
from batchner.text.breaks import find_breaks, sentence_starts
from batchner.text.casing import with_case_restored
from batchner.text.characters import Characters
from batchner.text.markup import Parting, as_rows, html_edits, hyphen_edits, link_edits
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
    breaks: np.ndarray
    gaps: np.ndarray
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
    text = stored.text if {"links", "typography"} & set(steps) else ""
    found = [as_rows([])]
    if "markup" in steps:
        found.append(html_edits(stored, keep_addresses="links" not in steps))
    if "links" in steps:
        found.append(as_rows(link_edits(text)))
    if "typography" in steps:
        found.append(as_rows(hyphen_edits(text, tokenizer.count_tokens)))
    edits, breaks = np.concatenate(found), _NOWHERE
    if "breaks" in steps:
        starts, _, _, partings = edits.T
        # A stray <br> makes no page of a mail.
        block_ends = starts[(partings == Parting.BREAK) & stored.is_one_of(starts + 1, "/")]
        is_page = np.diff(np.searchsorted(block_ends, stored.text_offsets)) > 0
        breaks = find_breaks(stored, "lists" in steps, is_page)
    view = _edited(stored, edits, breaks, straighten="typography" in steps)
    if "breaks" not in steps:
        view = replace(view, breaks=_NOWHERE)
    if "case" not in steps or tokenizer.ignores_case:
        return view
    sentences = view.sentences
    restored, recased = with_case_restored(view.characters, sentences, tokenizer)
    return replace(view, characters=restored, recased=recased, found_sentences=sentences)


def without_markup(stored: Characters, sparing: np.ndarray = _NOWHERE) -> View:
    """The texts without their HTML, but for that which has one of the sorted positions inside."""
    edits = html_edits(stored)
    starts, ends, _, _ = edits.T
    is_spared = np.searchsorted(sparing, starts, "right") < np.searchsorted(sparing, ends)
    return _edited(stored, edits[~is_spared], _NOWHERE, straighten=False)


def _edited(stored: Characters, edits: np.ndarray, breaks: np.ndarray, straighten: bool) -> View:
    code_points, view = stored.code_points, View(stored, breaks, _NOWHERE)
    text_offsets = stored.text_offsets
    if len(edits):
        starts, ends, replacements, partings = _outermost(edits).T
        is_replaced = replacements > 0
        is_kept = np.ones(len(code_points), bool)
        is_kept[ranges(starts + is_replaced, ends - starts - is_replaced)] = False
        stored_starts = np.arange(len(is_kept), dtype=np.int32)[is_kept]
        places = np.searchsorted(stored_starts, starts.astype(np.int32))
        stored_ends = stored_starts + 1
        stored_ends[places[is_replaced]] = ends[is_replaced]
        code_points = code_points[is_kept].astype(np.uint32, copy=False)
        code_points[places[is_replaced]] = replacements[is_replaced]

        text_offsets = np.searchsorted(stored_starts, text_offsets)
        breaks = np.searchsorted(stored_starts, breaks[is_kept[breaks]])
        breaks = union(breaks, places[partings == Parting.BREAK])
        view = View(stored, breaks, places[partings == Parting.GAP], stored_starts, stored_ends)
    if straighten:
        code_points = _with_straight_quotes(code_points)
    if code_points is stored.code_points:
        return view
    return replace(view, characters=Characters.from_code_points(code_points, text_offsets))


def _outermost(edits: np.ndarray) -> np.ndarray:
    """In text order, without those that begin inside another, as a link does in its tag."""
    edits = edits[np.lexsort((-edits[:, 1], edits[:, 0]))]
    reached = np.maximum.accumulate(edits[:, 1])
    return edits[np.append(True, edits[1:, 0] >= reached[:-1])]


def _with_straight_quotes(code_points: np.ndarray) -> np.ndarray:
    beyond_ascii = np.flatnonzero(code_points >= 0x80)
    if not len(beyond_ascii):
        return code_points
    found, straightened = code_points[beyond_ascii], code_points.copy()
    for straight, typographic in _STRAIGHT_QUOTES.items():
        is_quote = np.isin(found, [ord(quote) for quote in typographic])
        straightened[beyond_ascii[is_quote]] = ord(straight)
    return straightened
