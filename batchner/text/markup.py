"""Edits to a stored text, and those that hide its links and join its hyphenated words.

No pattern runs past the end of a text, nor past the place where its next attempt would begin,
which keeps the time linear on markup that is never closed.
"""

import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Parting(IntEnum):
    NONE = 0
    #: No entity crosses it, but the sentence goes on.
    GAP = 1
    BREAK = 2


class Edit(NamedTuple):
    start: int
    end: int
    #: One character, or none.
    replacement: str
    parting: Parting = Parting.NONE


_MARKDOWN_LINK = re.compile(
    r"""\[[^\[\]\x03]*+(?P<target>\]\((?:[^\s()\[\x03]++|\([^\s()\[\x03]*+\))++
        (?:\ "[^"\[\n\x03]*+")?\))""",
    re.VERBOSE,
)
# A link ends at a space, a quote, a bracket that it did not open, or text without spaces.
_IN_LINK = r"""[^\s<>"|()\[\]&,;\x00-\x1f«»\u2010-\u206f\u0e00-\u0eff\u2e80-\ud7ff\uff00-\uffef]"""
_WRAP = r"(?<=\w-)\r?\n(?=[\w%])"
# Before a capitalised word, these part the cells of a table.
_INNER_PUNCTUATION = "[,;](?![A-Z][a-z])|&(?!(?:nbsp|quot|lt|gt);)"
_LINK_REST = rf"(?:{_IN_LINK}++|{_INNER_PUNCTUATION}|\((?:{_IN_LINK}++|[,;])*+\)|{_WRAP})++"
# Each begins at a literal, which is ten times faster to find. The string has what may precede it.
_LINKS = (
    (re.compile(rf"://{_LINK_REST}"), string.ascii_letters),
    (re.compile(rf"\.(?<=\b[wW]{{3}}\.){_LINK_REST}"), "wW"),
    (
        re.compile(rf"\.(?:com|org|net|gov|edu|[a-z]{{2}})/{_LINK_REST}"),
        string.ascii_letters + string.digits + ".-",
    ),
    (
        re.compile(r"@(?:[A-Za-z0-9-]++\.)+[A-Za-z]{2,}"),
        string.ascii_letters + string.digits + "._%+-",
    ),
)
_LONGEST_HOST = 64
_LETTERS = r"[^\W\d_]"
_LINE_END_HYPHENS = [
    re.compile(rf"{hyphen}(?<={_LETTERS}.) ?\r?\n *+(?=(?P<rest>{_LETTERS}{{1,30}}))")
    for hyphen in "-‐\xad"
]
_LAST_WORD = re.compile(rf"{_LETTERS}+$")


def as_rows(edits: Iterable[Edit]) -> np.ndarray:
    """A row for each, whose replacement is a code point or 0."""
    rows = [(start, end, ord(new or "\0"), parting) for start, end, new, parting in edits]
    return np.array(rows, int).reshape(-1, 4)


def link_edits(text: str) -> Iterator[Edit]:
    """URLs, e-mail addresses, and all of a Markdown link but its words."""
    last_end = -2
    for match in _MARKDOWN_LINK.finditer(text):
        bracket = match.start()
        start = bracket - (text[bracket - 1 : bracket] == "!")
        is_next_link = start - last_end <= 1 and text[last_end:start] in ("", " ", "\n")
        yield Edit(start, bracket + 1, " ", Parting.GAP if is_next_link else Parting.NONE)
        yield Edit(*match.span("target"), "")
        last_end = match.end()
    for pattern, leading in _LINKS:
        for match in pattern.finditer(text):
            earliest = max(match.start() - _LONGEST_HOST, 0)
            start = earliest + len(text[earliest : match.start()].rstrip(leading))
            end = match.start() + len(match[0].rstrip(".,:;!?'*_"))
            if start < match.start():
                yield Edit(start, end, " ", Parting.GAP)


def hyphen_edits(text: str, count_tokens: Callable[[Sequence[str]], np.ndarray]) -> Iterator[Edit]:
    """Joins words across lines. The hyphen stays unless the vocabulary prefers the joined word."""
    matches = [match for pattern in _LINE_END_HYPHENS for match in pattern.finditer(text)]
    if not matches:
        return
    spellings = []
    for match in matches:
        word = _LAST_WORD.search(text, max(match.start() - 30, 0), match.start())
        assert word is not None
        first, rest = word[0], match["rest"]
        if (first + rest).isupper():
            first, rest = first.capitalize(), rest.lower()
        spellings += [first, rest, first + rest]
    counts = count_tokens(spellings).reshape(-1, 3).tolist()
    for match, spelling, (first, rest, joined) in zip(
        matches, spellings[1::3], counts, strict=True
    ):
        is_one_word = spelling[0].islower() and (joined < first + rest or rest > 1)
        drops_hyphen = is_one_word or match[0][0] == "\xad"
        yield Edit(match.start() + (not drops_hyphen), match.end(), "")
