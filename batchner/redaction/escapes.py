"""Text with its escapes spelt out: "jo%40example.org" gives as much away as the address itself."""

import html
import unicodedata
from dataclasses import replace
from urllib.parse import unquote

import numpy as np

from batchner.finders.patterns.pattern import matches_of
from batchner.ragged import ranges
from batchner.text.characters import END_OF_TEXT, Characters
from batchner.text.spans import Spans
from batchner.text.view import View

#: The grapheme joiner. As a mark, it goes with the character before it and parts no word.
_FILLER = 0x34F
_HEX = "[0-9A-Fa-f]"
_COLOUR_CODE = r"\x1b\[[0-9;]*[A-Za-z]"
_ESCAPES = (
    rf"&(?:amp;)*(?:#\d{{1,7}}|#[xX]{_HEX}{{1,6}}|[A-Za-z]\w{{1,31}});",
    rf"%[0-7]{_HEX}|%[C-Fc-f]{_HEX}(?:%[89ABab]{_HEX}){{1,3}}",
    # Of raw mail, only those that nobody would write after a key.
    r"=[C-F][0-9A-F](?:=[89AB][0-9A-F]){1,3}|=\r?\n",
    rf"\\[nrt/_.*+@\-]|\\u{_HEX}{{4}}",
    _COLOUR_CODE,
    r"[\x{34F}\p{Cf}０-９Ａ-Ｚａ-ｚ＠．－＋]",
)


def unescaped(characters: Characters) -> np.ndarray | None:
    """Each escape becomes its character and fillers, so positions hold. None if there is none."""
    offsets = characters.text_offsets
    starts, ends = matches_of("|".join(_ESCAPES), characters, offsets[:-1], offsets[1:] - 1)
    escapes = characters.slices(starts, ends).dictionary_encode()
    meanings = np.array(list(map(_meaning, escapes.dictionary.to_pylist())), int)
    meanings = meanings[escapes.indices.to_numpy()]
    is_escape = meanings > 0
    if not is_escape.any():
        return None
    starts, ends = starts[is_escape], ends[is_escape]
    code_points = characters.code_points.astype(np.uint32)
    code_points[ranges(starts, ends - starts)] = _FILLER
    code_points[starts] = meanings[is_escape]
    return code_points


def without_escapes(stored: Characters) -> View:
    nowhere = np.zeros(0, int)
    if (code_points := unescaped(stored)) is None:
        return View(stored, nowhere, nowhere)
    starts = np.flatnonzero(code_points != _FILLER)
    offsets = np.searchsorted(starts, stored.text_offsets)
    characters = Characters.from_code_points(code_points[starts], offsets)
    return View(characters, nowhere, nowhere, starts, np.append(starts[1:], len(code_points)))


def outside_colour_codes(spans: Spans, characters: Characters) -> Spans:
    """As it is stored, the 31m that ends a code looks like the start of the next word."""
    if not (characters.code_points == 0x1B).any():
        return spans
    offsets = characters.text_offsets
    firsts, stops = matches_of(f"(?:{_COLOUR_CODE})+", characters, offsets[:-1], offsets[1:] - 1)
    # A last, empty code stands for "none".
    firsts, stops = np.append(firsts, 0), np.append(stops, 0)
    before_start = np.searchsorted(firsts[:-1], spans.starts, "right") - 1
    before_end = np.searchsorted(firsts[:-1], spans.ends) - 1
    starts = np.maximum(spans.starts, stops[before_start])
    ends = np.where(spans.ends <= stops[before_end], firsts[before_end], spans.ends)
    return replace(spans, starts=starts, ends=ends).picked(starts < ends)


def _meaning(escape: str) -> int:
    """The code point, or 0 for what only looks like an escape."""
    if escape[0] in ("\x1b", chr(_FILLER)) or escape[-1] == "\n":
        return _FILLER
    if escape[0] == "&":
        text = html.unescape(escape.replace("amp;", ""))
    elif escape[0] in "%=":
        text = unquote(escape.replace("=", "%"))
    elif escape[0] == "\\":
        text = escape.encode().decode("unicode_escape") if escape[1].isalpha() else escape[1]
    else:
        text = unicodedata.normalize("NFKC", escape)
    if len(text) != 1 or ord(text) == END_OF_TEXT or unicodedata.category(text) == "Cs":
        return 0
    return _FILLER if unicodedata.category(text) == "Cf" else ord(text)
