"""What every gold format is read into."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

CODE_POINTS, UTF16 = OFFSET_UNITS = ("code-points", "utf-16")

_PLACES_SHOWN = 5


class Span(NamedTuple):
    """Offsets count code points, end exclusive."""

    start: int
    end: int
    label: str


@dataclass(frozen=True)
class Example:
    text: str
    #: In text order, none overlapping.
    spans: tuple[Span, ...]
    #: The file and line, for messages.
    place: str
    #: The start and end of each word, where the file splits the text itself.
    words: tuple[tuple[int, int], ...] | None = None
    #: The same for the sentences of one document, where the file marks documents.
    document: str | None = None


@dataclass(frozen=True)
class GoldOptions:
    text_column: str | None = None
    label_column: str | None = None
    #: The tags in id order, for files that hold only ids.
    tag_names: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    #: What character offsets count: one of `OFFSET_UNITS`, or None to tell from the spans.
    offsets: str | None = None
    #: Whether a run of tags that its scheme forbids is no entity, as in seqeval's strict mode.
    strict: bool = False


@dataclass
class Notes:
    """What was untidy about the gold: each kind of thing, with every place where it occurs."""

    places: dict[str, list[str]] = field(default_factory=dict)

    def add(self, what: str, place: str) -> None:
        self.places.setdefault(what, []).append(place)

    def lines(self) -> list[str]:
        return [
            f"{what} ({len(places):,}): {'; '.join(places[:_PLACES_SHOWN])}"
            + ("; ..." if len(places) > _PLACES_SHOWN else ".")
            for what, places in self.places.items()
        ]


def tidy_spans(text: str, spans: Iterable[Span], place: str, notes: Notes) -> tuple[Span, ...]:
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
    return tuple(sorted(kept))


def types_of(examples: Iterable[Example]) -> list[str]:
    return sorted({span.label for example in examples for span in example.spans})


def as_documents(examples: Sequence[Example]) -> list[Example]:
    """Each document as one raw text. An example outside any document stands alone."""
    documents = []
    for _, group in groupby(enumerate(examples), lambda pair: pair[1].document or pair[0]):
        sentences = [example for _, example in group]
        spans, origin = [], 0
        for sentence in sentences:
            spans += [Span(s.start + origin, s.end + origin, s.label) for s in sentence.spans]
            origin += len(sentence.text) + 1
        text = " ".join(sentence.text for sentence in sentences)
        documents.append(Example(text, tuple(spans), sentences[0].place))
    return documents
