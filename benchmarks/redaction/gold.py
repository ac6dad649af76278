"""Texts with their personal data marked, and the two rates by which a redaction is judged."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

TICKETS = Path(__file__).with_name("tickets.txt")
#: What must be hidden, under presidio-research's labels and under those of the tickets.
IDENTIFIERS = {
    "PERSON": "PERSON",
    "STREET_ADDRESS": "ADDRESS",
    "CREDIT_CARD": "CARD",
    "PHONE_NUMBER": "PHONE",
    "EMAIL_ADDRESS": "EMAIL",
    "IBAN_CODE": "IBAN",
    "US_SSN": "SSN",
    "US_DRIVER_LICENSE": "LICENCE",
    "IP_ADDRESS": "IP",
}
ALL = "all"

Span = tuple[int, int, str]


@dataclass(frozen=True)
class Document:
    text: str
    spans: list[Span]


def read_documents(path: Path) -> list[Document]:
    """JSONL with `text` and `label`, or the format of the tickets."""
    content = path.read_text("utf-8")
    if path.suffix == ".txt":
        return [_unmarked(each) for each in content.rstrip().split("\n---\n")[1:]]
    rows = map(json.loads, content.rstrip().split("\n"))
    return [
        Document(row["text"], [(a, b, IDENTIFIERS.get(name, name)) for a, b, name in row["label"]])
        for row in rows
    ]


def _unmarked(marked: str) -> Document:
    text, *rest = re.split(r"\{([A-Z]+)\|([^}]*)\}", marked)
    spans = []
    for label, value, after in zip(rest[0::3], rest[1::3], rest[2::3], strict=True):
        spans.append((len(text), len(text) + len(value), label))
        text += value + after
    return Document(text, spans)


class Rates:
    """Both count letters and digits only."""

    def __init__(self, documents: Sequence[Document], hidden: Sequence[Iterable[Span]]) -> None:
        #: By the gold's type: identifiers, and those of which nothing is left.
        self.identifiers, self.whole = Counter(), Counter()
        #: By the type that hid them: characters outside every span of the gold.
        self.lost, self.unmarked = Counter(), 0
        for document, spans in zip(documents, hidden, strict=True):
            self._add(document, {at: name for a, b, name in spans for at in range(a, b)})

    def _add(self, document: Document, hidden_as: dict[int, str]) -> None:
        inked = {at for at, character in enumerate(document.text) if character.isalnum()}
        unmarked = set(inked)
        for start, end, label in document.spans:
            positions = inked.intersection(range(start, end))
            unmarked -= positions
            if label in IDENTIFIERS.values():
                self.identifiers.update([label, ALL])
                self.whole.update([label, ALL] if positions <= hidden_as.keys() else [])
        self.unmarked += len(unmarked)
        for at in unmarked & hidden_as.keys():
            self.lost.update([hidden_as[at], ALL])

    def hidden_whole(self, label: str = ALL) -> float:
        return self.whole[label] / self.identifiers[label]

    def text_lost(self, label: str = ALL) -> float:
        return self.lost[label] / self.unmarked
