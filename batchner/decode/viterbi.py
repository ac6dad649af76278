"""The likeliest tag sequence that the scheme allows."""

import numpy as np

from batchner.decode.pooling import row_max
from batchner.ragged import run_ends
from batchner.tags import TagSet

# In nats. No type can vanish for opening with I-, however the scheme was judged.
_COST_OF_OPENING_INSIDE = 5.0
_LEAST_DOUBT = 0.05


def likeliest_tags(
    scores: np.ndarray, starts_text: np.ndarray, tags: TagSet
) -> tuple[np.ndarray, np.ndarray]:
    """The tags and their probabilities. A sure I- may stand in for the B- that IOB2 requires."""
    eased = scores
    if not tags.marks_ends:
        insides = np.flatnonzero(tags.as_first != np.arange(len(tags.labels)))
        begins, eased = tags.as_first[insides], scores.copy(order="F")
        stand_ins = scores[:, insides] - _COST_OF_OPENING_INSIDE
        eased[:, begins] = np.maximum(scores[:, begins], stand_ins)
    path = viterbi(eased, starts_text, tags)
    chosen = scores[np.arange(len(path)), path]
    named = np.flatnonzero(tags.is_entity[path])
    stood_in = named[eased[named, path[named]] > chosen[named]]
    chosen[stood_in] = scores[stood_in, tags.as_not_first[path[stood_in]]]
    return path, np.exp(chosen)


def join_neighbours(
    path: np.ndarray, scores: np.ndarray, starts_text: np.ndarray, tags: TagSet
) -> None:
    """Two entities of one type rarely touch, so one ends there only if the model is sure."""
    if tags.marks_ends:
        return
    kinds = tags.type_of[path]
    touching = np.flatnonzero((kinds == np.roll(kinds, 1)) & (kinds >= 0) & ~starts_text)
    going_on = tags.as_not_first[path[touching]]
    is_doubted = scores[touching, going_on] > np.log(_LEAST_DOUBT)
    path[touching[is_doubted]] = going_on[is_doubted]


def viterbi(scores: np.ndarray, starts_text: np.ndarray, tags: TagSet) -> np.ndarray:
    """Exact, but searches only the stretches in which the best single tags are illegal."""
    path = scores.argmax(axis=1)
    starts = tags.span_starts(path, starts_text)
    illegal = starts & (tags.as_first[path] != path)
    illegal |= np.roll(starts, -1) & (tags.as_last[path] != path)
    if not illegal.any():
        return path

    anchors = _certainly_outside(scores, tags)
    firsts = np.flatnonzero(starts_text | anchors | np.roll(anchors, 1))
    lengths = run_ends(firsts, len(path)) - firsts
    broken = np.logical_or.reduceat(illegal, firsts)
    _search(scores, firsts[broken], lengths[broken], tags, path)
    return path


def _certainly_outside(scores: np.ndarray, tags: TagSet) -> np.ndarray:
    """Words that the best path tags O, so that what lies between them can be searched alone.

    Any path can be made to pass through O at a word by closing the span on its left and opening
    the one on its right. Where O's lead exceeds the most that this can cost, it is a gain.
    """

    def worst_cost(recast: np.ndarray) -> np.ndarray:
        changed = np.flatnonzero(recast != np.arange(len(recast)))
        return np.maximum(row_max(scores[:, changed] - scores[:, recast[changed]]), 0)

    lead = row_max(scores[:, ~tags.is_entity]) - row_max(scores[:, tags.is_entity])
    return lead > np.roll(worst_cost(tags.as_last), 1) + np.roll(worst_cost(tags.as_first), -1)


def _search(
    scores: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, tags: TagSet, path: np.ndarray
) -> None:
    """Run Viterbi over all stretches in step, longest first, and write the result into `path`."""
    order = np.argsort(-lengths, kind="stable")
    firsts, lengths = firsts[order], lengths[order]
    active = np.searchsorted(-lengths, -np.arange(lengths[0])).tolist()

    labels = np.arange(scores.shape[1])
    opening = np.where(tags.as_first == labels, 0, -np.inf)
    closing = np.where(tags.as_last == labels, 0, -np.inf)
    # Each label follows the best finished span, or extends one of at most two labels.
    extensions = [
        (before, np.where(tags.continues & tags.stays_open[before], 0, -np.inf))
        for before in tags.extends
    ]

    best = scores[firsts] + opening
    pointers = []
    for step, count in enumerate(active[1:], 1):
        previous = best[:count]
        closed = previous + closing
        pointer = closed.argmax(axis=1)[:, None]
        reached = closed.max(axis=1, keepdims=True) + opening
        for before, allowed in extensions:
            extended = previous[:, before] + allowed
            pointer = np.where(extended > reached, before, pointer)
            reached = np.maximum(extended, reached)
        best[:count] = reached + scores[firsts[:count] + step]
        pointers.append(pointer.astype(np.int16))

    tag = (best + closing).argmax(axis=1)
    for step in range(len(active) - 1, 0, -1):
        count = active[step]
        path[firsts[:count] + step] = tag[:count]
        tag[:count] = pointers[step - 1][np.arange(count), tag[:count]]
    path[firsts] = tag
