"""Texts with their entities marked by character: in brackets, or as a list of offsets."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from batchner.errors import UsageError
from batchner.learn.gold.examples import CODE_POINTS, OFFSET_UNITS, UTF16, Example, Notes, Span
from batchner.ragged import offsets_of

# Any label will do before " : ". Before a tighter colon only a name does, unlike in "[12:30]".
_LABEL = r"[^\[\]:\s][^\[\]:]{0,60}?(?=\s+:\s)|[^\W\d][\w./&-]*(?: [\w./&-]+){0,3}"
_OPENING = re.compile(rf"\[\s*(?P<label>{_LABEL})(?P<colon>\s*[:：](?!//)\s*)")
_BRACKET = re.compile(rf"{_OPENING.pattern}|\[|\]")

# Beside spaCy's `start_char`, `start` counts words.
_SPAN_FIELDS = (
    ("start_char", "start", "start_offset", "start_position"),
    ("end_char", "end", "end_offset", "end_position"),
    ("label", "type", "labels", "entity_group", "entity_type"),
)
_INCLUSIVE, _BYTES, _SHORT_LINE_ENDS, _WORDS = "inclusive", "bytes", "line ends", "words"
#: Ways of counting that are recognised, and refused.
_MISCOUNTS = {
    _INCLUSIVE: "the ends were inclusive. Add 1 to each end",
    _BYTES: "the offsets counted UTF-8 bytes. Convert them to characters",
    _SHORT_LINE_ENDS: "\\r\\n counted as one character. Change it to \\n in the texts",
    _WORDS: "the offsets counted words. Give characters, or a tag for each word",
}
#: The code points from which a character counts one more.
_WIDER_FROM = {UTF16: [0x10000], _BYTES: [0x80, 0x800, 0x10000]}
_WORD = re.compile(r"\w+|\S")
# Gold has a few slips, under the right reading too.
_NEARLY_ALL = 0.9


def has_brackets(value: Any) -> bool:
    return isinstance(value, str) and bool(_OPENING.search(value))


def read_brackets(rows: Sequence[tuple[str, str, str]], notes: Notes) -> Iterator[Example]:
    """Each row is a place, a text such as `wake me at [time : nine]`, and maybe the plain text."""
    # In a file that spaces its colons, `a[i:j]` is text, and `[time:nine]` a slip of the hand.
    openings = [match for _, marked, _ in rows for match in _OPENING.finditer(marked)]
    spaced = [match for match in openings if match["colon"] != ":"]
    labels = {
        match["label"] for match in (spaced if 2 * len(spaced) >= len(openings) else openings)
    }
    for place, marked, plain in rows:
        text, spans = _without_brackets(marked.strip(), labels, place)
        if _ink(plain) == _ink(marked):
            text, spans = marked.strip(), []
        if not marked.strip():
            if plain.strip():
                notes.add("Rows with text but no annotation, left out", place)
        elif _ink(plain) in ("", _ink(text)):
            yield _tidy(text, spans, place, notes)
        else:
            notes.add("Rows whose annotation disagrees with their text, left out", place)


def _without_brackets(marked: str, labels: Collection[str], place: str) -> tuple[str, list[Span]]:
    text, spans, position = "", [], 0
    # The label of each open bracket, or None for one that is part of the text.
    opened: list[tuple[str | None, int]] = []
    for bracket in _BRACKET.finditer(marked):
        text += marked[position : bracket.start()]
        position = bracket.end()
        if bracket[0] != "]":
            label = bracket["label"] if bracket["label"] in labels else None
            opened.append((label, len(text)))
        else:
            label, start = opened.pop() if opened else (None, 0)
            if label:
                text = text[:start] + text[start:].rstrip()
                spans.append(Span(start, len(text), label))
        if not label:
            text += bracket[0]
    if unclosed := [label for label, _ in opened if label]:
        raise UsageError(
            f"{place}: the bracket that opens {unclosed[0]!r} is never closed. "
            f"Write it as [{unclosed[0]} : phrase]."
        )
    return text + marked[position:], spans


def _ink(text: str) -> str:
    """Spacing, letter case and the encoding of accents are no disagreement."""
    return unicodedata.normalize("NFKC", "".join(text.split())).casefold()


class OffsetRow(NamedTuple):
    place: str
    text: str
    #: As the file has them.
    spans: list[Any]
    #: What their offsets count, if the row or the user says so.
    unit: str | None


class _GivenSpan(NamedTuple):
    """A span in the file's own unit, with the phrase that the file says it holds."""

    span: Span
    quoted: str | None
    row: OffsetRow

    def counted_in(self, unit: str) -> Span | None:
        """In code points. None if it does not lie in the text, or holds half a character."""
        start, end, label = self.span
        end += unit == _INCLUSIVE
        edges = _character_edges(self.row.text, unit)
        first, last = bisect_left(edges, start), bisect_left(edges, end)
        is_whole = first <= last < len(edges) and (edges[first], edges[last]) == (start, end)
        return Span(first, last, label) if is_whole else None

    def agrees_with(self, span: Span) -> bool:
        phrase = self.row.text[span.start : span.end]
        # Label Studio quotes a line break as a backslash and an n.
        words = phrase.replace("\\n", " ").split()
        return self.quoted is None or self.quoted.replace("\\n", " ").split() == words

    def fits(self, unit: str) -> bool:
        """Whether, counted so, it holds its quoted phrase, or else cuts no word."""
        text = self.row.text
        if unit == _WORDS:
            return self.span.end <= len(_WORD.findall(text))
        span = self.counted_in(unit)
        if span is None or not text[span.start : span.end].strip() or not self.agrees_with(span):
            return False
        return bool(self.quoted) or not any(_is_in_word(text, edge) for edge in span[:2])


