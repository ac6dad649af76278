"""Searching all of a text: as it is stored, as a reader sees it, and inside its markup."""

import re
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from batchner.annotator.finders import Candidates, Finders
from batchner.finders.finder import OnBatch
from batchner.text.characters import Characters
from batchner.text.markup import html_edits, link_edits
from batchner.text.spans import Spans
from batchner.text.view import without_markup

#: What parts the words inside a tag or a link. Blanking it leaves nothing that looks like either.
_SYNTAX = re.compile(
    r"""^</?\w+|(?<=\s)[\w-]+=(?=["'])|[<>\[\]()/\\_=&?+"]|%[0-9A-Fa-f]{2}|(?<=www)\.""",
    re.IGNORECASE,
)
#: Markup with none of these, such as <td> or &amp;, says nothing.
_CONTENT = re.compile(r"[ =:.(!]")


def search(finders: Finders, characters: Characters, on_batch: OnBatch) -> Candidates:
    found = finders.find(characters, on_batch)
    of_rules, of_models, counts = found.of_rules, found.of_models, found.counts

    view = without_markup(characters)
    if view.characters is not characters:
        of_rules = of_rules + list(map(view.to_stored, finders.find_by_rules(view.characters)))

    origins, contents = _markup_of(characters)
    if len(origins):
        markup = Characters.of(contents)
        more = finders.find(markup, lambda tokens, _: on_batch(tokens, 0))
        of_rules = of_rules + [spans.moved(markup, origins) for spans in more.of_rules]
        of_models = [
            Spans.joined([in_text, in_markup.moved(markup, origins)])
            for in_text, in_markup in zip(of_models, more.of_models, strict=True)
        ]
        counts = counts + more.counts
    return replace(found, of_rules=of_rules, of_models=of_models, counts=counts)


def _markup_of(characters: Characters) -> tuple[np.ndarray, pa.Array]:
    """Where each tag, comment, script and link starts, and its words as a plain text."""
    text = characters.text
    origins, contents = [], []
    for edit in chain(html_edits(text, keep_addresses=False), link_edits(text)):
        if _CONTENT.search(markup := text[edit.start : edit.end]):
            origins.append(edit.start)
            contents.append(_SYNTAX.sub(lambda syntax: " " * len(syntax[0]), markup))
    return np.array(origins, int), pa.array(contents, pa.large_string())
