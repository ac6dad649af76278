"""What a reader passes over in a stored text, as edits: HTML, Markdown, links and typography.

A page has a tag every few words, so each distinct one is judged once, and the rest is done on
arrays. No pattern runs past the end of a text, nor past the place where its next attempt would
begin, which keeps the time linear on markup that is never closed.
"""

import html
import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

import numpy as np

from batchner.text.characters import CAPITAL, LETTER, Characters, classes_of

_INLINE_NAMES = (
    "a abbr b bdi bdo big cite code data del dfn em font i ins kbd mark nobr q s samp small span "
    "strike strong time tt u var wbr"
)
_BLOCK_NAMES = (
    "address article aside blockquote body br button caption center dd details div dl dt "
    "fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html label legend li "
    "main nav ol option p pre section select summary table tbody td textarea tfoot th thead title "
    "tr ul"
)
INLINE_TAGS, _BLOCK_TAGS = frozenset(_INLINE_NAMES.split()), frozenset(_BLOCK_NAMES.split())
HTML_TAGS = INLINE_TAGS | _BLOCK_TAGS | {"audio", "iframe", "img", "input", "video"}
_CODE = ("script", "style")

_NAME = r"[A-Za-z][A-Za-z0-9:_-]*+"
_ATTRIBUTES = r"""(?:\s(?:[^<>"'\x03]++|"[^"\x03]*+"|'[^'\x03]*+')*+|/)?"""
_TAG = re.compile(rf"<(?P<closing>/)?(?P<name>{_NAME})(?P<attributes>{_ATTRIBUTES})>")
_TAG_OR_COMMENT = (
    r"!--(?:[^<\-\x03]++|<(?!!--)|-(?!->))*+-->"
    r"|(?:(?i:!doctype)|\?xml)\b[^<>\x03]*+>"
    rf"|/?{_NAME}{_ATTRIBUTES}>"
    # The time stamps and classes of subtitles.
    r"|(?:\d++:)?\d\d:\d\d\.\d{3}>|c\.[\w.-]++>"
)
#: Code runs to its closing tag, or else to the end of the text. A tag that closes itself has none.
_TAG_WITH_CODE = "|".join(
    rf"(?i:{name}{_ATTRIBUTES}(?<!/)>(?:[^<\x03]++|<(?!/{name}\s*+>))*+(?:</{name}\s*+>)?)"
    for name in _CODE
)
_MARKUP = re.compile(f"<(?:{_TAG_WITH_CODE}|{_TAG_OR_COMMENT})")
_MARKUP_BUT_CODE = re.compile(f"<(?:{_TAG_OR_COMMENT})")
_ASSIGNMENT = re.compile(r"""(?<![\w:@.-])[\w:@.-]++\s*+=\s*+(?:"[^"]*+"|'[^']*+'|\S++)""")
_MOST_BARE_ATTRIBUTES = 3
_ADDRESS = re.compile(r"://|www\.|@")
_ESCAPE = re.compile(r"&(?:amp;)*(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")

# The traits of a piece of markup, as bits. Prose has none.
_IS_MARKUP, _CLOSES, _IS_BLOCK, _IS_INLINE, _IS_LINK, _HAS_ADDRESS, _IS_CUT_OFF = (
    1 << bit for bit in range(7)
)

