"""Searching all of a text: as stored, as a reader sees it, unescaped, and inside its markup."""

import re
from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from batchner.annotator.finders import Candidates, Finders
from batchner.annotator.pieces import portions_of
from batchner.finders.finder import OnBatch
from batchner.redaction.escapes import without_escapes
from batchner.text.characters import Characters
from batchner.text.markup import html_edits, link_edits
from batchner.text.view import without_markup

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
_PORTION = 1 << 19


def search(finders: Finders, characters: Characters, on_batch: OnBatch) -> Candidates:
    """A finder may have several lists of spans, one for each way in which it read."""
    found = finders.find(characters, on_batch)
    for portion, origins in portions_of(characters, _PORTION):
        for view in (without_markup(portion), without_escapes(portion)):
            if view.characters is not portion:
                for spans in finders.find_by_rules(view.characters):
                    found.of_rules.append(view.to_stored(spans).moved(portion, origins))

        inside = _search_markup(finders, portion, lambda tokens, _: on_batch(tokens, 0))
        found.of_rules.extend(spans.moved(portion, origins) for spans in inside.of_rules)
        found.of_models.extend(spans.moved(portion, origins) for spans in inside.of_models)
        found.counts.update(inside.counts)
    return found


def _search_markup(finders: Finders, characters: Characters, on_batch: OnBatch) -> Candidates:
    """Reads the words in each piece of markup as a plain text."""
    starts, ends = _markup_of(characters.text)
    if not len(starts):
        return Candidates([], [], None, Counter())
    markup = Characters.of(characters.slices(starts, ends))
    view = without_escapes(markup)
    found = finders.find(_blanked(view.characters, _SYNTAX), on_batch)
    # A term may have such syntax in it, as john_doe has.
    of_rules = found.of_rules + finders.find_by_rules(_blanked(view.characters, _BRACKETS))
    return replace(
        found,
        of_rules=[view.to_stored(spans).moved(markup, starts) for spans in of_rules],
        of_models=[view.to_stored(spans).moved(markup, starts) for spans in found.of_models],
    )


def _blanked(characters: Characters, syntax: re.Pattern[str]) -> Characters:
    offsets = characters.text_offsets
    texts = characters.slices(offsets[:-1], offsets[1:] - 1).to_pylist()
    return Characters.of(pa.array([syntax.sub(_as_spaces, text) for text in texts]))


def _as_spaces(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _markup_of(text: str) -> np.ndarray:
    """The starts and ends of the tags, comments, scripts and links that say something."""
    closed = set(_CLOSING_TAG.findall(text))
    edits = chain(html_edits(text, keep_addresses=False), link_edits(text))
    edges, reached = [], 0
    for start, end, *_ in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        markup = text[max(start, reached) : end]
        # In a chat log, <fridtjof> looks like a tag, but nothing closes it.
        is_speaker = (bare := _BARE_TAG.fullmatch(markup)) and bare[1] not in closed
        if is_speaker or (_CONTENT.search(markup) and not _EMAIL.fullmatch(markup)):
            edges.append((max(start, reached), end))
            reached = end
    return np.array(edges, int).reshape(-1, 2).T
