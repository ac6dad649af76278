"""The classes of character that word boundaries depend on."""

import unicodedata

import numpy as np

# Letters and digits come last, so that `classes >= LETTER` finds them all.
_UNSEEN, SPACE, SYMBOL, MARK, INVISIBLE, FLAG, UNSPACED, LETTER, CAPITAL, DIGIT = range(10)

ZERO_WIDTH_JOINER = 0x200D
_ZERO_WIDTH_SPACE = 0x200B
_FLAG_HALVES = range(0x1F1E6, 0x1F200)
_EMOJI_MODIFIERS = (range(0x1F3FB, 0x1F400), range(0xE0020, 0xE0080))
_UNSPACED_SCRIPTS = (
    range(0x0E00, 0x0F00),  # Thai, Lao
    range(0x1000, 0x10A0),  # Myanmar
    range(0x1780, 0x1800),  # Khmer
    range(0x3005, 0x3130),  # kana, Bopomofo
    range(0x31F0, 0xA4D0),  # Han, Yi
    range(0xF900, 0xFB00),  # Han compatibility forms
    range(0xFF66, 0xFFA0),  # half-width kana
    range(0x20000, 0x40000),  # Han extensions
)

# Filled as characters are met: classing all of Unicode would add a second to start-up.
_table = np.full(0x110000, _UNSEEN, np.uint8)


def classes_of(code_points: np.ndarray) -> np.ndarray:
    classes = _table.take(code_points)
    if classes.all():
        return classes
    for code_point in np.flatnonzero(np.bincount(code_points[classes == _UNSEEN])).tolist():
        _table[code_point] = _class_of(code_point)
    return _table.take(code_points)


def is_hangul(code_points: np.ndarray) -> np.ndarray:
    return (code_points >= 0xAC00) & (code_points < 0xD7A4)


def _class_of(code_point: int) -> int:
    category = unicodedata.category(chr(code_point))
    if category[0] == "Z" or category == "Cc" or code_point == _ZERO_WIDTH_SPACE:
        return SPACE
    if (
        category[0] == "M"
        or code_point == ZERO_WIDTH_JOINER
        or any(code_point in block for block in _EMOJI_MODIFIERS)
    ):
        return MARK
    if category == "Cf":
        return INVISIBLE
    if code_point in _FLAG_HALVES:
        return FLAG
    if category[0] not in "LN" or category == "No":
        return SYMBOL
    if any(code_point in block for block in _UNSPACED_SCRIPTS):
        return UNSPACED
    if category[0] == "N":
        return DIGIT
    return CAPITAL if category in ("Lu", "Lt") else LETTER
