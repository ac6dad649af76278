"""From the logits of subwords to the log-probabilities of words."""

import numpy as np

from batchner.ragged import run_ends
from batchner.tags import TagSet
from batchner.text.tokens import Tokens
from batchner.text.words import JOINT, SUBWORD, WORD

# Bounds the temporary arrays for a very long document.
_BLOCK_ROWS = 1 << 18


def tokens_needed(tokens: Tokens, aggregation: str) -> np.ndarray:
    """The tokens whose logits `pool` reads; pass it `tokens.merged` of these."""
    if aggregation == "first":
        return np.flatnonzero(tokens.boundaries >= JOINT)
    return np.arange(len(tokens))


def pool(
    tokens: Tokens, logits: np.ndarray, aggregation: str, tags: TagSet
) -> tuple[Tokens, np.ndarray]:
    """The words, and each one's log-probability for every label."""
    if aggregation == "token":
        firsts = np.flatnonzero(tokens.boundaries >= SUBWORD)
    else:
        firsts = _word_firsts(tokens, logits, tags)
    counts = run_ends(firsts, len(tokens)) - firsts

    if aggregation == "average":
        pooled = np.add.reduceat(logits, firsts) / counts[:, None].astype(np.float32)
    elif aggregation == "max":
        confidence = row_max(log_softmax(logits))
        is_best = confidence == np.repeat(np.maximum.reduceat(confidence, firsts), counts)
        best = np.flatnonzero(is_best)
        pooled = logits[best[np.searchsorted(best, firsts)]]
    else:
        pooled = logits[firsts]
    # Rebinding frees the logits before the words are gathered.
    pooled = log_softmax(pooled)
    return tokens.merged(firsts), pooled


def _word_firsts(tokens: Tokens, logits: np.ndarray, tags: TagSet) -> np.ndarray:
    """Where words begin. One splits at a joint if joining would hide a name: "anti-|Trump"."""
    parts = np.flatnonzero(tokens.boundaries >= JOINT)
    begins = tokens.boundaries[parts] == WORD
    in_compound = ~begins
    in_compound[:-1] |= ~begins[1:]
    candidates = np.flatnonzero(in_compound)
    named = candidates[tags.is_entity[logits[parts[candidates]].argmax(axis=1)]]
    _, first_of_word = np.unique(np.cumsum(begins)[named], return_index=True)
    begins[named[first_of_word]] = True
    return parts[begins]


def row_max(values: np.ndarray) -> np.ndarray:
    # NumPy reduces short rows one call at a time; by column it is ten times faster.
    return np.asfortranarray(values).max(axis=1, initial=-np.inf)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.array(logits, order="F")
    for first in range(0, len(shifted), _BLOCK_ROWS):
        block = shifted[first : first + _BLOCK_ROWS]
        block -= row_max(block)[:, None]
        block -= np.log(np.exp(block).sum(axis=1, keepdims=True))
    return shifted
