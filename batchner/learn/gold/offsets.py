"""Character spans, as doccano, Prodigy, spaCy and batchner write them."""

from collections.abc import Iterator, Sequence
from typing import Any

from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, GoldOptions, Notes, Span, tidy_spans
from batchner.learn.gold.rows import Row, column_names, find_column

SPAN_COLUMNS = ("spans", "entities", "label", "labels", "ents", "annotations")
_TEXT_COLUMNS = ("text", "data")
_FIELDS = (("start", "start_offset"), ("end", "end_offset"), ("label", "type", "labels"))


def has_spans(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, list | dict) for item in value)


def read_offsets(
    rows: Sequence[Row], column: str, options: GoldOptions, notes: Notes
) -> Iterator[Example]:
    if (text_column := find_column(rows, options.text_column, _TEXT_COLUMNS)) is None:
        raise UsageError(
            f"{rows[0].place}: there is no text column among {', '.join(column_names(rows))}. "
            "Name it with --text-column."
        )
    for place, values in rows:
        text, items = values.get(text_column) or "", values.get(column) or []
        if not (isinstance(text, str) and isinstance(items, list)):
            raise UsageError(
                f"{place}: {text_column!r} must be a string and {column!r} a list of spans. "
                "Mend the row, or name other columns with --text-column and --label-column."
            )
        spans = [_span(item, text, place) for item in items]
        if not all(_quotes(item, text, span) for item, span in zip(items, spans, strict=True)):
            notes.add("Rows with a span whose offsets disagree with its text, left out", place)
        elif text.strip():
            yield Example(text, tidy_spans(text, spans, place, notes), place)
        else:
            notes.add("Rows without text, left out", place)


def _span(item: Any, text: str, place: str) -> Span:
    fields = item
    if isinstance(item, dict):
        fields = [
            next((item[k] for k in keys if item.get(k) is not None), None) for keys in _FIELDS
        ]
    match fields:
        case [start, end, str(label) | [str(label)], *_] if label.strip():
            start, end = _whole_number(start), _whole_number(end)
        case _:
            start = end = None
    if start is None or end is None:
        raise UsageError(
            f"{place}: {str(item)[:80]} is not a span. "
            'Write [0, 4, "PER"] or {"start": 0, "end": 4, "label": "PER"}.'
        )
    if not start <= end <= len(text):
        raise UsageError(
            f"{place}: a span runs from {start} to {end} in a text of {len(text)} characters. "
            "Offsets must count code points (not bytes or UTF-16 units), with the end exclusive."
        )
    return Span(start, end, label.strip())


def _whole_number(value: Any) -> int | None:
    """A trip through a data frame turns offsets into floats or strings."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() else None


def _quotes(item: Any, text: str, span: Span) -> bool:
    quoted = item.get("text") if isinstance(item, dict) else None
    return not isinstance(quoted, str) or quoted.split() == text[span.start : span.end].split()