def read_offsets(rows: Sequence[OffsetRow], notes: Notes) -> Iterator[Example]:
    """As doccano, Label Studio, Prodigy, spaCy and batchner write them."""
    given = [[_given_span(item, row) for item in row.spans] for row in rows]
    unsettled = [each for spans in given for each in spans if each.row.unit is None]
    _refuse_miscounts(unsettled)
    usual_unit = _tell_unit(unsettled, notes)
    for (place, text, _, unit), its_spans in zip(rows, given, strict=True):
        spans = [_placed(each, unit or usual_unit) for each in its_spans]
        if not all(map(_GivenSpan.agrees_with, its_spans, spans)):
            notes.add("Rows with a span whose offsets disagree with its text, left out", place)
        elif text.strip():
            yield _tidy(text, spans, place, notes)
        else:
            notes.add("Rows without text, left out", place)


def parse_span(item: Any) -> Span | None:
    if isinstance(item, dict):
        item = [
            next((item[key] for key in keys if item.get(key) is not None), None)
            for keys in _SPAN_FIELDS
        ]
    match item:
        case [start, end, str(label) | [str(label)], *_] if label.strip():
            # A trip through a data frame turns offsets into floats or strings.
            start, end = str(start).removesuffix(".0"), str(end).removesuffix(".0")
            if start.isdecimal() and end.isdecimal():
                return Span(int(start), int(end), label.strip())
    return None


def _given_span(item: Any, row: OffsetRow) -> _GivenSpan:
    fields = item if isinstance(item, dict) else {}
    if "startOffset" in fields:
        raise UsageError(
            f"{row.place}: this was labelled with Label Studio's HTML template, <HyperText>, whose "
            "spans point into the rendered page and not into the text. Label it with the "
            '"Named Entity Recognition" template, which has <Text> and <Labels>.'
        )
    if (span := parse_span(item)) is None:
        raise UsageError(
            f"{row.place}: {str(item)[:80]} is not a span. "
            'Write [0, 4, "PER"] or {"start": 0, "end": 4, "label": "PER"}.'
        )
    return _GivenSpan(span, fields["text"] if isinstance(fields.get("text"), str) else None, row)


def _placed(given: _GivenSpan, unit: str) -> Span:
    if (span := given.counted_in(unit)) is None:
        raise UsageError(
            f"{given.row.place}: a span runs from {given.span.start} to {given.span.end} in a text "
            f"of {len(given.row.text)} characters. Offsets must count code points or, throughout "
            "the file, UTF-16 units (not bytes), with the end exclusive."
        )
    return span


