"""The documents that are most worth correcting."""

import heapq
import math
from collections.abc import Iterator

import numpy as np

from batchner.report.documents import Documents
from batchner.report.selection import Selection
from batchner.report.stored import Stored

# Above any score, so that a document without an entity comes last.
_NO_SCORE = 2.0


def least_sure(stored: Stored, selection: Selection, count: int) -> list[int]:
    """The indices of those whose lowest selected score is lowest. Copies of a text count once."""
    best: dict[int, tuple[float, int]] = {}
    for documents in stored.documents():
        bar = max(best.values())[0] if len(best) == count else math.inf
        own: dict[int, tuple[float, int]] = {}
        for content, score, index in _ranked(documents.matching(selection), selection):
            if score >= bar or len(own) == count:
                break
            own.setdefault(content, (score, index))
        best = dict(heapq.nsmallest(count, (own | best).items(), key=lambda item: item[1]))
    return [index for _, index in best.values()]


def _ranked(documents: Documents, selection: Selection) -> Iterator[tuple[int, float, int]]:
    """Least sure first: a number for the document's content, its lowest score and its index."""
    texts = documents.texts
    chosen = selection.mask(texts.spans)
    rows, scores = texts.rows[texts.owners], texts.spans.field("score").to_numpy()
    lowest = np.full(len(documents), _NO_SCORE, np.float32)
    np.minimum.at(lowest, rows[chosen], scores[chosen])

    edges = np.searchsorted(texts.rows, np.arange(len(documents) + 1))
    for row in np.argsort(lowest, kind="stable"):
        content = tuple(texts.texts[edges[row] : edges[row + 1]].to_pylist())
        score, index = float(lowest[row]), int(documents.indices[row])
        if any(text and not text.isspace() for text in content):
            yield hash(content), score, index
        elif score < _NO_SCORE:
            yield index, score, index  # the text was not kept, so copies cannot be told
