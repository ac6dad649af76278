"""From all that was found to the stretches to hide. Where finders differ, the most is hidden."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from batchner.annotator.finders import Candidates
from batchner.finders.merge import NO_ENTITY, overlap_groups
from batchner.finders.names import PERSON
from batchner.redaction.addresses import ACCOUNT, ADDRESS, PLACE, whole_addresses
from batchner.redaction.escapes import outside_colour_codes
from batchner.redaction.recurrence import recurrences
from batchner.text.characters import Characters
from batchner.text.classes import LETTER, MARK, UNSPACED, classes_of
from batchner.text.spans import Spans

#: One name for each type, whichever finder gave it.
_TYPES = {
    "private_person": PERSON,
    "private_address": ADDRESS,
    "private_email": "EMAIL",
    "private_phone": "PHONE",
    "private_url": "URL",
    "private_date": "DATE",
    "account_number": ACCOUNT,
    "secret": "SECRET",
}
#: What a model finds that is not personal data.
_IMPERSONAL = ("ORG", "MISC")
#: Classing takes eight bytes a character on the way.
_BLOCK = 1 << 18


def spans_to_hide(
    found: Candidates, characters: Characters, rows: np.ndarray, types: Collection[str] | None
) -> Spans:
    """In text order, and apart. `rows` has the row of each text."""
    of_models = Spans.joined(found.of_models)
    if types is None:
        of_models = of_models.picked(~of_models.has_label(_IMPERSONAL))
    if len(of_models):
        of_models = _as_whole_words(of_models, characters)
    spans = Spans.joined([_renamed(each) for each in (*found.of_rules, of_models)])
    spans = outside_colour_codes(spans, characters)
    allowed = spans.picked(spans.has_label([NO_ENTITY]))
    wanted = {_TYPES.get(name, name) for name in types or spans.label_names}

    spans = _outside(spans.picked(spans.has_label(wanted)), allowed)
    if found.of_models and wanted & {ADDRESS, PLACE}:
        spans = Spans.joined([spans, whole_addresses(spans, characters)])
    spans = Spans.joined([spans, recurrences(spans, characters, rows)])
    return _united(_outside(outside_colour_codes(spans, characters), allowed))


def _as_whole_words(spans: Spans, characters: Characters) -> Spans:
    """A model's span may stop inside a word or a number, or take in the punctuation beside it."""
    blocks = np.array_split(characters.code_points, len(characters.code_points) // _BLOCK + 1)
    classes = np.concatenate([classes_of(block) for block in blocks])
    in_word = (classes >= LETTER) | (classes == MARK)
    is_inked = in_word | (classes == UNSPACED)
    goes_on = in_word & np.roll(in_word, 1)
    starts = np.flatnonzero(is_inked & ~goes_on)
    ends = np.flatnonzero(is_inked & ~np.roll(goes_on, -1)) + 1

    firsts = np.searchsorted(ends, spans.starts, "right")
    lasts = np.searchsorted(starts, spans.ends) - 1
    has_word = firsts <= lasts
    firsts, lasts = firsts[has_word], lasts[has_word]
    return replace(spans.picked(has_word), starts=starts[firsts], ends=ends[lasts])


def _renamed(spans: Spans) -> Spans:
    label_names = tuple(_TYPES.get(name, name) for name in spans.label_names)
    return replace(spans, label_names=label_names, names=None)


def _outside(spans: Spans, allowed: Spans) -> Spans:
    """Those that no allowed term covers whole: allowing "Jordan" must not show "Ann Jordan"."""
    order = np.argsort(allowed.starts)
    reach = np.append(0, np.maximum.accumulate(allowed.ends[order]))
    begun = np.searchsorted(allowed.starts[order], spans.starts, "right")
    return spans.picked(reach[begun] < spans.ends)


def _united(spans: Spans) -> Spans:
    """Each chain of overlapping spans becomes one, with the type of its longest, or first, span."""
    order = np.argsort(spans.starts, kind="stable")
    groups = overlap_groups(spans.picked(order))
    firsts = np.flatnonzero(np.diff(groups, prepend=-1))
    best_first = order[np.lexsort((order, (spans.starts - spans.ends)[order], groups))]
    ends = np.maximum.reduceat(spans.ends[order], firsts)
    return replace(spans.picked(best_first[firsts]), starts=spans.starts[order[firsts]], ends=ends)
