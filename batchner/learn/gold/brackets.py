"""Inline brackets: `wake me at [time : nine am]`."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, GoldOptions, Notes, Span, tidy_spans
from batchner.learn.gold.rows import Row, find_column

# Any label will do before " : ". Before a tighter colon only a name does, unlike in "[12:30]".
_LABEL = r"[^\[\]:\s][^\[\]:]{0,60}?(?=\s+:\s)|[^\W\d][\w./&-]*(?: [\w./&-]+){0,3}"
_OPENING = rf"\[\s*(?P<label>{_LABEL})(?P<colon>\s*[:：](?!//)\s*)"
_MARK = re.compile(rf"{_OPENING}|\[|\]")
_TEXT_COLUMNS = ("text", "utt")


def has_brackets(value: Any) -> bool:
    return isinstance(value, str) and bool(re.search(_OPENING, value))


def read_brackets(
    rows: Sequence[Row], column: str, options: GoldOptions, notes: Notes
) -> Iterator[Example]:
    """The text is the annotation without its marks. A text column only checks it."""
    text_column = find_column(rows, options.text_column, _TEXT_COLUMNS)
    annotations = [str(row.values.get(column) or "").strip() for row in rows]
    labels = _labels_in(annotations)
    for row, annotation in zip(rows, annotations, strict=True):
        plain = str(row.values.get(text_column or "") or "") if text_column != column else ""
        if not annotation:
            if plain.strip():
                notes.add("Rows with text but no annotation, left out", row.place)
            continue
        text, spans = _parse(annotation, labels, row.place)
        if plain.strip() and _ink(plain) == _ink(annotation):
            text, spans = annotation, []
        if plain.strip() and _ink(plain) != _ink(text):
            notes.add("Rows whose annotation disagrees with their text, left out", row.place)
        else:
            yield Example(text, tidy_spans(text, spans, row.place, notes), row.place)


def _labels_in(annotations: Sequence[str]) -> set[str]:
    """In a file that spaces its colons, `a[i:j]` is text, and `[time:nine]` a slip of the hand."""
    openings = [match for text in annotations for match in re.finditer(_OPENING, text)]
    spaced = [match for match in openings if match["colon"] != ":"]
    return {match["label"] for match in (spaced if 2 * len(spaced) >= len(openings) else openings)}


def _parse(annotation: str, labels: Collection[str], place: str) -> tuple[str, list[Span]]:
    text, spans, position = "", [], 0
    # The label of each open bracket, or None for one that is part of the text.
    opened: list[tuple[str | None, int]] = []
    for mark in _MARK.finditer(annotation):
        text += annotation[position : mark.start()]
        position = mark.end()
        if mark[0] != "]":
            label = mark["label"] if mark["label"] in labels else None
            opened.append((label, len(text)))
        else:
            label, start = opened.pop() if opened else (None, 0)
            if label:
                text = text[:start] + text[start:].rstrip()
                spans.append(Span(start, len(text), label))
        if not label:
            text += mark[0]
    if unclosed := [label for label, _ in opened if label]:
        raise UsageError(
            f"{place}: the bracket that opens {unclosed[0]!r} is never closed. "
            f"Write it as [{unclosed[0]} : phrase]."
        )
    return text + annotation[position:], spans


def _ink(text: str) -> str:
    """Spacing, letter case and the encoding of accents are no disagreement."""
    return unicodedata.normalize("NFKC", "".join(text.split())).casefold()
