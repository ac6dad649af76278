"""What a model gets wrong: the confusion between types, and the commonest errors in context."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from batchner.learn.gold.examples import Example, Span
from batchner.learn.scores import Predictions

#: In the confusion table: no span there, and a span that overlaps with other edges.
NOTHING, OTHER_EDGES = "(none)", "(edges)"

_CONTEXT = 30
_MISTAKES_KEPT = 50


@dataclass(frozen=True)
class Mention:
    text: str
    label: str


@dataclass(frozen=True)
class Mistake:
    #: "missed", "spurious", "wrong type" or "wrong edges".
    kind: str
    gold: Mention | None
    predicted: Mention | None
    count: int
    #: The first occurrence: its place, and the stretch in question with the text on each side.
    place: str
    before: str
    stretch: str
    after: str


def find_mistakes(
    examples: Sequence[Example], found: Predictions
) -> tuple[dict[str, dict[str, int]], list[Mistake]]:
    """Entities counted by gold type and then by what the model made of them; the worst errors."""
    confusion: dict[str, Counter[str]] = {}
    firsts: dict[object, Mistake] = {}
    counts: Counter[object] = Counter()
    for example, spans in zip(examples, found, strict=True):
        for gold, predicted in _pairs(example.spans, spans):
            outcome = predicted.label if predicted else NOTHING
            if gold and predicted and gold[:2] != predicted[:2]:
                outcome = OTHER_EDGES
            confusion.setdefault(gold.label if gold else NOTHING, Counter())[outcome] += 1
            if gold != predicted:
                mistake = _describe(example, gold, predicted)
                firsts.setdefault(key := (mistake.gold, mistake.predicted), mistake)
                counts[key] += 1
    table = {name: dict(sorted(row.items())) for name, row in sorted(confusion.items())}
    return table, [replace(firsts[key], count=n) for key, n in counts.most_common(_MISTAKES_KEPT)]


def _pairs(
    gold: Sequence[Span], found: Sequence[Span]
) -> Iterator[tuple[Span | None, Span | None]]:
    """Each gold span with the first found one that it overlaps; then those that overlap none."""
    for span in gold:
        yield span, _first_overlap(span, found)
    for span in found:
        if not _first_overlap(span, gold):
            yield None, span


def _first_overlap(span: Span, others: Sequence[Span]) -> Span | None:
    index = bisect_right(others, span.start, key=lambda other: other.end)
    return others[index] if index < len(others) and others[index].start < span.end else None


def _describe(example: Example, gold: Span | None, predicted: Span | None) -> Mistake:
    if gold and predicted:
        kind = "wrong type" if gold[:2] == predicted[:2] else "wrong edges"
    else:
        kind = "missed" if gold else "spurious"
    text, spans = example.text, [span for span in (gold, predicted) if span]
    start, end = min(span.start for span in spans), max(span.end for span in spans)
    wanted, got = (s and Mention(text[s.start : s.end], s.label) for s in (gold, predicted))
    before, after = text[max(start - _CONTEXT, 0) : start], text[end : end + _CONTEXT]
    return Mistake(kind, wanted, got, 1, example.place, before, text[start:end], after)
