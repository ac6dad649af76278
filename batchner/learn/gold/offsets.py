"""Character spans, as doccano, Label Studio, Prodigy, spaCy and batchner write them."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from batchner.errors import UsageError
from batchner.learn.gold.examples import (
    CODE_POINTS,
    OFFSET_UNITS,
    UTF16,
    Example,
    GoldOptions,
    Notes,
    Span,
    tidy_spans,
)
from batchner.learn.gold.rows import Row, check_whole, column_names, find_column

SPAN_COLUMNS = ("spans", "entities", "label", "labels", "ents", "annotations")
#: Where a row says what its offsets count. doccano hands such a field back with the corrections.
UNIT_COLUMN = "offsets"
TEXT_COLUMNS = ("text", "data")
_FIELDS = (("start", "start_offset"), ("end", "end_offset"), ("label", "type", "labels"))
_BYTES = "bytes"
_ENCODINGS = {UTF16: ("utf-16-le", 2), _BYTES: ("utf-8", 1)}
# Gold has a few slips, under the right reading too.
_NEARLY_ALL = 0.9


class _Mark(NamedTuple):
    """A span in the file's own unit, with the phrase that the file says it holds."""

    span: Span
    quoted: str | None


class _MarkedText(NamedTuple):
    text: str
    marks: list[_Mark]
    place: str


def has_spans(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, list | dict) for item in value)


def is_span_list(value: Any) -> bool:
    return has_spans(value) and all(parse_span(item) for item in value)


def read_offsets(
    rows: Sequence[Row], column: str, options: GoldOptions, notes: Notes
) -> Iterator[Example]:
    if (text_column := find_column(rows, options.text_column, TEXT_COLUMNS)) is None:
        raise UsageError(
            f"{rows[0].place}: there is no text column among {', '.join(column_names(rows))}. "
            "Name it with --text-column."
        )
    texts = [_marked_text(row, text_column, column) for row in rows]
    declared = [row.values.get(UNIT_COLUMN) for row in rows]
    units = [options.offsets or (unit if unit in OFFSET_UNITS else None) for unit in declared]
    unsettled = [text for text, unit in zip(texts, units, strict=True) if unit is None]
    _check_counting(unsettled)
    likely_unit = _tell_unit(unsettled, notes)
    for (text, marks, place), unit in zip(texts, units, strict=True):
        spans = [_placed(mark.span, text, unit or likely_unit, place) for mark in marks]
        if not all(_quotes(mark, text, span) for mark, span in zip(marks, spans, strict=True)):
            notes.add("Rows with a span whose offsets disagree with its text, left out", place)
        elif text.strip():
            yield Example(text, tidy_spans(text, spans, place, notes), place)
        else:
            notes.add("Rows without text, left out", place)


def _marked_text(row: Row, text_column: str, column: str) -> _MarkedText:
    check_whole(row, column)
    text, items = row.values.get(text_column) or "", row.values.get(column) or []
    if not (isinstance(text, str) and isinstance(items, list)):
        raise UsageError(
            f"{row.place}: {text_column!r} must be a string and {column!r} a list of spans. "
            "Mend the row, or name other columns with --text-column and --label-column."
        )
    marks = []
    for item in items:
        if (span := parse_span(item)) is None:
            raise UsageError(
                f"{row.place}: {str(item)[:80]} is not a span. "
                'Write [0, 4, "PER"] or {"start": 0, "end": 4, "label": "PER"}.'
            )
        quoted = item.get("text") if isinstance(item, dict) else None
        marks.append(_Mark(span, quoted if isinstance(quoted, str) else None))
    return _MarkedText(text, marks, row.place)


def parse_span(item: Any) -> Span | None:
    fields = item
    if isinstance(item, dict):
        fields = [
            next((item[k] for k in keys if item.get(k) is not None), None) for keys in _FIELDS
        ]
    match fields:
        case [start, end, str(label) | [str(label)], *_] if label.strip():
            start, end = _whole_number(start), _whole_number(end)
            if start is not None and end is not None:
                return Span(start, end, label.strip())
    return None


