"""Which characters of a text are content and which are syntax, and how the content reads.

Formats nest: a table may be in a mail that is in a JSON string. So a text is peeled from the
outside in. What one round has marked as a wall ends the text for the next, to which the inside
of a JSON string therefore looks like a whole text.
"""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import chain, pairwise, repeat
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from batchner.finders.patterns.pattern import matches_of
from batchner.ragged import mask_of, offsets_of, ranges
from batchner.text.characters import END_OF_TEXT, Characters
from batchner.text.markup import HTML_TAGS, INLINE_TAGS
from batchner.text.spans import Spans


class Role(IntEnum):
    """A character that is given two roles keeps the later one of this list."""

    CONTENT = 0
    #: Content too: the name of a JSON member or of a column, and a JSON number.
    KEY = 1
    NUMBER = 2
    #: Syntax across which a value may go on, such as a line end or <b>.
    JOINT = 3
    #: Syntax that parts values, such as that of JSON or between cells.
    WALL = 4


class _Edit(NamedTuple):
    start: int
    end: int
    role: Role
    #: How the stretch reads. None for as it stands.
    reading: str | None = None
    #: Whether it is read after the text that it interrupts, as an attribute of a tag is.
    is_aside: bool = False


_END = chr(END_OF_TEXT)
_MOST_ROUNDS = 4
_HEX = "[0-9A-Fa-f]"

_STRING = r"""(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
_JSON_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<key>{_STRING}(?=\s*+:)) | (?P<string>{_STRING})
      | (?P<number>-?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?)
      | (?P<opening>[\[{{]) | (?P<closing>[\]}}]) | [,:]
      | (?:true|false|null|True|False|None|NaN|-?Infinity)\b
    )""",
    re.VERBOSE,
)
_BACKSLASH_ESCAPE = rf"\\u[Dd][89ABab]{_HEX}{{2}}\\u{_HEX}{{4}}|\\u{_HEX}{{4}}"
_JSON_ESCAPE = re.compile(rf"{_BACKSLASH_ESCAPE}|\\.")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": " ", "f": " "}

_NAME = r"[^\W\d][\w:.-]*+"
_VALUE = r""""[^"]*+"|'[^']*+'|[^\s"'<>]++"""
_ATTRIBUTE = re.compile(rf"(?<=\s)(?P<name>{_NAME})\s*+=\s*+(?P<value>{_VALUE})")
_CLOSING_TAG = re.compile(rf"</({_NAME})")
_STRUCTURE = re.compile(
    rf"""
      </?(?P<tag>{_NAME})(?P<attributes>(?:\s++{_NAME}(?:\s*+=\s*+(?:{_VALUE}))?)*+)\s*+/?>
    | (?P<marker><!--|-->|<!\[CDATA\[|\]\]>|<(?i:!doctype|\?xml)\b[^<>]*+>)
    | (?P<link>\]\((?:[^\s()]++|\([^\s()]*+\))++\))
    | (?P<cell>"[\[{{]++""(?:[^"]++|"")*+")
    | [\[{{] | \A"
    """,
    re.VERBOSE,
)
#: Far quicker to look for.
_BRACKET = re.compile(r"[<\[{]")
_DOUBLED_QUOTE = re.compile('""')
_CELL_TAGS = ("td", "th", "dt", "dd")
#: With the text that it opens, which may be in further tags, such as <b>.
_TABLE_TAG = re.compile(
    r"(?i)<(table|tr|th|td)\b[^<>]*+>(?=(?:\s*+<(?!/|t[dhr]\b)[^<>]*+>){0,3}([^<>]*+))"
)

