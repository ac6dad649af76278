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
_WITH_BARE_ATTRIBUTES = ("audio", "iframe", "img", "input", "video")
_BLANKS = ("", " ", "\n")

_TAG = re.compile(
    r"""
    <(?:
        !-- (?:[^<\-\x03]++|<(?!!--)|-(?!->))*+ -->
      | (?:(?i:!doctype)|\?xml)\b[^<>\x03]*+>
      | (?P<closing>/)?(?P<name>[A-Za-z][A-Za-z0-9:_-]*+)
            (?P<attributes>\s(?:[^<>"'\x03]++|"[^"\x03]*+"|'[^'\x03]*+')*+|/)?>
    )
    """,
    re.VERBOSE,
)
_END_OF_CODE = {
    name: re.compile(rf"</{name}\s*+>|\x03", re.IGNORECASE) for name in ("script", "style")
}
_ASSIGNMENT = re.compile(r"""(?<![\w:@.-])[\w:@.-]++\s*+=\s*+(?:"[^"]*+"|'[^']*+'|\S++)""")
_MOST_BARE_ATTRIBUTES = 3
_ESCAPE = re.compile(r"&(?:amp;)*(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")
_MARKDOWN_LINK = re.compile(
    r"""\[[^\[\]\x03]*+(?P<target>\]\((?:[^\s()\[\x03]++|\([^\s()\[\x03]*+\))++
        (?:\ "[^"\[\n\x03]*+")?\))""",
    re.VERBOSE,
)
# A link ends at a space, a quote, a bracket that it did not open, or text without spaces.
_IN_LINK = r"""[^\s<>"|()\[\]&\x00-\x1f«»\u2010-\u206f\u0e00-\u0eff\u2e80-\ud7ff\uff00-\uffef]"""
_WRAP = r"(?<=\w-)\r?\n(?=[\w%])"
_LINK_REST = rf"(?:{_IN_LINK}++|&(?!(?:nbsp|quot|lt|gt);)|\({_IN_LINK}*+\)|{_WRAP})++"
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
_ADDRESS = re.compile(r"://|www\.|@")
_LETTERS = r"[^\W\d_]"
_LINE_END_HYPHENS = [
    re.compile(rf"{hyphen}(?<={_LETTERS}.) ?\r?\n *+(?=(?P<rest>{_LETTERS}{{1,30}}))")
    for hyphen in "-‐\xad"
]
_LAST_WORD = re.compile(rf"{_LETTERS}+$")


def html_edits(text: str, keep_addresses: bool) -> Iterator[Edit]:
    """Tags, scripts, styles, comments and escapes."""
    previous: re.Match[str] | None = None
    for match, end in _tags(text):
        start, name = match.start(), (match["name"] or "").lower()
        if keep_addresses and name and end == match.end() and _ADDRESS.search(match[0]):
            continue
        # Two elements side by side are two words, though a bold initial is part of its word.
        follows_element = previous and previous["closing"] and not match["closing"]
        between = text[previous.end() : start] if previous and follows_element else None
        if name in _BLOCK:
            yield Edit(start, end, " ", Parting.BREAK)
        elif name == "a" and previous and previous["name"] == match["name"] and between in _BLANKS:
            yield Edit(start, end, " ", Parting.GAP)
        else:
            yield Edit(start, end, "" if name in _INLINE and between != "" else " ")
        previous = match
    for match in _ESCAPE.finditer(text):
        if len(character := html.unescape(f"&{match[1]};")) == 1:
            yield Edit(*match.span(), character)


def _tags(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each tag and where it ends, which for a script or a style is after all of its code."""
    position = 0
    last_end = -1
    while match := _TAG.search(text, position):
        position = match.end()
        if not _is_markup(match):
            continue
        closer = _END_OF_CODE.get((match["name"] or "").lower())
        if closer and not match["closing"] and (end := closer.search(text, position)):
            is_in_a_page = last_end >= 0 and text.find("\x03", last_end, position) < 0
            if end[0] != "\x03":
                position = end.end()
            elif is_in_a_page:
                # The page was cut off. Alone, the tag is more likely being talked about.
                position = end.start()
        yield match, position
        last_end = position


def _is_markup(tag: re.Match[str]) -> bool:
    """Not so are <Paris>, <Main Street>, and the middle of "a<b and c>d"."""
    name = tag["name"]
    if name is None or name.lower() in _END_OF_CODE:
        return True
    rest, assignments = _ASSIGNMENT.subn(" ", tag["attributes"] or "")
    bare_words = len(re.findall(r"[^\s/]+", rest))
    is_known = name.lower() in _BLOCK or name.lower() in _INLINE or name in _WITH_BARE_ATTRIBUTES
    if bare_words > assignments:
        is_plain_name = is_known and len(name) > 1 and not name.istitle()
        return is_plain_name and bare_words <= _MOST_BARE_ATTRIBUTES
    is_evident = assignments or tag["closing"] or tag[0].endswith("/>")
    return bool(is_known or is_evident or name[0].islower())


def link_edits(text: str) -> Iterator[Edit]:
    """URLs, e-mail addresses, and all of a Markdown link but its words."""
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
