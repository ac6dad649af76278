"""Searching all of a text: as it is stored, as a reader sees it, and inside its markup."""

import re
from itertools import chain

import numpy as np
import pyarrow as pa

from batchner.annotator.finders import Candidates, Finders
from batchner.annotator.pieces import portions_of
from batchner.finders.finder import OnBatch
from batchner.text.characters import Characters
from batchner.text.markup import html_edits, link_edits
from batchner.text.view import without_markup

#: What parts the words inside a tag or a link. Blanking it leaves nothing that looks like either.
_SYNTAX = re.compile(
    r"""^<\w+(?=\s)|(?<=\s)[\w-]+=(?=["'])|[<>\[\]()/\\_=&?+"]|%[0-9A-Fa-f]{2}|(?<=www)\.""",
    re.IGNORECASE,
)
#: Markup with none of these, such as <td> or &amp;, says nothing.
_CONTENT = re.compile(r"[ =:.(!]")
_BARE_TAG, _CLOSING_TAG = re.compile(r"<([\w-]{3,})>"), re.compile(r"</([\w-]+)")
#: Reading markup takes up to fifty times the size of the text.
_PORTION = 1 << 19


def search(finders: Finders, characters: Characters, on_batch: OnBatch) -> Candidates:
    """A finder may have several lists of spans, one for each way in which it read."""
    found = finders.find(characters, on_batch)
    for portion, origins in portions_of(characters, _PORTION):
        view = without_markup(portion)
        if view.characters is not portion:
            for spans in finders.find_by_rules(view.characters):
                found.of_rules.append(view.to_stored(spans).moved(portion, origins))

        starts, contents = _markup_of(portion)
        if len(starts):
            markup = Characters.of(contents)
            more = finders.find(markup, lambda tokens, _: on_batch(tokens, 0))
            for spans in more.of_rules:
                found.of_rules.append(spans.moved(markup, starts).moved(portion, origins))
            for spans in more.of_models:
                found.of_models.append(spans.moved(markup, starts).moved(portion, origins))
            found.counts.update(more.counts)
    return found


def _markup_of(characters: Characters) -> tuple[np.ndarray, pa.Array]:
    """Where each tag, comment, script and link starts, and its words as a plain text."""
    text = characters.text
    closed = set(_CLOSING_TAG.findall(text))
    origins, contents = [], []
    for edit in chain(html_edits(text, keep_addresses=False), link_edits(text)):
        markup = text[edit.start : edit.end]
        # In a chat log, <fridtjof> looks like a tag, but nothing closes it.
        is_speaker = (bare := _BARE_TAG.fullmatch(markup)) and bare[1] not in closed
        if is_speaker or _CONTENT.search(markup):
            origins.append(edit.start)
            contents.append(_SYNTAX.sub(lambda syntax: " " * len(syntax[0]), markup))
    return np.array(origins, int), pa.array(contents, pa.large_string())
