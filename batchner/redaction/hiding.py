"""From all that was found to the values to hide. Where finders differ, the most is hidden."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from batchner.finders.finder import NO_ENTITY, overlap_groups
from batchner.ragged import mask_of, ranges, runs_of
from batchner.redaction.content import Content, Role, covered_by
from batchner.redaction.cues import Cues
from batchner.redaction.ordinary import is_no_name
from batchner.redaction.recurrence import is_person, recurrences
from batchner.text.characters import (
    CAPITAL,
    DIGIT,
    LETTER,
    MARK,
    SPACE,
    UNSPACED,
    Characters,
    is_hangul,
)
from batchner.text.spans import Spans

UNREAD = "UNREAD"
_YEAR_DIGITS = 4
#: Where a pattern has found one of these, it has the whole of it.
_EXACT = {"EMAIL", "PHONE", "CARD", "IBAN", "SSN", "IP"}


def values_to_hide(
    of_rules: Spans,
    of_models: Spans,
    cues: Cues,
    content: Content,
    rows: np.ndarray,
    types: Collection[str],
) -> Spans:
    """In text order, and apart. `rows` has the row of each text of the content."""
    characters = content.characters
    of_cues = cues.find(characters)
    # A model that leans takes in the caption before a number, and the words after it.
    exact = Spans.joined(
        [
            of_rules.picked(of_rules.has_label(_EXACT & set(types))),
            of_cues.picked(of_cues.has_label([NO_ENTITY])),
        ]
    )
    is_settled = mask_of(covered_by(exact)[0], len(content.roles))
    of_models = _as_whole_words(_cut(of_models, content, is_settled)[0], characters)
    of_models = _without_ordinary_words(_within_walls(of_models, content), content)

    # Of spans that cover the same stretch, the first gives its type.
    found = Spans.joined([of_rules, of_models, of_cues])
    allowed = found.picked(found.has_label([NO_ENTITY]))

    def wanted(spans: Spans) -> Spans:
        return _outside(_within_walls(spans.picked(spans.has_label(types)), content), allowed)

    found = wanted(found)
    again = recurrences(found.picked(~found.has_label([UNREAD])), characters, rows)
    values = _united(Spans.joined([found, wanted(again)]))
    for search in cues.searches:
        if values.has_label(search.cue.grows).any():
            grown = search.grown(values, content.between_walls)
            values = _united(Spans.joined([values, wanted(grown)]))
    return values


def replaced_pieces(
    values: Spans, content: Content, is_spared: np.ndarray | bool = False
) -> tuple[Spans, np.ndarray]:
    """What is replaced of the values, in stored order, and the value that each piece is of."""
    is_syntax = (content.roles >= Role.JOINT) | is_spared
    pieces, owners = _cut(values, content, is_syntax, content.follows_syntax)
    order = np.argsort(content.starts[pieces.starts])
    return pieces.picked(order), owners[order]


def _as_whole_words(spans: Spans, characters: Characters) -> Spans:
    """A model's span may stop inside a word or a number, or take in the punctuation beside it."""
    classes = characters.classes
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


def unread_words(is_unread: np.ndarray, content: Content) -> Spans:
    """Each run of unread letters, with the spaces and punctuation between them."""
    classes = content.characters.classes
    is_unread = is_unread & (classes >= UNSPACED)
    # The beta of IL-1 beta, written as a sign, belongs to a word that is read.
    is_read = (classes >= LETTER) & ~is_unread
    is_lone = (classes >= LETTER) & ~np.roll(is_unread, 1) & ~np.roll(is_unread, -1)
    is_unread &= ~(is_lone & (np.roll(is_read, 1) | np.roll(is_read, -1)))
    # The digits of a Chinese date stand before their signs.
    starts, ends = runs_of(classes == DIGIT)
    is_joined = is_unread[ends] & (classes[ends] == UNSPACED) & (ends - starts <= _YEAR_DIGITS)
    is_unread[ranges(starts[is_joined], (ends - starts)[is_joined])] = True

    places = np.flatnonzero((classes >= UNSPACED) | (content.roles == Role.WALL))
    firsts, stops = runs_of(is_unread[places] & (content.roles[places] != Role.WALL))
    runs = Spans.labelled(UNREAD, places[firsts], places[stops - 1] + 1)
    # One letter is a symbol, such as a Greek one in a formula. One Chinese sign may be a name.
    is_sign = (classes[runs.starts] == UNSPACED) | is_hangul(content.code_points[runs.starts])
    return _as_whole_words(runs.picked((stops - firsts > 1) | is_sign), content.characters)


def _without_ordinary_words(spans: Spans, content: Content) -> Spans:
    """Where a text has capitals, "roamed" is no name. Nor is "city" an address, as a key."""
    characters = content.characters
    is_capital = (characters.classes == CAPITAL) & (np.roll(characters.classes, -1) >= LETTER)
    has_capitals = np.logical_or.reduceat(is_capital, characters.text_offsets[:-1])
    is_name = is_person(spans) | spans.has_label(["LOC"])
    is_name &= has_capitals[spans.texts_in(characters)]
    is_doubted = is_name | (content.roles[spans.starts] == Role.KEY)
    is_doubted &= characters.classes[spans.starts] == LETTER
    text = characters.text
    for number in np.flatnonzero(is_doubted).tolist():
        words = re.split(r"[\W_]+", text[spans.starts[number] : spans.ends[number]])
        is_doubted[number] = all(map(is_no_name, words)) and max(map(len, words)) > 2
    return spans.picked(~is_doubted)


def _within_walls(spans: Spans, content: Content) -> Spans:
    """Each cell or string that a span runs through is a value of its own."""
    roles = content.roles
    pieces, owners = _cut(spans, content, roles == Role.WALL)
    # The keys between two names are no names. A key that is one is found by itself.
    is_alone = np.bincount(owners)[owners] == 1
    is_key = roles[pieces.starts] == Role.KEY
    is_key &= content.characters.classes[pieces.starts] == LETTER
    pieces = pieces.picked(is_alone | ~is_key)

    # Half a number would not parse.
    starts, ends = runs_of(roles == Role.NUMBER)
    is_number = roles[pieces.starts] == Role.NUMBER
    numbers = np.searchsorted(ends, pieces.starts[is_number], "right")
    pieces.starts[is_number], pieces.ends[is_number] = starts[numbers], ends[numbers]
    return pieces


def _cut(
    spans: Spans, content: Content, is_syntax: np.ndarray, follows_cut: np.ndarray | None = None
) -> tuple[Spans, np.ndarray]:
    """The pieces between the syntax, without blanks at their edges, and the span of each."""
    characters = content.characters
    positions, owners = covered_by(spans)
    opens_piece = is_syntax if follows_cut is None else is_syntax | follows_cut
    numbers = np.cumsum(opens_piece[positions]) + owners
    is_blank = (characters.classes[positions] == SPACE) | characters.is_one_of(positions, ",;")
    is_kept = ~is_syntax[positions] & ~is_blank
    positions, owners, numbers = positions[is_kept], owners[is_kept], numbers[is_kept]

    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
    lasts = np.roll(mask_of(firsts, len(numbers)), -1)
    owners = owners[firsts]
    pieces = replace(spans.picked(owners), starts=positions[firsts], ends=positions[lasts] + 1)
    has_word = np.logical_or.reduceat(characters.classes[positions] >= UNSPACED, firsts)
    is_worth_hiding = has_word | (
        pieces.ends - pieces.starts == (spans.ends - spans.starts)[owners]
    )
    return pieces.picked(is_worth_hiding), owners[is_worth_hiding]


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