# The patterns from here on begin at a literal, which is ten times faster to find.
_EMPHASIS = {
    "*": r"\*\**+",
    "~": r"~~++",
    # Not those of snake_case, nor of `__init__`.
    "_": r"_(?<!__)_*+(?:(?!\w)|(?<!\w_)(?<!\w__)(?![a-z]))",
}
_ALPHANUMERIC = string.ascii_letters + string.digits
_PARAGRAPH_END = re.compile(r"\x03|\n[ \t\r>]*+\n")
_BACKSLASH_ESCAPES = {"\\": r"\\[`*_{}\[\]()#+\-.!&|<>~$%]"}
# What is raised after a unit or a figure is no footnote: m², 10³.
_AFTER_WORD = r"(?:(?<=[^\W\d_]{3}.)|(?<=[.,;:”\"].))"
_RAISED_NOTE = r"sup\b[^<>\x03]*+>(?:<a\b[^<>\x03]*+>)?(?:[\d,–®™-]++|TM|&reg;)(?:</a>)?</sup>"
_QUOTATIONS_AND_NOTES = {
    ">": r">(?<![^\n\x03]>)(?: ?>)*+ ?",
    "<": rf"<{_AFTER_WORD}{_RAISED_NOTE}(?!\w)",
}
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
# Each with the characters that may precede it.
_LINKS = (
    (re.compile(rf"://{_LINK_REST}"), string.ascii_letters),
    (re.compile(rf"\.(?<=\b[wW]{{3}}\.){_LINK_REST}"), "wW"),
    (
        re.compile(rf"\.(?:com|org|net|gov|edu|[a-z]{{2}})/{_LINK_REST}"),
        _ALPHANUMERIC + ".-",
    ),
    (
        re.compile(r"@(?:[A-Za-z0-9-]++\.)+[A-Za-z]{2,}"),
        _ALPHANUMERIC + "._%+-",
    ),
)
_LONGEST_HOST = 64
_LINE_END_HYPHENS = {
    hyphen: rf"{hyphen}(?<=[^\W_].) ?\r?\n *+(?=(?P<rest>[^\W\d_]{{1,30}}|\d))"
    for hyphen in "-‐\xad"
}
_LAST_WORD = re.compile(r"(?:[^\W\d_]+|\d)$")
_TRADE_MARKS, _RAISED_DIGITS = "®™℠", "⁰¹²³⁴⁵⁶⁷⁸⁹"
_MARK_RUN = f"[{_TRADE_MARKS}{_RAISED_DIGITS}]{{0,4}}+(?!\\w)"
_WORD_MARKS = {
    **{mark: rf"{mark}(?<=[\w+].){_MARK_RUN}" for mark in _TRADE_MARKS},
    **{mark: rf"{mark}{_AFTER_WORD}{_MARK_RUN}" for mark in _RAISED_DIGITS},
}

#: For each word that a line end has cut at a hyphen: whether its two parts are one word.
AreOneWord = Callable[[Sequence[tuple[str, str]]], Sequence[bool]]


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


def as_rows(edits: Iterable[Edit]) -> np.ndarray:
    """A row for each, whose replacement is a code point or 0."""
    rows = [(start, end, ord(new or "\0"), parting) for start, end, new, parting in edits]
    return np.array(rows, int).reshape(-1, 4)


def html_edits(characters: Characters, keep_addresses: bool = False) -> np.ndarray:
    """In the form that `as_rows` gives."""
    text = characters.text
    if "<" not in text and "&" not in text:
        return as_rows([])
    tags = _tags(text, characters)
    if keep_addresses:
        tags = tags[tags[:, 2] & _HAS_ADDRESS == 0]
    starts, ends, traits = tags.T
    previous_traits, distances = np.roll(traits, 1), starts - np.roll(ends, 1)
    follows_element = (previous_traits & _CLOSES > 0) & (traits & _CLOSES == 0)
    # Two elements side by side are two words, though a bold initial is part of its word.
    touches = follows_element & (distances == 0)
    is_beside = follows_element & (distances == 1) & characters.is_one_of(starts - 1, " \n")
    is_next_link = (touches | is_beside) & (traits & previous_traits & _IS_LINK > 0)
    is_next_field = touches & ~is_next_link & _parts_names(starts, ends, characters)
    is_break = (traits & _IS_BLOCK > 0) | is_next_field
    partings = np.select([is_break, is_next_link], [Parting.BREAK, Parting.GAP])
    replacements = np.where((traits & _IS_INLINE > 0) & ~touches & ~is_next_link, 0, ord(" "))

    escapes = _judged(_ESCAPE.finditer(text), _code_point_of, characters)
    return np.concatenate(
        [np.column_stack([starts, ends, replacements, partings]), np.pad(escapes, [(0, 0), (0, 1)])]
    )


