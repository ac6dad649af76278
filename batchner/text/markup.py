"""What a reader does not see of a stored text, as edits: markup, links and line-end hyphens.

A page has a tag every few words, so each distinct one is judged once, and the rest is done on
arrays. No pattern runs past the end of a text, nor past the place where its next attempt would
begin, which keeps the time linear on markup that is never closed.
"""

import html
import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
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
