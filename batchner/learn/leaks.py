"""Scoring a redaction on gold: the identifiers that it leaves, and the other text that it hides.

Only letters and digits count. An identifier is hidden whole if none of its own is left.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from batchner.errors import UsageError
from batchner.learn.flat_examples import example_texts
from batchner.learn.gold.examples import Example, Span, types_of
from batchner.learn.scores import context_of
from batchner.model.locate import is_gliner, locate
from batchner.options import PATTERNS, Options
from batchner.progress import OnBatch, Progress
from batchner.redaction.redactor import Redactor


@dataclass(frozen=True)
class Leak:
    """An identifier of which something can still be read."""

    text: str
    label: str
    #: The text, with a * for each character that was hidden.
    left: str
    place: str
    start: int
    end: int
    before: str
    after: str


@dataclass(frozen=True)
class TypeHidden:
    hidden_whole: float
    identifiers: int


@dataclass(frozen=True)
class HidingScore:
    hidden_whole: float
    #: The share that was hidden of the text outside all gold spans.
    lost: float
    identifiers: int
    #: By the gold's label.
    types: dict[str, TypeHidden]
    #: The parts of `lost`, by the type that hid them, the largest first.
    lost_to: dict[str, float]
    leaks: list[Leak]
    examples: int


def evaluate_redaction(
    examples: Sequence[Example], types: Sequence[str] | None = None, **options: Any
) -> tuple[HidingScore, Counter[str]]:
    """The score of a `Redactor` with these options, and the counts of unread languages."""
    present = types_of(examples)
    if types and set(types).isdisjoint(present):
        raise UsageError(
            "With --redact, --types chooses the gold's labels that count as identifiers, and the "
            f"gold has none of these. Choose from {', '.join(present)}, or add --rename."
        )
    # A GLiNER finds nothing unless it is told what, here as in `redact`.
    asked = Options(
        options.get("model", "none"), revision=options.get("revision"), patterns=PATTERNS
    )
    folders = (locate(each.models[0], each.revision) for each in asked.each_model())
    has_gliner = any(map(is_gliner, folders))
    redactor = Redactor(**options, types=types if has_gliner else None)

    def work(texts: pa.Array, rows: np.ndarray, on_batch: OnBatch) -> tuple[pa.Array, Counter[str]]:
        found, counts = redactor.hide(texts, rows, on_batch)
        progress.advance(sum(map(len, texts.to_pylist())), len(texts), counts["tokens"])
        return redactor.spans_of(found, texts), counts

    with closing(Progress(sum(len(each.text) for each in examples), len(examples))) as progress:
        results = redactor.annotator.map_texts(work, example_texts(examples))
    hidden = [
        [Span(each["start"], each["end"], each["label"]) for each in spans]
        for buffer, _ in results
        for spans in buffer.to_pylist()
    ]
    counts = sum((counts for _, counts in results), Counter[str]())
    return score_hiding(examples, hidden, types), counts


def score_hiding(
    examples: Sequence[Example],
    hidden: Sequence[Iterable[tuple[int, int, str]]],
    types: Collection[str] | None = None,
) -> HidingScore:
    """A gold span whose label is not among `types` may be hidden or left, at no cost."""
    identifiers, lost, unmarked_total = Counter[str](), Counter[str](), 0
    leaks = []
    for example, spans in zip(examples, hidden, strict=True):
        hidden_as = {at: label for start, end, label in spans for at in range(start, end)}
        unmarked = {at for at, character in enumerate(example.text) if character.isalnum()}
        for span in example.spans:
            its_own = unmarked.intersection(range(span.start, span.end))
            unmarked -= its_own
            if not types or span.label in types:
                identifiers[span.label] += 1
                if not its_own <= hidden_as.keys():
                    leaks.append(_leak(example, span, hidden_as))
        unmarked_total += len(unmarked)
        lost.update(hidden_as[at] for at in unmarked & hidden_as.keys())

    leaked = Counter(leak.label for leak in leaks)
    return HidingScore(
        hidden_whole=1 - len(leaks) / max(identifiers.total(), 1),
        lost=lost.total() / max(unmarked_total, 1),
        identifiers=identifiers.total(),
        types={
            name: TypeHidden(1 - leaked[name] / n, n) for name, n in sorted(identifiers.items())
        },
        lost_to={label: count / unmarked_total for label, count in lost.most_common()},
        leaks=leaks,
        examples=len(examples),
    )


def _leak(example: Example, span: Span, hidden: Collection[int]) -> Leak:
    text, (start, end, label) = example.text, span
    left = "".join("*" if at in hidden else text[at] for at in range(start, end))
    before, after = context_of(text, start, end)
    return Leak(text[start:end], label, left, example.place, start, end, before, after)
