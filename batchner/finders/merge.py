"""The one rule by which the spans of several finders become flat entities."""

from collections.abc import Sequence

import numpy as np

from batchner.text.spans import Spans

#: The label of a term that is no entity.
NO_ENTITY = "O"


def merge(rules: Sequence[Spans], models: Sequence[Spans]) -> Spans:
    """Of overlapping spans, one is kept: terms and patterns before models, then the earlier model,
    then the longer span. A span that is labelled `NO_ENTITY` competes too, and is then dropped.
    """
    spans = Spans.joined([*rules, *models])
    rank_of_finder = [0] * len(rules) + list(range(1, len(models) + 1))
    ranks = np.repeat(rank_of_finder, [len(each) for each in (*rules, *models)])
    by_start = np.argsort(spans.starts, kind="stable")
    spans, ranks = spans.picked(by_start), ranks[by_start]

    groups = overlap_groups(spans)
    is_kept = np.bincount(groups)[groups] == 1
    rivals = np.flatnonzero(~is_kept)
    starts, ends = spans.starts[rivals], spans.ends[rivals]
    best_first = np.lexsort((starts - ends, ranks[rivals]))
    is_kept[rivals[best_first]] = _claims(starts[best_first], ends[best_first])
    return spans.picked(is_kept & ~spans.has_label([NO_ENTITY]))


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