def _moved_by(unit: str, spans: Sequence[_GivenSpan]) -> list[_GivenSpan]:
    """Only these can show whether a file counts in that way."""
    return [each for each in spans if each.counted_in(unit) != each.counted_in(CODE_POINTS)]


def _nearly_all_fit(unit: str, spans: Sequence[_GivenSpan]) -> bool:
    return sum(each.fits(unit) for each in spans) >= _NEARLY_ALL * len(spans)


def _refuse_miscounts(spans: Sequence[_GivenSpan]) -> None:
    """Offsets that count in another way would teach and score the wrong phrases."""
    for unit, cause in _MISCOUNTS.items():
        moved = spans if unit == _WORDS else _moved_by(unit, spans)
        misfits = [each for each in moved if not any(map(each.fits, OFFSET_UNITS))]
        if len(misfits) > max(len(moved) / 2, 1) and _nearly_all_fit(unit, moved):
            (start, end, _), _, row = misfits[0]
            raise UsageError(
                f"{row.place}: the span from {start} to {end} holds {row.text[start:end]!r}. Like "
                f"{len(misfits) - 1:,} more, it does not fit the words, but would if {cause}. "
                f"If the spans are meant as they are, add --offsets {CODE_POINTS}."
            )


def _tell_unit(spans: Sequence[_GivenSpan], notes: Notes) -> str:
    """Tools that run in a browser count an emoji as two. The spans after one show which it is."""
    if not (moved := _moved_by(UTF16, spans)):
        return CODE_POINTS
    # A span that fits both ways, or neither, says nothing.
    telling = [each for each in moved if each.fits(UTF16) != each.fits(CODE_POINTS)]
    units = [unit for unit in OFFSET_UNITS if _nearly_all_fit(unit, telling)]
    if len(units) != 1:
        raise UsageError(
            f"{moved[0].row.place}: the spans after an emoji do not show whether offsets count "
            "code points, as in Python, or UTF-16 units, as in doccano. Say which with --offsets "
            f"{' or --offsets '.join(OFFSET_UNITS)}."
        )
    if units == [UTF16]:
        notes.add("Files whose offsets count UTF-16 units, converted", moved[0].row.place)
    return units[0]


@lru_cache(4)
def _character_edges(text: str, unit: str) -> Sequence[int]:
    if unit == _SHORT_LINE_ENDS and "\r" in text:
        return [0, *accumulate(character != "\r" for character in text)]
    if text.isascii() or unit not in _WIDER_FROM:
        return range(len(text) + 1)
    code_points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    return offsets_of(1 + np.searchsorted(_WIDER_FROM[unit], code_points, "right")).tolist()


def _is_in_word(text: str, edge: int) -> bool:
    """Wide letters are Chinese, Japanese or Korean, where a name may end after any of them."""
    return 0 < edge < len(text) and all(
        unicodedata.category(character)[0] in "LMN"
        and unicodedata.east_asian_width(character) != "W"
        for character in text[edge - 1 : edge + 1]
    )


def _tidy(text: str, spans: Sequence[Span], place: str, notes: Notes) -> Example:
    """Trim white space from the edges, and keep the longest of spans that overlap."""
    trimmed = set()
    for start, end, label in spans:
        phrase = text[start:end]
        if not phrase.strip():
            notes.add("Spans that hold no text, left out", place)
            continue
        if phrase != phrase.strip():
            notes.add("Spans with white space at an edge, trimmed", place)
        start += len(phrase) - len(phrase.lstrip())
        trimmed.add(Span(start, start + len(phrase.strip()), label))

    kept, taken = [], bytearray(len(text))
    for span in sorted(trimmed, key=lambda span: (span.start - span.end, span)):
        if any(taken[span.start : span.end]):
            where = f"{place} {text[span.start : span.end]!r}"
            notes.add("Spans that overlap one at least as long, left out", where)
        else:
            taken[span.start : span.end] = b"\x01" * (span.end - span.start)
            kept.append(span)
    return Example(text, tuple(sorted(kept)), place)
