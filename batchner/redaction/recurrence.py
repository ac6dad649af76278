"""What is found once in a row is hidden wherever it recurs in that row.

Only letters and digits are compared, without case or accents, so "Zoë Hart" recurs in
"zoe_hart.pdf" and in "#ZoeHart2", though not in "Zoe Hartley".
"""

import unicodedata
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
from ahocorasick_rs import AhoCorasick

from batchner.finders.names import PERSON, kind_of
from batchner.ragged import ranges
from batchner.redaction.escapes import unescaped
from batchner.text.characters import END_OF_TEXT, Characters
from batchner.text.classes import CAPITAL, DIGIT, LETTER, MARK, UNSPACED, classes_of, is_hangul
from batchner.text.spans import Spans

#: Names that are everyday words too. Like those of two letters, they recur with their capital.
_EVERYDAY = frozenset(
    {"and", "the", "for", "you", "can", "may", "will", "bill", "mark", "hope", "long", "best"}
)
#: The marks from here on are vowels and the like, which tell words apart.
_AFTER_THE_ACCENTS = 0x370
#: Bounds the arrays and lists in between, for a very long text.
_BLOCK = 1 << 18


def recurrences(found: Spans, characters: Characters, rows: np.ndarray) -> Spans:
    """`rows` has the row of each text. Each word of a person's name also recurs alone."""
    if not len(found):
        return found
    as_stored = _recurrences(found, characters, rows)
    # Both readings are needed: the path C:\nancy holds no line break.
    if (code_points := unescaped(characters)) is None:
        return as_stored
    spelt_out = replace(characters, code_points=code_points)
    return Spans.joined([as_stored, _recurrences(found, spelt_out, rows)])


def _recurrences(found: Spans, characters: Characters, rows: np.ndarray) -> Spans:
    classes, kept, text = _letters_and_digits(characters.code_points)

    is_person = found.has_label([name for name in found.label_names if kind_of(name) == PERSON])
    sought = Spans.joined([found, _words_of(found.picked(is_person), classes)])
    firsts, stops = np.searchsorted(kept, np.array([sought.starts, sought.ends], kept.dtype))
    is_telling = stops - firsts > 1
    sought, numbers = sought.picked(is_telling), dict[str, int]()
    edges = zip(firsts[is_telling].tolist(), stops[is_telling].tolist(), strict=True)
    values = np.array([numbers.setdefault(text[a:b], len(numbers)) for a, b in edges], int)
    if not numbers:
        return sought

    recurring, starts, ends = _whole_matches(list(numbers), text, kept, classes)

    # One automaton serves all the rows, so a hit counts only if its own row has the value.
    pairs = rows[sought.texts_in(characters)] * len(numbers) + values
    texts = np.searchsorted(characters.text_offsets, starts, "right") - 1
    wanted = rows[texts] * len(numbers) + recurring
    pairs, sources = np.unique(pairs, return_index=True)
    places = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
    originals = sought.picked(sources[places])

    is_everyday = np.array([len(value) == 2 or value in _EVERYDAY for value in numbers])
    lost_capital = (classes[originals.starts] == CAPITAL) & (classes[starts] != CAPITAL)
    is_hidden = (pairs[places] == wanted) & ~(is_everyday[recurring] & lost_capital)
    return replace(originals, starts=starts, ends=ends).picked(is_hidden)


def _letters_and_digits(code_points: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
    """The class of each character; the positions of those to compare, and their plain forms."""
    all_classes, positions, texts = [], [], []
    for first in range(0, len(code_points), _BLOCK):
        block = code_points[first : first + _BLOCK]
        classes = classes_of(block)
        classes[(classes == MARK) & (block >= _AFTER_THE_ACCENTS)] = LETTER
        # Korean joins its particles to a name.
        classes[is_hangul(block)] = UNSPACED
        kept = np.flatnonzero((classes >= UNSPACED) | (block == END_OF_TEXT))
        all_classes.append(classes)
        positions.append((kept + first).astype(np.int32))
        texts.append(_levelled(block[kept]))
    return np.concatenate(all_classes), np.concatenate(positions), "".join(texts)


def _levelled(code_points: np.ndarray) -> str:
    present = np.flatnonzero(np.bincount(code_points))
    table = np.zeros(present.max(initial=0) + 1, "<u4")
    table[present] = list(map(_plain_letter, present.tolist()))
    return str(table.take(code_points).data, "utf-32-le")


@cache
def _plain_letter(code_point: int) -> int:
    parts = unicodedata.normalize("NFKD", chr(code_point))
    is_one_letter = all(map(unicodedata.combining, parts[1:]))
    return ord(parts.casefold()[0]) if is_one_letter else code_point


def _words_of(names: Spans, classes: np.ndarray) -> Spans:
    """Without the "van" and "de la" of a name that has capitals."""
    lengths = names.ends - names.starts
    positions, owners = ranges(names.starts, lengths), np.repeat(np.arange(len(names)), lengths)
    in_word = (classes[positions] >= UNSPACED) | (classes[positions] == MARK)
    goes_on = np.append(in_word[:-1] & in_word[1:] & (np.diff(owners) == 0), False)[: len(owners)]
    is_first = in_word & ~np.roll(goes_on, 1)
    starts, whole = positions[is_first], names.picked(owners[is_first])
    words = replace(whole, starts=starts, ends=positions[in_word & ~goes_on] + 1)
    return words.picked((classes[starts] == CAPITAL) | (classes[whole.starts] != CAPITAL))


def _whole_matches(
    values: list[str], text: str, positions: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """The number of the value, the start and the end of each match that cuts no word."""
    automaton, longest, found = AhoCorasick(values), max(map(len, values)), []
    for first in range(0, len(text), _BLOCK):
        hits = automaton.find_matches_as_indexes(text[first : first + _BLOCK + longest], True)
        numbers, firsts, stops = np.fromiter(chain.from_iterable(hits), int).reshape(-1, 3).T
        starts, ends = positions[first + firsts], positions[first + stops - 1] + 1
        while (has_mark := classes[ends] == MARK).any():
            ends += has_mark
        is_whole = _is_edge(classes, starts) & _is_edge(classes, ends)
        found.append(np.stack([numbers, starts, ends])[:, is_whole])
    return np.concatenate(found, axis=1)


def _is_edge(classes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Words part at punctuation, between letters and digits, and before an inner capital."""
    before, after = classes[positions - 1], classes[positions]
    is_inner_capital = (before == LETTER) & (after == CAPITAL)
    is_inside = (before >= LETTER) & (after >= LETTER) & ((before == DIGIT) == (after == DIGIT))
    return ~is_inside | is_inner_capital