def past_markup(cuts: np.ndarray, characters: Characters) -> np.ndarray:
    """A cut inside a tag, comment or script moves to its end: the rest would be read as prose."""
    if not len(cuts):
        return cuts
    edits = html_edits(characters)
    starts, ends, _, _ = edits[np.argsort(edits[:, 0])].T
    reach = np.append(0, np.maximum.accumulate(ends))
    return np.unique(np.maximum(cuts, reach[np.searchsorted(starts, cuts)]))


def _parts_names(starts: np.ndarray, ends: np.ndarray, characters: Characters) -> np.ndarray:
    """Whether each tag, with those that it touches, is all that parts a word from a capital."""
    opens_run = starts != np.roll(ends, 1)
    runs = np.cumsum(opens_run) - 1
    before = classes_of(characters.code_points[starts[opens_run] - 1])
    after = classes_of(characters.code_points[ends[np.roll(opens_run, -1)]])
    return ((before >= LETTER) & (after == CAPITAL))[runs]


def _tags(text: str, characters: Characters) -> np.ndarray:
    """The start, end and traits of each piece of markup, in order."""
    tags = _judged(_MARKUP.finditer(text), _traits_of, characters)
    starts, _, traits = tags.T
    # Code without an end is that of a page that was cut off. With no markup before it, though,
    # or in the midst of a sentence, the tag is more likely being talked about.
    is_first = np.diff(characters.text_at(starts), prepend=-1) > 0
    follows_word = characters.is_one_of(starts - 1, " ")
    follows_word &= ~characters.is_one_of(starts - 2, "> \t\n")
    is_quoted = characters.is_one_of(starts - 1, "`'\"(‘“")
    is_mention = (is_first | follows_word | is_quoted) & (traits & _IS_CUT_OFF > 0)
    if not is_mention.any():
        return tags
    again = (_MARKUP_BUT_CODE.finditer(text, start, end) for start, end, _ in tags[is_mention])
    inside = _judged(chain.from_iterable(again), _traits_of, characters)
    tags = np.concatenate([tags[~is_mention], inside])
    return tags[np.argsort(tags[:, 0])]


def _judged(
    matches: Iterable[re.Match[str]], judge: Callable[[str], int], characters: Characters
) -> np.ndarray:
    """The start, end and verdict of each match whose verdict is not 0."""
    edges = np.fromiter(chain.from_iterable(map(re.Match.span, matches)), int).reshape(-1, 2)
    spellings = characters.slices(*edges.T).dictionary_encode()
    distinct = spellings.dictionary.to_numpy(zero_copy_only=False)
    verdicts = np.fromiter(map(judge, distinct), int)[spellings.indices.to_numpy()]
    return np.column_stack([edges, verdicts])[verdicts > 0]


def _traits_of(markup: str) -> int:
    tag = _TAG.match(markup)
    if tag is None:
        return _IS_MARKUP
    name = tag["name"].lower()
    if name not in _CODE and not _is_tag(tag):
        return 0
    traits = _IS_MARKUP
    if tag["closing"]:
        traits |= _CLOSES
    if name in _BLOCK_TAGS:
        traits |= _IS_BLOCK
    if name in INLINE_TAGS:
        traits |= _IS_INLINE
    if name == "a":
        traits |= _IS_LINK
    if tag[0] == markup:
        return traits | _HAS_ADDRESS if _ADDRESS.search(markup) else traits
    return traits if re.search(rf"(?i)</{name}\s*>", markup) else traits | _IS_CUT_OFF


def _is_tag(tag: re.Match[str]) -> bool:
    """Not so are <Paris>, <Main Street>, and the middle of "a<b and c>d"."""
    name = tag["name"]
    rest, assignments = _ASSIGNMENT.subn(" ", tag["attributes"])
    bare_words = len(rest.replace("/", " ").split())
    is_known = name.lower() in HTML_TAGS
    if bare_words > assignments:
        is_plain_name = is_known and len(name) > 1 and not name.istitle()
        return is_plain_name and bare_words <= _MOST_BARE_ATTRIBUTES
    is_evident = assignments or tag["closing"] or tag[0].endswith("/>")
    return bool(is_known or is_evident or name[0].islower())


