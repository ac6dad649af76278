"""The documents that are most worth correcting."""

import heapq

import numpy as np

from batchner.report.documents import Documents
from batchner.report.selection import Selection
from batchner.report.stored import Stored


def least_sure(stored: Stored, selection: Selection, count: int) -> list[int]:
    """The indices of those whose lowest selected score is lowest. Copies of a text count once."""
    best: dict[int, tuple[float, int]] = {}
    for documents in stored.documents():
        documents = documents.matching(selection)
        scores, texts = _lowest_scores(documents, selection), documents.texts
        edges = np.searchsorted(texts.rows, np.arange(len(documents) + 1))
        bar = max(best.values())[0] if len(best) == count else np.inf
        rows = np.argsort(scores, kind="stable")
        seen = set()
        for row in rows[scores[rows] < bar]:
            own = slice(edges[row], edges[row + 1])
            content = tuple(texts.texts[own].to_pylist())
            index = int(documents.indices[row])
            if any(text and not text.isspace() for text in content):
                key = hash(content)
            elif scores[row] <= 1:
                key = index  # the text was not kept
            else:
                continue
            best.setdefault(key, (float(scores[row]), index))
            seen.add(key)
            if len(seen) == count:
                break
        best = dict(heapq.nsmallest(count, best.items(), key=lambda item: item[1]))
    return [index for _, index in best.values()]


def _lowest_scores(documents: Documents, selection: Selection) -> np.ndarray:
    """A document without an entity gets 2, and so comes last."""
    texts = documents.texts
    chosen = selection.mask(texts.spans)
    scores = np.full(len(documents), 2, np.float32)
    np.minimum.at(
        scores, texts.rows[texts.owners][chosen], texts.spans.field("score").to_numpy()[chosen]
    )
    return scores
