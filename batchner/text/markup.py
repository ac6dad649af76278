"""What a reader would not see of a stored text, as edits to it.

No pattern runs past the end of a text, nor past the place where its next attempt would begin,
which keeps the time linear on markup that is never closed.
"""

import html
import re
import string
from collections.abc import Callable, Iterator, Sequence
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


_INLINE_TAGS = (
    "a abbr b bdi bdo big cite code data del dfn em font i ins kbd mark nobr q s samp small span "
    "strike strong time tt u var wbr"
)
_BLOCK_TAGS = (
    "address article aside blockquote body br button caption center dd details div dl dt "
    "fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html label legend li "
    "main nav ol option p pre section select summary table tbody td textarea tfoot th thead title "
    "tr ul"
)
_INLINE, _BLOCK = frozenset(_INLINE_TAGS.split()), frozenset(_BLOCK_TAGS.split())

_TAG = re.compile(
    r"""
    <(?:
        (?P<code>(?i:script|style))\b[^<>\x03]*+>
            (?:[^<\x03]++|<(?!/?(?i:(?P=code))\b))*+ </(?i:(?P=code))\s*+>
      | !-- (?:[^<\-\x03]++|<(?!!--)|-(?!->))*+ -->
      | (?:(?i:!doctype)|\?xml)\b[^<>\x03]*+>
      | (?P<closing>/)?(?P<name>[A-Za-z][A-Za-z0-9:_-]*+)
            (?P<attributes>\s(?:[^<>"'\x03]++|"[^"\x03]*+"|'[^'\x03]*+')*+|/)?>
    )
    """,
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"""\w\s?=\s?["'\w#/]""")
_ESCAPE = re.compile(r"&(?:amp;)*(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")
_MARKDOWN_LINK = re.compile(
    r"""\[[^\[\]\x03]*+(?P<target>\]\((?:[^\s()\[\x03]++|\([^\s()\[\x03]*+\))++
        (?:\ "[^"\[\n\x03]*+")?\))""",
    re.VERBOSE,
)
# A link ends at a space, a quote, a bracket that it did not open, or text without spaces.
_IN_LINK = r"""[^\s<>"()\[\]&\x00-\x1f«»\u2010-\u206f\u0e00-\u0eff\u2e80-\ud7ff\uff00-\uffef]"""
_LINK_REST = rf"(?:{_IN_LINK}++|&(?!(?:nbsp|quot|lt|gt);)|\({_IN_LINK}*+\))++"
# Each begins at a literal, which is ten times faster to find. The string has what may precede it.
_LINKS = (
    (re.compile(rf"://{_LINK_REST}"), string.ascii_letters),
    (re.compile(rf"\.(?<=\b[wW]{{3}}\.){_LINK_REST}"), "wW"),
    (
        re.compile(rf"\.(?:com|org|net|gov|edu|io|co|ly)/{_LINK_REST}"),
        string.ascii_letters + string.digits + ".-",
    ),
)
_LONGEST_HOST = 64
_ADDRESS = re.compile(r"://|www\.|@")
_LETTERS = r"[^\W\d_]"
_LINE_END_HYPHEN = re.compile(
    rf"[-‐\xad](?<={_LETTERS}.) ?\r?\n *+(?=(?P<rest>{_LETTERS}{{1,30}}))"
)
_LAST_WORD = re.compile(rf"{_LETTERS}+$")


def html_edits(text: str, keep_addresses: bool) -> Iterator[Edit]:
    """Tags, scripts, styles, comments and escapes."""
    last_closed = -1
    for match in _TAG.finditer(text):
        if not _is_markup(match) or (keep_addresses and _ADDRESS.search(match[0])):
            continue
        start, end = match.span()
        name = (match["name"] or "").lower()
        if name in _BLOCK:
            yield Edit(start, end, " ", Parting.BREAK)
        elif name in _INLINE:
            # Two links side by side are two words, though a bold initial is part of its word.
            yield Edit(start, end, " " if start == last_closed and not match["closing"] else "")
        else:
            yield Edit(start, end, " ")
        last_closed = end if match["closing"] else -1
    for match in _ESCAPE.finditer(text):
        if len(character := html.unescape(f"&{match[1]};")) == 1:
            yield Edit(*match.span(), character)


def _is_markup(tag: re.Match[str]) -> bool:
    """Not so are <Paris>, <John Smith>, and the middle of "a<b and c>d"."""
    name, attributes = tag["name"], (tag["attributes"] or "").strip()
    if name is None or attributes == "/" or _ASSIGNMENT.search(attributes):
        return True
    if attributes:
        return len(name) > 1 and name.lower() in _BLOCK | {"input", "video", "audio"}
    is_known = name.lower() in _BLOCK or name.lower() in _INLINE
    return is_known or bool(tag["closing"]) or not name[0].isupper()


def link_edits(text: str) -> Iterator[Edit]:
    """URLs, and all of a Markdown link but its words."""
    for match in _MARKDOWN_LINK.finditer(text):
        start = match.start()
        yield Edit(start - (text[start - 1 : start] == "!"), start + 1, " ")
        yield Edit(*match.span("target"), "")
    for pattern, leading in _LINKS:
        for match in pattern.finditer(text):
            earliest = max(match.start() - _LONGEST_HOST, 0)
            start = earliest + len(text[earliest : match.start()].rstrip(leading))
            end = match.start() + len(match[0].rstrip(".,:;!?'*_"))
            if start < match.start():
                yield Edit(start, end, " ", Parting.GAP)


def hyphen_edits(text: str, count_tokens: Callable[[Sequence[str]], np.ndarray]) -> Iterator[Edit]:
    """Joins words across lines. The hyphen stays unless the vocabulary prefers the joined word."""
    matches = list(_LINE_END_HYPHEN.finditer(text))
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
