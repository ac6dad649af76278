"""What is found once in a row is hidden wherever it recurs in that row.

Only letters and digits are compared, without case or accents, so "Zoë Hart" recurs in
"zoe_hart.pdf" and in "#ZoeHart2", though not in "Zoe Hartley". Cue words are looked for in the same
way, so that "date of birth" is also dateOfBirth.
"""

import re
import unicodedata
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from ahocorasick_rs import AhoCorasick

from batchner.finders.names import PERSON, kind_of
from batchner.ragged import offsets_of, ranges
from batchner.redaction.content import covered_by
from batchner.redaction.ordinary import ordinary_words
from batchner.text.characters import (
    CAPITAL,
    DIGIT,
    END_OF_TEXT,
    LETTER,
    MARK,
    UNSPACED,
    Characters,
    classes_of,
    is_hangul,
)
from batchner.text.spans import Spans

#: How these are written where only ASCII will do, as on a card or in a file's name.
_IN_ASCII = str.maketrans(
    {"ß": "ss", "ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "æ": "ae"}
)
_LATIN_LETTER = re.compile(r"LATIN \w+ LETTER (?:DOTLESS )?(\w)\b")
#: The marks from here on are vowels and the like, which tell words apart.
_AFTER_THE_ACCENTS = 0x370
#: The characters searched at once, which bounds the memory that a long document takes.
_BLOCK = 1 << 18
#: How far a phrase may reach into the next block.
_SLACK = 1 << 12
#: The letters of a value that is looked for again. Longer ones would cost more than linear time.
_LONGEST_VALUE = 200


def recurrences(found: Spans, characters: Characters, rows: np.ndarray) -> Spans:
    """`rows` has the row of each text. Each word of a person's name also recurs alone."""
    sought, values, has_capital = _sought(found, characters.code_points)
    if not len(sought):
        return sought
    distinct = pa.array(values).dictionary_encode()
    spellings, numbers = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()
    recurring, starts, ends = places_of(spellings, characters.code_points)

    # One automaton serves all the rows, so a hit counts only if its own row has the value.
    pairs = rows[sought.texts_in(characters)] * len(spellings) + numbers
    wanted = rows[characters.text_at(starts)] * len(spellings) + recurring
    pairs, sources = np.unique(pairs, return_index=True)
    places = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
    originals = sources[places]

    # Maria Stone keeps her kidney stone, but not stone_m.pdf.
    is_ordinary = np.array([len(value) == 2 or value in ordinary_words() for value in spellings])
    lost_capital = has_capital[originals] & (characters.classes[starts] != CAPITAL)
    is_joined = characters.is_one_of(starts - 1, "@#_") | characters.is_one_of(ends, "@_0123456789")
    is_spared = is_ordinary[recurring] & lost_capital & ~is_joined
    is_hidden = (pairs[places] == wanted) & ~is_spared
    return replace(sought.picked(originals), starts=starts, ends=ends).picked(is_hidden)


def is_person(spans: Spans) -> np.ndarray:
    return spans.has_label([name for name in spans.label_names if kind_of(name) == PERSON])


def _sought(found: Spans, code_points: np.ndarray) -> tuple[Spans, list[str], np.ndarray]:
    """The spans to look for, the plain form of each, and whether it begins with a capital."""
    sought = Spans.joined([found, _words_of(found.picked(is_person(found)), code_points)])
    lengths = sought.ends - sought.starts
    spelt, offsets = code_points[ranges(sought.starts, lengths)], offsets_of(lengths)
    classes, positions = _letters_of(spelt)
    edges = np.searchsorted(positions, offsets).tolist()
    as_written = str(spelt[positions].astype("<u4").data, "utf-32-le")
    rows, values = [], []
    for row, (first, stop) in enumerate(pairwise(edges)):
        letters = as_written[first:stop]
        if (2 if letters.isdigit() else 1) < len(letters) <= _LONGEST_VALUE:
            forms = _forms_of(letters)
            rows += [row] * len(forms)
            values += forms
    has_capital = classes[offsets[rows]] == CAPITAL
    return sought.picked(np.array(rows, int)), values, has_capital


def forms_of(text: str) -> list[str]:
    """The plain forms of its letters and digits. Müller recurs as muller and as mueller."""
    return _forms_of("".join(filter(str.isalnum, text)))


def _forms_of(letters: str) -> list[str]:
    if letters.isascii():
        return [letters.lower()]
    forms = (letters, "".join(each.lower()[0] for each in letters).translate(_IN_ASCII))
    return list({"".join(chr(_plain_letter(ord(each))) for each in form): None for form in forms})


def _letters_of(code_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The class of each character, and where the letters and digits stand."""
    classes = _classes_of(code_points)
    return classes, np.flatnonzero((classes >= UNSPACED) | (code_points == END_OF_TEXT))


def _classes_of(code_points: np.ndarray) -> np.ndarray:
    classes = classes_of(code_points)
    classes[(classes == MARK) & (code_points >= _AFTER_THE_ACCENTS)] = LETTER
    # Korean joins its particles to a name.
    classes[is_hangul(code_points)] = UNSPACED
    return classes


def _levelled(code_points: np.ndarray) -> str:
    present = np.flatnonzero(np.bincount(code_points))
    table = np.zeros(present.max(initial=0) + 1, "<u4")
    table[present] = list(map(_plain_letter, present.tolist()))
    return str(table.take(code_points).data, "utf-32-le")


@cache
def _plain_letter(code_point: int) -> int:
    parts = unicodedata.normalize("NFKD", chr(code_point))
    is_one_letter = all(map(unicodedata.combining, parts[1:]))
    if not is_one_letter:
        return code_point
    # Unicode gives ł and ø no parts, but names them after their plain letters.
    named = _LATIN_LETTER.match(unicodedata.name(parts[0], ""))
    return ord((named[1] if named else parts).casefold()[0])


def _words_of(names: Spans, code_points: np.ndarray) -> Spans:
    """Without the "van" and "de la" of a name that has capitals."""
    positions, owners = covered_by(names)
    classes = _classes_of(code_points[positions])
    in_word = (classes >= UNSPACED) | (classes == MARK)
    goes_on = np.append(in_word[:-1] & in_word[1:] & (np.diff(owners) == 0), False)[: len(owners)]
    is_first = in_word & ~np.roll(goes_on, 1)
    whole = names.picked(owners[is_first])
    words = replace(whole, starts=positions[is_first], ends=positions[in_word & ~goes_on] + 1)
    has_capitals = _classes_of(code_points[whole.starts]) == CAPITAL
    return words.picked((classes[is_first] == CAPITAL) | ~has_capitals)


def places_of(forms: list[str], code_points: np.ndarray) -> np.ndarray:
    """For each match that cuts no word: the number of its form, its start and its end."""
    automaton, found = AhoCorasick(forms), [np.zeros((3, 0), int)]
    for first in range(0, len(code_points), _BLOCK):
        origin = max(first - 1, 0)
        block = np.append(code_points[origin : first + _BLOCK + _SLACK], np.uint8(ord(" ")))
        classes, positions = _letters_of(block)
        hits = automaton.find_matches_as_indexes(_levelled(block[positions]), overlapping=True)
        numbers, firsts, stops = np.fromiter(chain.from_iterable(hits), int).reshape(-1, 3).T
        starts, ends = positions[firsts], positions[stops - 1] + 1
        while (has_mark := classes[ends] == MARK).any():
            ends += has_mark
        is_own = (first <= origin + starts) & (origin + starts < first + _BLOCK)
        is_whole = _is_edge(classes, starts) & _is_edge(classes, ends)
        matches = np.stack([numbers, origin + starts, origin + ends])
        found.append(matches[:, is_own & is_whole])
    return np.concatenate(found, axis=1)


def _is_edge(classes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Words part at punctuation, between letters and digits, and before an inner capital."""
    before, after = classes[positions - 1], classes[positions]
    is_inner_capital = (before == LETTER) & (after == CAPITAL)
    is_inside = (before >= LETTER) & (after >= LETTER) & ((before == DIGIT) == (after == DIGIT))
    return ~is_inside | is_inner_capital
