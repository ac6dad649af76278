"""Found spans against the gold: precision, recall and F1 with intervals, and the mistakes."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from batchner.learn.gold.examples import Example, Span

#: For each example, the spans that a model found.
Predictions = Sequence[Sequence[Span]]

SCORE_HEADINGS = ("precision", "recall", "F1", "95% interval", "support")
#: In the confusion table: no span there, and a span that overlaps with other edges.
NOTHING, OTHER_EDGES = "(none)", "(edges)"

_RESAMPLES = 1000
_Z = 1.96
# More units than this are resampled in groups, which bounds the work and keeps the variance.
_MOST_UNITS = 2000
_FEWEST_DOCUMENTS = 20
_CONTEXT = 30
_MISTAKES_KEPT = 50


@dataclass(frozen=True)
class Score:
    precision: float
    recall: float
    f1: float
    #: Entities in the gold, found by the model, and in both.
    support: int
    predicted: int
    correct: int
    #: Holds the true F1 with 95% confidence.
    f1_interval: tuple[float, float]


def score(examples: Sequence[Example], found: Predictions) -> tuple[Score, dict[str, Score]]:
    """The micro average, and the score of each type."""
    gold = [example.spans for example in examples]
    types = sorted({span.label for spans in (*gold, *found) for span in spans})
    column_of = {name: index for index, name in enumerate(types, 1)}
    units = _units(examples) % _MOST_UNITS
    counts = np.zeros((units.max() + 1, len(types) + 1, 3))
    for unit, wanted, got in zip(units.tolist(), gold, found, strict=True):
        for kind, spans in enumerate((wanted, got, set(wanted) & set(got))):
            for span in spans:
                counts[unit, column_of[span.label], kind] += 1
    counts[:, 0] = counts.sum(axis=1)

    size = len(counts)
    draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLES)
    resampled = np.tensordot(draws.astype(float), counts, 1)
    overall, *each = (
        _score(total, resampled[:, column]) for column, total in enumerate(counts.sum(axis=0))
    )
    return overall, dict(zip(types, each, strict=True))


def score_cells(score: Score) -> list[str]:
    """A table row under `SCORE_HEADINGS`, in percent."""
    interval = "-".join(f"{100 * edge:.1f}" for edge in score.f1_interval)
    shares = (f"{100 * share:.1f}" for share in (score.precision, score.recall, score.f1))
    return [*shares, interval, f"{score.support:,}"]


def has_enough_documents(examples: Sequence[Example]) -> bool:
    """Sentences of one document share names, so they go together where that leaves a choice."""
    return len({example.document for example in examples}) >= _FEWEST_DOCUMENTS


def word_accuracy(
    examples: Sequence[Example], found: Predictions, word_ends: Sequence[np.ndarray]
) -> float:
    """The share of words whose IOB2 tag is right."""
    wrong = 0
    for example, spans, ends in zip(examples, found, word_ends, strict=True):
        if tuple(spans) != example.spans:
            wanted, got = _word_tags(example.spans, ends), _word_tags(spans, ends)
            wrong += len({word for word, _ in wanted.items() ^ got.items()})
    return 1 - wrong / max(sum(map(len, word_ends)), 1)


def _units(examples: Sequence[Example]) -> np.ndarray:
    if not has_enough_documents(examples):
        return np.arange(len(examples))
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(e.document or e.place, len(numbers)) for e in examples])


def _word_tags(spans: Sequence[Span], ends: np.ndarray) -> dict[int, tuple[bool, str]]:
    tags: dict[int, tuple[bool, str]] = {}
    for start, end, label in spans:
        first, last = np.searchsorted(ends, (start + 1, end)).tolist()
        tags |= {word: (word == first, label) for word in range(first, min(last + 1, len(ends)))}
    return tags


def _score(total: np.ndarray, resampled: np.ndarray) -> Score:
    support, predicted, correct = map(int, total)
    low, high = _wilson_interval(correct, support + predicted - correct)
    if (spans := resampled[:, 0] + resampled[:, 1]).any():
        f1s = 2 * resampled[spans > 0, 2] / spans[spans > 0]
        lower, higher = np.quantile(f1s, (0.025, 0.975)).tolist()
        low, high = min(low, lower), max(high, higher)
    return Score(
        precision=correct / max(predicted, 1),
        recall=correct / max(support, 1),
        f1=2 * correct / max(support + predicted, 1),
        support=support,
        predicted=predicted,
        correct=correct,
        f1_interval=(low, high),
    )


def _wilson_interval(correct: int, distinct_spans: int) -> tuple[float, float]:
    """Resampling alone would call ten right out of ten a certain 100%."""
    centre = correct + _Z**2 / 2
    spread = _Z * math.sqrt(correct * (1 - correct / max(distinct_spans, 1)) + _Z**2 / 4)
    low, high = np.clip(
        np.array([centre - spread, centre + spread]) / (distinct_spans + _Z**2), 0, 1
    )
    # That bounds the Jaccard index, of which F1 is a rising function.
    return float(2 * low / (1 + low)), float(2 * high / (1 + high))


@dataclass(frozen=True)
class Phrase:
    text: str
    label: str


@dataclass(frozen=True)
class Mistake:
    #: "missed", "spurious", "wrong type" or "wrong edges".
    kind: str
    gold: Phrase | None
    predicted: Phrase | None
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


def context_of(text: str, start: int, end: int) -> tuple[str, str]:
    return text[max(start - _CONTEXT, 0) : start], text[end : end + _CONTEXT]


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
    wanted, got = (s and Phrase(text[s.start : s.end], s.label) for s in (gold, predicted))
    before, after = context_of(text, start, end)
    return Mistake(kind, wanted, got, 1, example.place, before, text[start:end], after)
