"""What every gold format is read into, and the rules that all formats share."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from batchner.errors import UsageError

CODE_POINTS, UTF16 = OFFSET_UNITS = ("code-points", "utf-16")
#: Where a row says what its offsets count. doccano hands such a field back with the corrections.
UNIT_COLUMN = "offsets"

# The words of a column's name. `gold_tags` is the gold, and `gold_pos` that of something else.
_GOLD_WORDS = frozenset({"gold", "golden", "true", "truth"})
_LABEL_WORD = re.compile(
    r"(tag|label|span|ent|annotation)s?|entity|entities|ner?|bio|iob|y|ground|standard"
)
_PREDICTION_WORD = re.compile(r"preds?|predict(ed|ions?)?|guess(ed|es)?")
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
    #: Each is OLD=NEW, for a type that is to have another name.
    rename: tuple[str, ...] | None = None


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


def says_gold(column: str) -> bool:
    words = {word for word in _words_of(column) if not _LABEL_WORD.fullmatch(word)}
    return bool(words) and words <= _GOLD_WORDS


def likeliest_gold(columns: Sequence[str]) -> list[str]:
    """Those that say they are the gold, or else those that do not say they are predictions."""
    others = [name for name in columns if not any(map(_PREDICTION_WORD.fullmatch, _words_of(name)))]
    return list(filter(says_gold, columns)) or others or list(columns)


def _words_of(column: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", column)


def which_column(path: str, columns: Iterable[str]) -> UsageError:
    return UsageError(
        f"{path}: the labels could be in {' or '.join(columns)}, which differ. One may hold a "
        "model's predictions. Choose the gold with --label-column."
    )