def _whole_number(value: Any) -> int | None:
    """A trip through a data frame turns offsets into floats or strings."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() else None


def _quotes(mark: _Mark, text: str, span: Span) -> bool:
    if mark.quoted is None:
        return True
    # Label Studio quotes a line break as a backslash and an n.
    quoted, found = (s.replace("\\n", " ") for s in (mark.quoted, text[span.start : span.end]))
    return quoted.split() == found.split()


def _placed(span: Span, text: str, unit: str, place: str) -> Span:
    if (placed := _in_code_points(span, text, unit)) is None:
        raise UsageError(
            f"{place}: a span runs from {span.start} to {span.end} in a text of {len(text)} "
            "characters. Offsets must count code points or, throughout the file, UTF-16 units "
            "(not bytes), with the end exclusive."
        )
    return placed


def _in_code_points(span: Span, text: str, unit: str) -> Span | None:
    """None for a span that does not lie in the text, or that holds half a character."""
    if unit == CODE_POINTS:
        return span if span.start <= span.end <= len(text) else None
    encoding, size = _ENCODINGS[unit]
    units = text.encode(encoding)
    if not span.start <= span.end <= len(units) // size:
        return None
    try:
        start, end = (len(units[: size * edge].decode(encoding)) for edge in span[:2])
    except UnicodeDecodeError:
        return None
    return Span(start, end, span.label)


def _check_counting(texts: Sequence[_MarkedText]) -> None:
    """Offsets that count in another way would teach and score the wrong phrases."""
    marks = [(mark, each) for each in texts for mark in each.marks]
    _refuse_if_better(
        marks,
        lambda mark, text: _fits_words(mark, text, OFFSET_UNITS, added_to_end=1),
        "the ends were inclusive. Add 1 to each end",
    )
    _refuse_if_better(
        # Bytes are characters up to the first that is not ASCII.
        [(mark, each) for mark, each in marks if not each.text[: mark.span.end].isascii()],
        lambda mark, text: _fits_words(mark, text, [_BYTES]),
        "the offsets counted UTF-8 bytes. Convert them to characters",
    )


def _refuse_if_better(
    marks: Sequence[tuple[_Mark, _MarkedText]], fits: Callable[[_Mark, str], bool], cause: str
) -> None:
    misfits = [(mark, each) for mark, each in marks if not _fits_words(mark, each.text)]
    if len(misfits) < 2 or 2 * len(misfits) <= len(marks):
        return
    if sum(fits(mark, each.text) for mark, each in marks) >= _NEARLY_ALL * len(marks):
        ((start, end, _), _), (text, _, place) = misfits[0]
        raise UsageError(
            f"{place}: the span from {start} to {end} holds {text[start:end]!r}. Like "
            f"{len(misfits) - 1:,} more, it does not fit the words, but would if {cause}. "
            f"If the spans are meant as they are, add --offsets {CODE_POINTS}."
        )


def _fits_words(
    mark: _Mark, text: str, units: Sequence[str] = OFFSET_UNITS, added_to_end: int = 0
) -> bool:
    """Whether in one of these units the span holds its quoted phrase, or else cuts no word."""
    given = mark.span._replace(end=mark.span.end + added_to_end)
    for unit in units:
        if (span := _in_code_points(given, text, unit)) and span.start < span.end:
            cuts = _is_inside_word(text, span.start) or _is_inside_word(text, span.end)
            if _quotes(mark, text, span) and (mark.quoted or not cuts):
                return True
    return False


def _is_inside_word(text: str, edge: int) -> bool:
    """Wide letters are Chinese, Japanese or Korean, where a name may end after any of them."""
    return 0 < edge < len(text) and all(
        unicodedata.category(character)[0] in "LMN"
        and unicodedata.east_asian_width(character) != "W"
        for character in text[edge - 1 : edge + 1]
    )


def _tell_unit(texts: Sequence[_MarkedText], notes: Notes) -> str:
    """Tools that run in a browser count an emoji as two. The spans after one show which it is."""
    votes: Counter[str | None] = Counter()
    first_place = None
    for text, marks, place in texts:
        for mark in marks if max(text, default="") > "\uffff" else ():
            as_points, as_units = (_in_code_points(mark.span, text, unit) for unit in OFFSET_UNITS)
            if as_points != as_units:
                first_place = first_place or place
                lead = _fit(mark, text, as_units) - _fit(mark, text, as_points)
                votes[UTF16 if lead > 0 else CODE_POINTS if lead < 0 else None] += 1
    if first_place is None or votes[CODE_POINTS] > 2 * votes[UTF16]:
        return CODE_POINTS
    if votes[UTF16] > 2 * votes[CODE_POINTS]:
        notes.add("Files whose offsets count UTF-16 units, converted", first_place)
        return UTF16
    raise UsageError(
        f"{first_place}: the spans after an emoji do not show whether offsets count code points, "
        "as in Python, or UTF-16 units, as in doccano. Say which with --offsets "
        f"{' or --offsets '.join(OFFSET_UNITS)}."
    )


def _fit(mark: _Mark, text: str, span: Span | None) -> int:
    """How well a reading fits: by the quoted phrase, or else by the edges of words that it has."""
    if span is None or span.start == span.end or not _quotes(mark, text, span):
        return -1
    first, last = text[span.start], text[span.end - 1]
    before, after = text[max(span.start - 1, 0) : span.start], text[span.end : span.end + 1]
    # Only letters with case are sure to be written with spaces between words.
    return sum(
        inner.isalnum() + (not inner.isspace() and outer.lower() == outer.upper())
        for inner, outer in ((first, before), (last, after))
    )
