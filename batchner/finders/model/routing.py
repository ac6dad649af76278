"""Which tokens a draft hands to the full model."""

from dataclasses import dataclass

import numpy as np

from batchner.decode.pooling import log_softmax, row_max
from batchner.model.batches import Batch
from batchner.ragged import mask_of, offsets_of, ranges, run_ends


@dataclass(frozen=True)
class Routing:
    #: A word is unsure if the draft gives no label this probability.
    threshold: float
    #: The tokens on each side of an unsure word that go with it; None for its whole window.
    context: int | None


def route(
    work: Batch,
    logits: np.ndarray,
    is_entity: np.ndarray,
    routing: Routing,
    specials: tuple[int, int],
) -> tuple[Batch, np.ndarray]:
    """The windows that have an unsure word, thinned, and the rows of `logits` that they answer for.

    A stretch cut out and read alone often gets other tags than it has in its window. So a thinned
    window also keeps the draft's other entities, and each token its position.
    """
    unsure = work.wanted[np.exp(row_max(log_softmax(logits))) <= routing.threshold]
    lengths, positions = work.lengths, work.positions
    window_of = np.repeat(np.arange(len(lengths)), lengths)
    longest = int(lengths[0])
    context = 2 * longest if routing.context is None else routing.context
    # Laid out this far apart, no window reaches into the next.
    places = window_of * (longest + context + 1) + positions
    marks = np.concatenate([[-context - 1], places[unsure], [places[-1] + context + 1]])
    after = np.searchsorted(marks, places)
    distance = np.minimum(marks[after] - places, places - marks[after - 1])

    is_special = (positions < specials[0]) | (positions >= lengths[window_of] - specials[1])
    is_kept = (distance <= context) | is_special
    is_kept[work.wanted[is_entity[logits.argmax(axis=1)]]] = True
    # A word stays or goes whole; so does a margin that another window answers for.
    begins = mask_of(work.wanted, len(places)) | is_special | np.roll(is_special, 1)
    firsts = np.flatnonzero(begins | (positions == 0))
    sizes = run_ends(firsts, len(places)) - firsts
    is_kept = np.repeat(np.logical_or.reduceat(is_kept, firsts), sizes)
    is_kept &= mask_of(window_of[unsure], len(lengths))[window_of]

    kept_lengths = np.add.reduceat(is_kept, work.offsets[:-1], dtype=np.int64)
    order = np.argsort(-kept_lengths, kind="stable")[: np.count_nonzero(kept_lengths)]
    rows = np.flatnonzero(is_kept)[ranges(offsets_of(kept_lengths)[order], kept_lengths[order])]
    # Near the edge of a stretch, the full model sees less than the draft did.
    is_answered = mask_of(work.wanted, len(places)) & (distance <= context // 2)
    wanted = np.flatnonzero(is_answered[rows])
    thinned = Batch(work.ids[rows], offsets_of(kept_lengths[order]), wanted, positions[rows])
    return thinned, np.searchsorted(work.wanted, rows[wanted])
