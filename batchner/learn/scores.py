"""Exact-span precision, recall and F1, with confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchner.learn.gold.examples import Example, Span

#: For each example, the spans that a model found.
Predictions = Sequence[Sequence[Span]]

SCORE_HEADINGS = ("precision", "recall", "F1", "95% interval", "support")

_RESAMPLES = 1000
_Z = 1.96
# More units than this are resampled in groups, which bounds the work and keeps the variance.
_MOST_UNITS = 2000
_FEWEST_DOCUMENTS = 20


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
