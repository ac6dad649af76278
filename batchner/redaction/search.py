"""Searching all of a text: as stored, as a reader sees it, unescaped, and inside its markup."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.annotator.finders import Candidates, Finders
from batchner.annotator.pieces import portions_of
from batchner.progress import OnBatch
from batchner.redaction.escapes import without_escapes
from batchner.text.characters import END_OF_TEXT, Characters
from batchner.text.html_edits import html_edits
from batchner.text.markup import link_edits
from batchner.text.spans import Spans
from batchner.text.view import View, without_markup

#: What parts the words inside a tag or a link. Blanking it leaves nothing that looks like either.
_SYNTAX = re.compile(
    r"""^<\w+(?=\s)|(?<=\s)[\w-]+=(?=["'])|[<>\[\]()/\\_=&?+"]|(?<=www)\.""",
    re.IGNORECASE,
)
_BRACKETS = re.compile("[<>]")
#: Markup with none of these, such as <td> or &amp;, says nothing.
_CONTENT = re.compile(r"[ =:.(!]")
#: It is hidden whole or not at all. Read as words, "sales@" might be taken for a name.
_EMAIL = re.compile(r"[\w.%+-]+@[\w.-]+")
_BARE_TAG, _CLOSING_TAG = re.compile(r"<([\w-]{3,})>"), re.compile(r"</([\w-]+)")
#: Reading markup takes up to fifty times the size of the text.
_PORTION = 1 << 20
_NOTHING = Candidates([], [], None, Counter())


def search(finders: Finders, characters: Characters, on_batch: OnBatch) -> Candidates:
    """A finder may have several lists of spans, one for each way in which it read."""

    def on_further_batch(tokens: int, _: float) -> None:
        on_batch(tokens, 0)

    found = finders.find(characters, on_batch)
    of_rules, of_models, counts = [*found.of_rules], [*found.of_models], Counter(found.counts)
    for portion, origins in portions_of(characters, _PORTION):
        spelt_out = without_escapes(portion)
        further = [
            _search_view(finders, without_markup(portion), portion),
            _search_view(finders, spelt_out, portion),
            _search_escaped_lines(finders, spelt_out, portion, on_further_batch),
            _search_markup(finders, portion, on_further_batch),
        ]
        for each in further:
            of_rules += [spans.moved(portion, origins) for spans in each.of_rules]
            of_models += [spans.moved(portion, origins) for spans in each.of_models]
            counts += each.counts
    return Candidates(of_rules, of_models, None, counts)


def _search_view(finders: Finders, view: View, stored: Characters) -> Candidates:
    """By the rules, in those texts that the view changes."""
    texts = view.characters.texts()
    changed = np.flatnonzero(pc.not_equal(texts, stored.texts()))
    if not len(changed):
        return _NOTHING
    chosen, origins = Characters.of(texts.take(changed)), view.characters.text_offsets[changed]
    found = Candidates(finders.find_by_rules(chosen), [], None, Counter())
    return _mapped(found, lambda spans: view.to_stored(spans.moved(chosen, origins)))


def _search_escaped_lines(
    finders: Finders, view: View, stored: Characters, on_batch: OnBatch
) -> Candidates:
    """Models are slow, so they read again only the lines that have an escape."""
    if not finders.models or view.stored_starts is None or view.stored_ends is None:
        return _NOTHING
    as_stored = stored.code_points[view.stored_starts]
    is_changed = view.stored_ends - view.stored_starts > 1
    is_changed |= view.characters.code_points != as_stored
    is_changed[0] |= view.stored_starts[0] > 0
    ends = np.flatnonzero((as_stored == ord("\n")) | (as_stored == END_OF_TEXT))
    lines = np.unique(np.searchsorted(ends, np.flatnonzero(is_changed), "right"))
    lines = lines[lines < len(ends)]
    starts = np.append(0, ends + 1)[lines]
    chosen = Characters.of(view.characters.slices(starts, ends[lines]))
    found = finders.find(chosen, on_batch)
    return _mapped(found, lambda spans: view.to_stored(spans.moved(chosen, starts)))


def _search_markup(finders: Finders, characters: Characters, on_batch: OnBatch) -> Candidates:
    """Reads the words in each piece of markup as a plain text."""
    starts, ends = _markup_of(characters)
    if not len(starts):
        return _NOTHING
    markup = Characters.of(characters.slices(starts, ends))
    view = without_escapes(markup)
    found = finders.find(_blanked(view.characters, _SYNTAX), on_batch)
    # A term may have such syntax in it, as john_doe has.
    of_rules = found.of_rules + finders.find_by_rules(_blanked(view.characters, _BRACKETS))
    found = replace(found, of_rules=of_rules)
    return _mapped(found, lambda spans: view.to_stored(spans).moved(markup, starts))


def _mapped(found: Candidates, move: Callable[[Spans], Spans]) -> Candidates:
    of_rules, of_models = list(map(move, found.of_rules)), list(map(move, found.of_models))
    return replace(found, of_rules=of_rules, of_models=of_models)


def _blanked(characters: Characters, syntax: re.Pattern[str]) -> Characters:
    texts = characters.texts().dictionary_encode()
    blanked = [syntax.sub(_as_spaces, text) for text in texts.dictionary.to_pylist()]
    return Characters.of(pa.array(blanked).take(texts.indices))


def _as_spaces(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _markup_of(characters: Characters) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of the tags, comments, scripts and links that say something."""
    text = characters.text
    closed = set(_CLOSING_TAG.findall(text))

    @cache
    def says_something(markup: str) -> bool:
        # In a chat log, <fridtjof> looks like a tag, but nothing closes it.
        if bare := _BARE_TAG.fullmatch(markup):
            return bare[1] not in closed
        return bool(_CONTENT.search(markup)) and not _EMAIL.fullmatch(markup)

    tags, links = html_edits(characters), link_edits(text)
    edges = chain(zip(*tags[:, :2].T.tolist(), strict=True), (link[:2] for link in links))
    telling = [(start, end) for start, end in edges if says_something(text[start:end])]
    starts, ends = np.array(telling, int).reshape(-1, 2).T
    order = np.lexsort((-ends, starts))
    starts, ends = starts[order], ends[order]
    # What lies in an earlier piece, as a link does in its tag, is read with that.
    starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(ends)[:-1])
    return starts[starts < ends], ends[starts < ends]
