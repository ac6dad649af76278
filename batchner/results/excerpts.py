"""A stretch of a text of any length, cut into plain and labelled pieces."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from batchner.columns import SPAN
from batchner.results.documents import Text

GAP = "…"
_LONGEST_WORD = 20
# A form feed parts the pages of a PDF.
_LINE_END = re.compile("\r\n|\f")


@dataclass(frozen=True)
class Piece:
    text: str
    #: None for the text between entities.
    label: str | None = None
    score: float = 0.0
    #: The name that it is counted under, where that is not its text.
    name: str | None = None


@dataclass(frozen=True)
class Excerpt:
    pieces: list[Piece]
    #: Its place in the text.
    start: int
    end: int
    entities_left_out: int


def excerpt(whole: Text, length: int, around: int = 0) -> Excerpt:
    """Up to `length` characters that include the one at `around`. Without text, the entities."""
    text = whole.text
    entities = pa.array([], SPAN) if whole.entities is None else whole.entities
    if text is None:
        start = around
        end = _end_of_entities(entities, around, length)
    else:
        start = max(min(around - length // 3, len(text) - length), 0)
        start, end = _between_words(text, start, min(start + length, len(text)), around)
    spans = spans_within(entities, start, end).to_pylist()

    pieces: list[Piece] = []
    position = start
    for span in spans:
        first, last = max(span["start"], start), min(span["end"], end)
        gap = f" {GAP} " if pieces else ""
        between = gap if text is None else text[position:first]
        inside = span["text"][first - span["start"] : last - span["start"]]
        name = span.get("name") if span.get("name") != span["text"] else None
        pieces += [Piece(between), Piece(inside, span["label"], span["score"], name)]
        position = last
    if text is not None:
        opening, closing = GAP if start > 0 else "", GAP if end < len(text) else ""
        pieces = [Piece(opening), *pieces, Piece(text[position:end] + closing)]
    pieces = [replace(p, text=_LINE_END.sub("\n", p.text)) for p in pieces if p.text]
    return Excerpt(pieces, start, end, len(entities) - len(spans))


def spans_within(spans: pa.StructArray, start: int, end: int) -> pa.StructArray:
    """Those that overlap the stretch."""
    starts, ends = _edges(spans)
    return spans.filter((ends > start) & (starts < end))


def _between_words(text: str, start: int, end: int, around: int) -> tuple[int, int]:
    """Draw the cuts in to spaces, where there are any nearby."""
    if start > 0:
        start = max(start, text.find(" ", start - 1, min(start + _LONGEST_WORD, around)) + 1)
    if end < len(text):
        space = text.rfind(" ", max(end - _LONGEST_WORD, around + 1), end + 1)
        end = end if space < 0 else space
    return start, end


def _end_of_entities(entities: pa.StructArray, start: int, length: int) -> int:
    """Where the entities from `start` on have had `length` characters between them."""
    starts, ends = _edges(entities)
    starts, ends = starts[ends > start].clip(min=start), ends[ends > start]
    excess = np.cumsum(ends - starts) - length
    return int((ends - excess)[excess > 0][0] if (excess > 0).any() else ends.max(initial=start))


def _edges(spans: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    return spans.field("start").to_numpy(), spans.field("end").to_numpy()
