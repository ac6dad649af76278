"""What a model, a term list and a pattern each give, and how their spans are merged."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.spans import Spans

#: The label of a term that is no entity.
NO_ENTITY = "O"
#: What to take from a model's logits before decoding: by type, and for `NO_ENTITY`.
Leaning = Mapping[str, float]
NO_LEANING: Leaning = {}


@dataclass(frozen=True)
class Findings:
    """What one model found. Its entities never overlap."""

    entities: Spans
    words: Spans | None = None
    #: `tokens` that a model computed, and `source_tokens` in the texts.
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Candidates:
    """The spans of each finder, before they are merged."""

    of_rules: list[Spans]
    of_models: list[Spans]
    #: Those of each text's first model.
    words: Spans | None
    counts: Counter[str]


class RuleFinder(Protocol):
    """A term list or patterns. Safe to share between threads."""

    types: tuple[str, ...]

    def find(self, characters: Characters) -> Spans:
        """They may overlap, until they are merged."""


def scaled(on_batch: OnBatch, part: float) -> OnBatch:
    """For work that is only a part of the whole."""
    return lambda tokens, share: on_batch(tokens, share * part)


def agreement_of(counts: Mapping[str, int]) -> float | None:
    """Span F1 between a shortcut and the exact way. None where neither found a span."""
    spans = counts.get("checked_found", 0) + counts.get("checked_expected", 0)
    return 2 * counts.get("checked_shared", 0) / spans if spans else None


def merge(rules: Sequence[Spans], models: Sequence[Spans]) -> Spans:
    """Of overlapping spans, one is kept: terms and patterns before models, then the earlier model,
    then the longer span. A span that is labelled `NO_ENTITY` competes too, and is then dropped.
    """
    spans = Spans.joined([*rules, *models])
    rank_of_finder = [0] * len(rules) + list(range(1, len(models) + 1))
    ranks = np.repeat(rank_of_finder, [len(each) for each in (*rules, *models)])
    lengths = spans.ends - spans.starts
    flat = flattened(spans, lengths - ranks * lengths.max(initial=0))
    return flat.picked(~flat.has_label([NO_ENTITY]))


def flattened(spans: Spans, priorities: np.ndarray) -> Spans:
    """In text order. Of overlapping spans the higher priority wins, and then the earlier."""
    by_start = np.argsort(spans.starts, kind="stable")
    spans, priorities = spans.picked(by_start), priorities[by_start]
    groups = overlap_groups(spans)
    is_kept = np.bincount(groups)[groups] == 1
    rivals = np.flatnonzero(~is_kept)
    best_first = rivals[np.argsort(-priorities[rivals], kind="stable")]
    is_kept[best_first] = _claims(spans.starts[best_first], spans.ends[best_first])
    return spans.picked(is_kept)


def overlap_groups(spans: Spans) -> np.ndarray:
    """Numbers the chains of overlapping spans, which must be in the order of their starts."""
    opens_group = spans.starts[1:] >= np.maximum.accumulate(spans.ends)[:-1]
    return np.append(0, np.cumsum(opens_group))[: len(spans)]


def _claims(starts: np.ndarray, ends: np.ndarray) -> list[bool]:
    """Whether each stretch is still free when its turn comes."""
    taken = bytearray(int(ends.max(initial=0)))
    granted = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        is_free = taken.find(1, start, end) < 0
        if is_free:
            taken[start:end] = b"\x01" * (end - start)
        granted.append(is_free)
    return granted
