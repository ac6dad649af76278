"""Telling IOB1 from IOB2, whose labels have the same names."""

from collections.abc import Sequence

import numpy as np

from batchner.decode.pooling import log_softmax
from batchner.ragged import mask_of
from batchner.tags import TagSet, possible_schemes
from batchner.text.tokens import Tokens

#: The same for every corpus, so that all runs and shards of a job come to the same answer.
PROBE_TEXTS = (
    "On Monday, Maria Jensen of Siemens flew from London to Paris to meet John Smith at Google.",
    "Angela Merkel besuchte gestern Berlin und die Deutsche Bank.",
    "王明在北京工作。",
    "Anna lives in Oslo.",
)


def detect_scheme(labels: Sequence[str], words: Tokens, logits: np.ndarray) -> str:
    """The scheme of a model, given its logits for the words of the probe."""
    scheme = possible_schemes(labels)[0]
    if scheme == "iob2" and _opens_with_inside(words, logits, TagSet(labels, scheme)):
        return "iob1"
    return scheme


def _opens_with_inside(words: Tokens, logits: np.ndarray, tags: TagSet) -> bool:
    """Whether the model, after a word outside any entity, leans to I- rather than to B-.

    Weighing probabilities lets a model answer even where it finds no entity in the probe.
    """
    probabilities = np.exp(log_softmax(logits))
    after_gap = np.roll(probabilities[:, ~tags.is_entity].sum(axis=1), 1)
    after_gap[mask_of(words.text_offsets, len(words))] = 1
    opening = after_gap @ probabilities
    inside, begin = opening[tags.continues].sum(), opening[tags.stays_open & ~tags.continues].sum()
    return bool(inside > 2 * begin)
