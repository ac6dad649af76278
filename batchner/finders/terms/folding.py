"""Text in the form in which terms are compared, with the way back to its positions.

Letter case, Unicode forms, kinds of quote and dash, and runs of white space are levelled. Each
word of a spaced script stands between two `EDGE` bytes, so that only whole words can match.
"""

import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from batchner.text.characters import END_OF_TEXT
from batchner.text.classes import (
    CAPITAL,
    INVISIBLE,
    LETTER,
    MARK,
    SPACE,
    UNSPACED,
    classes_of,
    is_hangul,
)

EDGE = 0x01
_GAP, _NEW_LINE = ord(" "), ord("\n")
#: The soft hyphen, which has no form.
_NOTHING = 0xAD
_PLAIN_FORMS = {
    **dict.fromkeys("‘’ʼ`´′", "'"),
    **dict.fromkeys("“”„", '"'),
    **dict.fromkeys("‐‑‒–−", "-"),
    **dict.fromkeys("İı", "i"),
}


@dataclass(frozen=True)
class Folded:
    utf8: np.ndarray
    #: Where each character begins in `utf8`, the `EDGE` before it included; then the end.
    offsets: np.ndarray
    #: For each character, whether it is part of a word in a spaced script.
    in_word: np.ndarray
    #: For each byte, whether a capital letter begins there.
    capitals: np.ndarray


def fold(code_points: np.ndarray) -> Folded:
    classes = classes_of(code_points)
    in_word = _in_word(code_points, classes)
    has_edge = np.diff(in_word, prepend=False)
    levelled = _with_single_gaps(code_points, classes)

    present = np.flatnonzero(np.bincount(levelled))
    forms = [edge + _form_of(each) for each in present.tolist() for edge in ("", chr(EDGE))]
    numbers = np.zeros(present[-1] + 1, np.int32)
    numbers[present] = np.arange(0, len(forms), 2)
    pieces = pa.array(forms).take(numbers.take(levelled) + has_edge)

    offsets = np.frombuffer(pieces.buffers()[1], np.int32, len(pieces) + 1)
    utf8 = np.frombuffer(pieces.buffers()[2], np.uint8, offsets[-1])
    capitals = np.zeros(len(utf8), bool)
    capitals[offsets[np.flatnonzero(classes == CAPITAL)]] = True
    return Folded(utf8, offsets, in_word, capitals)


@cache
def _form_of(code_point: int) -> str:
    character = chr(code_point)
    if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return ""
    return _PLAIN_FORMS.get(character) or unicodedata.normalize("NFKD", character).casefold()


def is_korean(code_points: np.ndarray) -> np.ndarray:
    """Its words get no `EDGE`, as particles are written onto them."""
    return is_hangul(code_points) | ((code_points >= 0x1100) & (code_points < 0x1200))


def _in_word(code_points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    in_word = (classes >= LETTER) & ~is_korean(code_points)
    # Accents and invisible characters go with the character before them.
    marks = np.flatnonzero((classes == MARK) | (classes == INVISIBLE))
    bases = np.maximum.accumulate(np.where(np.diff(marks, prepend=-2) > 1, marks, 0)) - 1
    in_word[marks] = in_word[bases]
    # "don't" holds no "don", though "Don's" does.
    apostrophes = np.flatnonzero((code_points == ord("'")) | (code_points == ord("’")))
    before, after = (code_points.take(apostrophes + step, mode="clip") | 0x20 for step in (-1, 1))
    ends_word = ~in_word.take(apostrophes + 2, mode="clip")
    in_word[apostrophes[(before == ord("n")) & (after == ord("t")) & ends_word]] = True
    return in_word


def _with_single_gaps(code_points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A run of white space becomes one gap, or ends the text if it holds an empty line."""
    is_space = (classes == SPACE) & (code_points != END_OF_TEXT)
    is_plain = code_points == _GAP
    is_plain[1:] &= ~is_space[:-1]
    is_plain[:-1] &= ~is_space[1:]
    others = np.flatnonzero(is_space & ~is_plain)
    opens_run = np.diff(others, prepend=-2) > 1
    starts, ends = others[opens_run], others[np.roll(opens_run, -1)] + 1
    line_breaks = np.add.reduceat(code_points[others] == _NEW_LINE, np.flatnonzero(opens_run))
    # Wrapping adds no gap in a script without spaces, nor after the hyphen of "Rolls-Royce".
    is_wrap = (classes[starts - 1] == UNSPACED) & (classes.take(ends, mode="clip") == UNSPACED)
    is_wrap |= (code_points[starts - 1] == ord("-")) & (
        classes.take(starts - 2, mode="wrap") >= LETTER
    )

    levelled = code_points.copy()
    levelled[others] = _NOTHING
    levelled[starts] = np.select(
        [line_breaks > 1, is_wrap & (line_breaks == 1)], [END_OF_TEXT, _NOTHING], _GAP
    )
    return levelled