#: In RE2's syntax. A Windows path is matched only to be passed over: C:\nancy has no line break.
_ESCAPES = "|".join(
    (
        r"(?:\b[A-Za-z]:\\|\b[A-Z]{2,}\\[a-z]{3}|\B\\\\\w\w)[^\s\"%&]*",
        rf"{_BACKSLASH_ESCAPE}|\\[nrt\"'\\/_.*+@\-]",
        rf"&(?:amp;)*(?:#\d{{1,7}}|#[xX]{_HEX}{{1,6}}|[A-Za-z]\w{{1,31}});",
        rf"%[0-7]{_HEX}|%[C-Fc-f]{_HEX}(?:%[89ABab]{_HEX}){{1,3}}",
        # Of raw mail, only those that nobody would write after a key.
        r"=[C-F][0-9A-F](?:=[89AB][0-9A-F]){1,3}|=+\r?\n",
        r"\x1b\[[0-9;]*[A-Za-z]",
        r"[\x{34F}\p{Cf}０-９Ａ-Ｚａ-ｚ＠．－＋]",
    )
)
#: A comma without a space after it may part the cells of a lone row. The brackets of an
#: area code are matched only to be passed over.
_JOINTS = r"""\(\+?\d{1,5}\)|[\n\r"“”`*|\\<>()\[\]{}]|[,;]\b|\B'|'\B"""

#: A cell in quotes may hold line ends.
_LINE = re.compile(r"""(?:[^"\r\n]++|(?<![^,;\t|\n"])"[^"]{0,2000}+"|")*+(?:\r?\n|\r)?""")
#: Fields that are packed without spaces, as HL7's are. A model would read them as one word.
_PACKED_RECORD = re.compile(r"(?<![^\r\n])\w++(?:\|(?! )[^|\r\n]*+){3,}+")
_CELL_ENDS = {each: re.compile(rf'"[^"]*+"|({re.escape(each)})') for each in "\t|;,"}
_COLUMN_NAME = re.compile(r"[^\W\d][\w.,/#()-]{0,30}(?: [\w./#()-]{1,20}){0,3}|")


