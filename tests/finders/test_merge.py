import random

import numpy as np
import pytest

from batchner.finders.finder import merge
from batchner.text.spans import Spans


def spans_of(triples):
    starts, ends, labels = zip(*triples, strict=True) if triples else ((), (), ())
    names = tuple(dict.fromkeys(labels))
    numbers = [names.index(label) for label in labels]
    return Spans(
        *(np.array(each, int) for each in (starts, ends, numbers)), np.ones(len(ends)), names
    )


def triples_of(spans):
    labels = [spans.label_names[label] for label in spans.labels]
    return list(zip(spans.starts.tolist(), spans.ends.tolist(), labels, strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_equals_the_rule_taken_literally(seed):
    pick = random.Random(seed)
    finders = [
        [(start, start + pick.randint(1, 6), pick.choice(labels)) for start in starts]
        for labels in ("TO", "P", "A", "B")
        for starts in [sorted(pick.sample(range(80), pick.randrange(12)))]
    ]
    ranked = [
        (rank, span) for rank, each in zip((0, 0, 1, 2), finders, strict=True) for span in each
    ]
    kept = []
    for _, (start, end, label) in sorted(ranked, key=lambda r: (r[0], r[1][0] - r[1][1], r[1][0])):
        if all(end <= other[0] or other[1] <= start for other in kept):
            kept.append((start, end, label))

    spans = list(map(spans_of, finders))
    assert triples_of(merge(spans[:2], spans[2:])) == sorted(s for s in kept if s[2] != "O")