def _code_point_of(escape: str) -> int:
    """0 for what only looks like an escape. One that was escaped again counts too."""
    character = html.unescape(re.sub("^&(?:amp;)*(?=.)", "&", escape))
    return ord(character) if len(character) == 1 else 0


def markup_edits(characters: Characters, keep_addresses: bool = False) -> np.ndarray:
    """HTML and Markdown. Neither needs to be declared, and prose has next to none."""
    text = characters.text
    edits = [Edit(*match.span(), match[0][1]) for match in _matches(_BACKSLASH_ESCAPES, text)]
    edits += (Edit(*match.span(), "") for match in _matches(_QUOTATIONS_AND_NOTES, text))
    edits += _emphasis_edits(text)
    if not keep_addresses:
        edits += _markdown_link_edits(text)
    return np.concatenate([html_edits(characters, keep_addresses), as_rows(edits)])


def _matches(patterns: Mapping[str, str], text: str) -> Iterator[re.Match[str]]:
    """Each pattern is listed under what it begins with, which is far faster to rule out."""
    for opening, pattern in patterns.items():
        if opening in text:
            yield from re.finditer(pattern, text)


def _emphasis_edits(text: str) -> Iterator[Edit]:
    """Marks count in pairs within a paragraph, so `2*3*4`, `A*` and `*nix` keep theirs."""
    opened: dict[str, int] = {}
    for match in _matches(_EMPHASIS, text):
        mark, (start, end) = match[0], match.span()
        before, after = text[start - 1], text[end]
        if before == "\\":
            continue
        # A bold initial is part of its word.
        closes = before > " " and (len(mark) > 1 or after not in _ALPHANUMERIC)
        opening = opened.pop(mark, None) if closes else None
        if opening is not None and not _PARAGRAPH_END.search(text, opening, start):
            yield Edit(opening, opening + len(mark), "")
            yield Edit(start, end, "")
        elif after > " " and before not in _ALPHANUMERIC:
            opened[mark] = start


def _markdown_link_edits(text: str) -> Iterator[Edit]:
    """All of a link but its words."""
    last_end = -2
    for match in _MARKDOWN_LINK.finditer(text) if "]" in text else ():
        bracket = match.start()
        start = bracket - (text[bracket - 1 : bracket] == "!")
        is_next_link = start - last_end <= 1 and text[last_end:start] in ("", " ", "\n")
        yield Edit(start, bracket + 1, " ", Parting.GAP if is_next_link else Parting.NONE)
        yield Edit(*match.span("target"), "")
        last_end = match.end()


def link_edits(text: str) -> Iterator[Edit]:
    """URLs and e-mail addresses."""
    for pattern, leading in _LINKS:
        for match in pattern.finditer(text):
            earliest = max(match.start() - _LONGEST_HOST, 0)
            start = earliest + len(text[earliest : match.start()].rstrip(leading))
            end = match.start() + len(match[0].rstrip(".,:;!?'*_"))
            if start < match.start():
                yield Edit(start, end, " ", Parting.GAP)


def word_edits(text: str, are_one_word: AreOneWord) -> Iterator[Edit]:
    """Takes the marks off words, as in Siemens² and Intel®, and joins words across lines."""
    yield from (Edit(*match.span(), "") for match in _matches(_WORD_MARKS, text))
    if not (hyphens := list(_matches(_LINE_END_HYPHENS, text))):
        return
    parts = []
    for match in hyphens:
        first = _LAST_WORD.search(text, max(match.start() - 30, 0), match.start())
        assert first is not None
        parts.append((first[0], match["rest"]))
    for match, is_one_word in zip(hyphens, are_one_word(parts), strict=True):
        drops_hyphen = is_one_word or match[0][0] == "\xad"
        yield Edit(match.start() + (not drops_hyphen), match.end(), "")