@dataclass(frozen=True)
class Content:
    """The texts as they read: escapes spelt out, tags gone, and each cell after its column's name.

    Each array has an item for each character that is read, and spans are in those positions.
    """

    stored: Characters
    code_points: np.ndarray
    #: The stored stretch that the character stands for.
    starts: np.ndarray
    ends: np.ndarray
    roles: np.ndarray
    is_aside: np.ndarray
    #: Whether syntax that reads as nothing, such as <b>, stands right before it.
    follows_syntax: np.ndarray

    @classmethod
    def of(cls, stored: Characters, captions: Sequence[str] = ()) -> "Content":
        """`captions` has the name to read before each text, or an empty one."""
        positions = np.arange(len(stored.code_points) + 1, dtype=np.int32)
        roles, nowhere = np.zeros(len(positions) - 1, np.uint8), np.zeros(len(positions) - 1, bool)
        code_points = stored.code_points
        content = cls(stored, code_points, positions[:-1], positions[1:], roles, nowhere, nowhere)
        for _ in range(_MOST_ROUNDS):
            outer = content
            # The second pass finds what a JSON string holds before its &quot; becomes a quote.
            for _ in range(2):
                content = content._edited(content._in_each_text(_structure_edits))
            content = content._edited(_escape_edits(content.between_walls))
            if content is outer:
                break
        for find in (_table_edits, _record_edits):
            content = content._edited(content._in_each_text(find))
        return content._finished()._with_captions(captions)

    @cached_property
    def characters(self) -> Characters:
        """Each stored text, followed by each of its asides as a further text."""
        return characters_of(self.code_points)

    @cached_property
    def parents(self) -> np.ndarray:
        """For each text, the stored one that it is from."""
        return self.stored.text_at(self.starts[self.characters.text_offsets[:-1]])

    @property
    def first_texts(self) -> np.ndarray:
        """For each stored text, the text that is not an aside of it."""
        return np.flatnonzero(np.diff(self.parents, prepend=-1))

    def is_repeated_aside(self) -> np.ndarray:
        """Whether each character is in an aside that its text has had, as styles are in a mail."""
        numbers = self.characters.texts().dictionary_encode().indices.to_numpy()
        _, firsts = np.unique(self.parents * len(numbers) + numbers, return_index=True)
        lengths = np.diff(self.characters.text_offsets)
        is_repeated = np.repeat(~mask_of(firsts, len(numbers)), lengths)
        return is_repeated & self.is_aside & (self.code_points != END_OF_TEXT)

    def as_stored(self, spans: Spans) -> Spans:
        return replace(spans, starts=self.starts[spans.starts], ends=self.ends[spans.ends - 1])

    def from_stored(self, spans: Spans) -> Spans:
        """The runs of characters that stand wholly within each stored span."""
        order = np.argsort(self.starts, kind="stable")
        firsts = np.searchsorted(self.starts[order], spans.starts)
        stops = np.maximum(np.searchsorted(self.ends[order], spans.ends, "right"), firsts)
        return at_positions(replace(spans, starts=firsts, ends=stops), order)

    def quote_for(self, number: int) -> str:
        """How a quote must be stored in the JSON around the number at this position."""
        before = self._quotes[np.searchsorted(self._quotes, number) - 1]
        if self.code_points[before] == END_OF_TEXT:
            return "" if self.is_aside[number] else '"'
        stored = self.stored.code_points[self.starts[before] : self.ends[before]]
        quote = "".join(map(chr, stored))
        closes_string = self.roles[before + 1] == Role.WALL and self.code_points[before + 1] != ord(
            "["
        )
        # One that opens a string has the JSON inside it, where quotes are escaped once more.
        return quote if closes_string else "\\" * (quote.count("\\") + 1) + quote

    @cached_property
    def _quotes(self) -> np.ndarray:
        """Where JSON's quotes stand, and the ends of the texts."""
        is_quote = np.isin(self.code_points, [ord('"'), ord("'"), END_OF_TEXT])
        return np.flatnonzero(is_quote & (self.roles == Role.WALL))

    @cached_property
    def between_walls(self) -> Characters:
        is_wall = self.roles == Role.WALL
        if not is_wall.any():
            return self.characters
        return characters_of(np.where(is_wall, END_OF_TEXT, self.code_points))

    def _in_each_text(self, find: Callable[[str], Iterable[_Edit]]) -> Iterator[_Edit]:
        origin = 0
        for text in self.between_walls.text.split(_END):
            for start, end, role, reading, is_aside in find(text) if text else ():
                yield _Edit(origin + start, origin + end, role, reading, is_aside)
            origin += len(text) + 1

    def _edited(self, found: Iterable[_Edit]) -> "Content":
        """Those edits that have a reading must be in order, and apart."""
        edits = list(found)
        if not edits:
            return self
        roles, is_aside = self.roles.copy(), self.is_aside.copy()
        for start, end, role, reading, aside in edits:
            if reading is None:
                np.maximum(roles[start:end], np.uint8(role), out=roles[start:end])
                is_aside[start:end] |= aside
        marked = replace(self, roles=roles, is_aside=is_aside)
        rewritten = [edit for edit in edits if edit.reading is not None]
        return marked._rewritten(rewritten) if rewritten else marked

    def _rewritten(self, edits: list[_Edit]) -> "Content":
        """Each new character stands for all that it replaces, so an escape is never cut."""
        *columns, readings, asides = zip(*edits, strict=True)
        starts, ends, roles = np.array(columns)
        lengths = np.array(list(map(len, readings)))
        repeats = np.ones(len(self.code_points), np.int32)
        repeats[ranges(starts, ends - starts)] = 0
        repeats[starts] = lengths
        places = offsets_of(repeats)[starts]
        new, owners = ranges(places, lengths), np.repeat(np.arange(len(edits)), lengths)

        content = self._taken(np.repeat(np.arange(len(repeats)), repeats))
        content.code_points[new] = _code_points_of(readings)
        content.ends[new] = self.ends[ends - 1][owners]
        content.roles[new] = np.maximum(content.roles[new], roles[owners])
        content.is_aside[new] |= np.array(asides)[owners]
        has_syntax = (roles >= Role.JOINT) | self.follows_syntax[starts]
        content.follows_syntax[places[has_syntax & (lengths == 0)]] = True
        return content

    def _taken(self, positions: np.ndarray) -> "Content":
        columns = (self.starts, self.ends, self.roles, self.is_aside, self.follows_syntax)
        code_points = self.code_points[positions].astype(np.uint32)
        return Content(self.stored, code_points, *(column[positions] for column in columns))

    def _finished(self) -> "Content":
        characters = self.characters
        offsets = characters.text_offsets
        starts, ends = matches_of(_JOINTS, characters, offsets[:-1], offsets[1:] - 1)
        joints = starts[ends - starts == 1]
        roles = np.maximum(self.roles, mask_of(joints, len(self.roles)) * np.uint8(Role.JOINT))
        roles[(self.code_points == ord("\t")) | (self.code_points == END_OF_TEXT)] = Role.WALL
        follows_tag = np.roll(self.is_aside, 1) & ~self.is_aside
        content = replace(self, roles=roles, follows_syntax=self.follows_syntax | follows_tag)
        if not self.is_aside.any():
            return content
        return content._taken(np.lexsort((self.is_aside, self.stored.text_at(self.starts))))

    def _with_captions(self, captions: Sequence[str]) -> "Content":
        if not any(captions):
            return self
        readings = [f"{caption}: " if caption else "" for caption in captions]
        lengths = list(map(len, readings))
        places = np.repeat(self.characters.text_offsets[self.first_texts], lengths)
        origins = np.repeat(self.stored.text_offsets[:-1], lengths)
        return Content(
            self.stored,
            np.insert(self.code_points.astype(np.uint32), places, _code_points_of(readings)),
            np.insert(self.starts, places, origins),
            np.insert(self.ends, places, origins),
            np.insert(self.roles, places, Role.WALL),
            np.insert(self.is_aside, places, False),
            np.insert(self.follows_syntax, places, False),
        )


