"""Many texts as one array of code points, and the classes of character that words depend on."""

import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: A control character, so it parts words as a space does.
END_OF_TEXT = 0x03
# Bounds the wider copies that are made on the way, for a very long text.
_BLOCK = 1 << 20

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
_classes = np.full(0x110000, _UNSEEN, np.uint8)


@dataclass(frozen=True)
class Characters:
    """Positions count code points across all texts. `END_OF_TEXT` closes each text."""

    code_points: np.ndarray
    text_offsets: np.ndarray
    utf8: np.ndarray
    #: The byte position of each code point; None where the two are the same.
    byte_offsets: np.ndarray | None

    @classmethod
    def of(cls, texts: pa.Array) -> "Characters":
        """Null counts as empty."""
        empty, end = (pa.scalar(text, pa.large_string()) for text in ("", chr(END_OF_TEXT)))
        closed = pc.binary_join_element_wise(
            texts.cast(pa.large_string()), empty, end, null_handling="replace"
        )
        _, offsets_buffer, data = closed.buffers()
        offsets = np.frombuffer(offsets_buffer, np.int64, len(closed) + 1)
        utf8 = np.frombuffer(data or b"", np.uint8, offsets[-1])
        if utf8.max(initial=0) < 0x80:
            return cls(utf8, offsets, utf8, None)
        byte_offsets = _byte_offsets(utf8)
        code_points = np.empty(len(byte_offsets) - 1, np.uint32)
        for first in range(0, len(code_points), _BLOCK):
            block = code_points[first : first + _BLOCK]
            text = str(utf8[byte_offsets[first] : byte_offsets[first + len(block)]].data, "utf-8")
            block[:] = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        text_offsets = np.searchsorted(byte_offsets, offsets.astype(byte_offsets.dtype))
        return cls(code_points, text_offsets, utf8, byte_offsets)

    @classmethod
    def from_code_points(cls, code_points: np.ndarray, text_offsets: np.ndarray) -> "Characters":
        if code_points.max(initial=0) < 0x80:
            utf8 = code_points.astype(np.uint8)
            return cls(utf8, text_offsets, utf8, None)
        code_points = code_points.astype(np.uint32, copy=False)
        utf8 = np.frombuffer(str(code_points.data, "utf-32-le").encode(), np.uint8)
        return cls(code_points, text_offsets, utf8, _byte_offsets(utf8))

    @property
    def text(self) -> str:
        """All the texts, each with its `END_OF_TEXT`."""
        return str(self.utf8.data, "utf-8")

    @cached_property
    def classes(self) -> np.ndarray:
        return classes_of(self.code_points)

    def texts(self) -> pa.Array:
        return self.slices(self.text_offsets[:-1], self.text_offsets[1:] - 1)

    def text_at(self, positions: np.ndarray) -> np.ndarray:
        """The number of the text that each position lies in."""
        return np.searchsorted(self.text_offsets, positions, "right") - 1

    def slices(self, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
        """The stretches must be in text order, and must not overlap."""
        edges = np.zeros(2 * len(starts) + 1, np.int64)
        edges[1::2], edges[2::2] = starts, ends
        if self.byte_offsets is not None:
            edges[:] = self.byte_offsets.take(edges)
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self.utf8)]
        gaps_and_slices = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers)
        return gaps_and_slices.take(np.arange(1, len(edges), 2))

    def is_one_of(self, positions: np.ndarray, options: str) -> np.ndarray:
        """A position past either end counts as that end."""
        return _table_of(options).take(self.code_points.take(positions, mode="clip"), mode="clip")


@cache
def _table_of(options: str) -> np.ndarray:
    """True at their code points. Its last entry stands for all higher ones."""
    code_points = [ord(option) for option in options]
    table = np.zeros(max(code_points, default=0) + 2, bool)
    table[code_points] = True
    return table


def _byte_offsets(utf8: np.ndarray) -> np.ndarray:
    begins_character = np.append(utf8 & 0xC0 != 0x80, True)
    return np.arange(len(utf8) + 1, dtype=np.min_scalar_type(len(utf8)))[begins_character]


def classes_of(code_points: np.ndarray) -> np.ndarray:
    classes = _classes.take(code_points)
    if classes.all():
        return classes
    for code_point in np.flatnonzero(np.bincount(code_points[classes == _UNSEEN])).tolist():
        _classes[code_point] = _class_of(code_point)
    return _classes.take(code_points)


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