def _code_points_of(readings: Iterable[str]) -> np.ndarray:
    return np.frombuffer("".join(readings).encode("utf-32-le"), np.uint32)


def covered_by(spans: Spans) -> tuple[np.ndarray, np.ndarray]:
    """The positions in each span, end to end, and the number of the span for each."""
    lengths = spans.ends - spans.starts
    return ranges(spans.starts, lengths), np.repeat(np.arange(len(spans)), lengths)


def at_positions(spans: Spans, positions: np.ndarray) -> Spans:
    """Spans over a choice of characters, as the unbroken runs that those are where they stood."""
    chosen, owners = covered_by(spans)
    covered = positions[chosen]
    opens_run = (np.diff(covered, prepend=-1) != 1) | (np.diff(owners, prepend=-1) != 0)
    starts, ends = covered[opens_run], covered[np.roll(opens_run, -1)] + 1
    return replace(spans.picked(owners[opens_run]), starts=starts, ends=ends)


def characters_of(code_points: np.ndarray) -> Characters:
    text_offsets = np.append(0, np.flatnonzero(code_points == END_OF_TEXT) + 1)
    return Characters.from_code_points(code_points, text_offsets)


def _structure_edits(text: str) -> Iterator[_Edit]:
    """The outermost JSON, tags and Markdown links."""
    if not (_BRACKET.search(text) or text[0] == '"'):
        return
    closed, column_names = set(_CLOSING_TAG.findall(text)), _html_column_names(text)
    position = 0
    while match := _STRUCTURE.search(text, position):
        start, position = match.span()
        if match["tag"] and _is_tag(match, closed):
            yield from _tag_edits(match, column_names.get(start))
        elif match["tag"]:
            # The finders' own cleaning must not take it for a tag either.
            yield _Edit(start, start + 1, Role.JOINT, "(")
            yield _Edit(position - 1, position, Role.JOINT, ")")
        elif match["marker"]:
            yield _Edit(start, position, Role.WALL, "\n")
        elif match["cell"]:
            # CSV doubles the quotes of JSON in a cell.
            for quote in _DOUBLED_QUOTE.finditer(text, start + 1, position - 1):
                yield _Edit(*quote.span(), Role.CONTENT, '"')
            yield from (_Edit(at, at + 1, Role.WALL) for at in (start, position - 1))
        elif match["link"]:
            yield _Edit(start, start + 2, Role.WALL, "] (")
            yield _Edit(position - 1, position, Role.WALL)
        else:
            edits, position = _json_edits(text, start)
            yield from edits


def _json_edits(text: str, start: int) -> tuple[list[_Edit], int]:
    """As far as the JSON goes, for it may be cut off; and where to search on."""
    edits, position, has_string, key = [], start, False, ""
    # For each open bracket, what is read before its strings: a list's key is a cue for them all.
    captions: list[str] = []
    while token := _JSON_TOKEN.match(text, position):
        kind, position = token.lastgroup, token.end()
        first = token.start(kind if kind in ("key", "string", "number", "opening") else 0)
        if kind in ("key", "string"):
            has_string = True
            caption = captions[-1] + text[first] if captions and captions[-1] else None
            edits.append(_Edit(first, first + 1, Role.WALL, caption))
            if kind == "key":
                key = token["key"][1:-1]
                edits.append(_Edit(first, position, Role.KEY))
            for escape in _JSON_ESCAPE.finditer(text, first, position):
                edits.append(_Edit(*escape.span(), Role.CONTENT, _meaning_of(escape[0])))
            edits.append(_Edit(position - 1, position, Role.WALL))
        else:
            edits.append(_Edit(first, position, Role.NUMBER if kind == "number" else Role.WALL))
        if kind == "opening":
            is_named_list = text[first] == "[" and key and _COLUMN_NAME.fullmatch(key)
            captions.append(f"{key}: " if is_named_list else "")
        elif kind == "closing":
            captions.pop()
            key = ""
        if not captions:
            break
    # Not so are the footnote [12], and a quotation that opens a text.
    is_all = (
        not captions and start == len(text) - len(text.lstrip()) and position == len(text.rstrip())
    )
    if is_all or (has_string and text[start] != '"'):
        return edits, position
    return [], start + 1 if has_string else max(position, start + 1)


def _is_tag(match: re.Match[str], closed: set[str]) -> bool:
    """Not so are <fridtjof> in a chat log, and the middle of "a<b and c>d"."""
    name, attributes = match["tag"], match["attributes"]
    is_known = name.lower() in HTML_TAGS and not attributes
    return is_known or name in closed or "=" in attributes or match[0].endswith("/>")


def _html_column_names(text: str) -> dict[int, str]:
    """By the position of each <td> that has a <th> above it."""
    names, header, column = {}, dict[int, str](), 0
    for tag in _TABLE_TAG.finditer(text):
        kind, words = tag[1].lower(), tag[2].strip()
        if kind == "table":
            header.clear()
        elif kind == "th":
            header[column] = words if _COLUMN_NAME.fullmatch(words) else ""
        elif kind == "td" and header.get(column):
            names[tag.start()] = header[column]
        column = column + 1 if kind in _CELL_TAGS else 0
    return names


def _tag_edits(match: re.Match[str], column_name: str | None) -> Iterator[_Edit]:
    """The tag reads as what it does to the text around it, and its attributes as asides."""
    text, (start, end) = match.string, match.span()
    attributes = list(_ATTRIBUTE.finditer(text, *match.span("attributes")))
    position = match.end("tag") if attributes else end
    effect = (Role.WALL, f"\n{column_name}: ") if column_name else _effect_of(match)
    yield _Edit(start, position, *effect)
    for number, attribute in enumerate(attributes):
        first, last = attribute.span("value")
        if text[first] in "\"'":
            first, last = first + 1, last - 1
        caption = f"{_END if number else ''}{attribute['name']}: "
        yield _Edit(position, first, Role.WALL, caption, is_aside=True)
        yield _Edit(first, last, Role.CONTENT, is_aside=True)
        position = last
    if attributes:
        yield _Edit(position, end, Role.WALL, _END, is_aside=True)


def _effect_of(tag: re.Match[str]) -> tuple[Role, str]:
    text, name = tag.string, tag["tag"].lower()
    if name in INLINE_TAGS:
        parts_names = text[tag.end() : tag.end() + 1].isupper() and text[tag.start() - 1] != " "
        return Role.JOINT, " " if parts_names else ""
    if name == "br":
        return Role.JOINT, "\n"
    if name in HTML_TAGS or tag[0].startswith("</"):
        return Role.WALL, "\t" if name in _CELL_TAGS else "\n"
    # In XML the name says what follows, as a key does.
    return Role.WALL, f"\n{tag['tag']}: "


def _escape_edits(characters: Characters) -> Iterator[_Edit]:
    offsets = characters.text_offsets
    starts, ends = matches_of(_ESCAPES, characters, offsets[:-1], offsets[1:] - 1)
    escapes = characters.slices(starts, ends).to_pylist()
    for start, end, escape in zip(starts.tolist(), ends.tolist(), escapes, strict=True):
        if escape[0] == "\x1b" or escape in ("=\n", "=\r\n"):
            yield _Edit(start, end, Role.JOINT, "")
        elif len(meaning := _meaning_of(escape)) <= 1:
            yield _Edit(start, end, Role.CONTENT, meaning)


@lru_cache(maxsize=1 << 12)
def _meaning_of(escape: str) -> str:
    """Its character, or none if that is invisible. Longer for what only looks like an escape."""
    if _JSON_ESCAPE.fullmatch(escape):
        units = bytes.fromhex(escape.replace("\\u", "")) if len(escape) > 2 else b""
        text = units.decode("utf-16-be", "replace") or _CONTROLS.get(escape[1], escape[1])
    elif escape[0] == "&":
        text = html.unescape(re.sub("^&(?:amp;)*(?=.)", "&", escape))
    elif escape[0] in "%=":
        text = unquote(escape.replace("=", "%"))
    else:
        text = unicodedata.normalize("NFKC", escape)
    is_invisible = len(text) == 1 and (text == "\u034f" or unicodedata.category(text) == "Cf")
    return "" if is_invisible else text.replace(_END, " ")


def _table_edits(text: str) -> Iterator[_Edit]:
    """A table is two or more lines with about as many tabs, bars, semicolons or commas."""
    lines = list(_LINE.finditer(text)) if "\n" in text else []
    number = 0
    while number < len(lines):
        header = lines[number]
        number += 1
        separator = next((each for each in _CELL_ENDS if each in header[0]), "")
        if not (separator and (header_ends := _cell_ends(header, separator))):
            continue
        # Prose has commas too, but with a space after them.
        is_spaced = separator in ",;" and all(text.startswith(" ", end + 1) for end in header_ends)
        slack = 0 if is_spaced or len(header_ends) < 2 else 1
        rows = []
        while number < len(lines):
            ends = _cell_ends(lines[number], separator)
            if abs(len(ends) - len(header_ends)) > slack:
                break
            rows.append([lines[number].start() - 1, *ends])
            number += 1
        edges = pairwise([header.start() - 1, *header_ends, header.end()])
        names = [text[before + 1 : end].strip(' "\r\n') for before, end in edges] if rows else []
        if not all(map(_COLUMN_NAME.fullmatch, names)) or sum(map(bool, names)) < 2 + is_spaced:
            names = []
        if names or (rows and not is_spaced):
            yield from _cell_edits(header, header_ends, names, rows)


def _cell_edits(
    header: re.Match[str], header_ends: list[int], names: list[str], rows: list[list[int]]
) -> Iterator[_Edit]:
    """Each of the `rows` has the position of the line end before it, and of its separators."""
    # A first row that is written like the others may as well be one of people.
    if names and header[0].islower() and not header.string[header.end() : rows[-1][-1]].islower():
        yield _Edit(header.start(), rows[0][0], Role.KEY)
    yield from (_Edit(end, end + 1, Role.WALL) for end in header_ends)
    for row in rows:
        for end, name in zip(row, chain(names, repeat("")), strict=False):
            yield _Edit(end, end + 1, Role.WALL, f"\n{name}: " if name else None)


def _record_edits(text: str) -> Iterator[_Edit]:
    for record in _PACKED_RECORD.finditer(text) if "|" in text else ():
        for at in range(*record.span()):
            if text[at] in "|^":
                yield _Edit(at, at + 1, Role.WALL, ", " if text[at] == "|" else " ")


def _cell_ends(line: re.Match[str], separator: str) -> list[int]:
    matches = _CELL_ENDS[separator].finditer(line.string, *line.span())
    return [match.start() for match in matches if match[1]]
