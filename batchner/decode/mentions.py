"""What the entities of one document say about each other, and which are none at all."""

import unicodedata

import numpy as np
import pyarrow.compute as pc

from batchner.text.characters import Characters
from batchner.text.classes import UNSPACED
from batchner.text.spans import Spans

# A mention with this score keeps its type, whatever the others have.
_SURE = 0.99
# The score that one mention of the winning type needs, for others to follow it.
_CONVINCING = 0.95
# A capital that was only guessed makes many an ordinary word look somewhat like a name.
_LEAST_SCORE_IF_RECASED = 0.8


def rests_on_a_guess(entities: Spans, recased: np.ndarray) -> np.ndarray:
    """Whether each entity is unsure, and has letters whose case was repaired."""
    is_recased = np.searchsorted(recased, entities.starts) < np.searchsorted(recased, entities.ends)
    return is_recased & (entities.scores < _LEAST_SCORE_IF_RECASED)


def tidied_types(entities: Spans, documents: np.ndarray, characters: Characters) -> np.ndarray:
    """Each entity's type after a vote among those spelt alike, or -1 if it is only punctuation."""
    spellings = characters.slices(entities.starts, entities.ends)
    spellings = pc.replace_substring_regex(spellings, r"\s+", " ").dictionary_encode()
    spelling_of = spellings.indices.to_numpy()
    keys, group_of = np.unique(documents * len(spelling_of) + spelling_of, return_inverse=True)

    shape = (len(keys), len(entities.label_names))
    votes, surest = np.zeros(shape), np.zeros(shape)
    np.add.at(votes, (group_of, entities.labels), entities.scores)
    np.maximum.at(surest, (group_of, entities.labels), entities.scores)
    winners = votes.argmax(axis=1)[group_of] if len(keys) else entities.labels
    is_convincing = surest[group_of, winners] >= np.maximum(entities.scores, _CONVINCING)
    is_outvoted = is_convincing & (entities.scores < _SURE)
    types = np.where(is_outvoted, winners, entities.labels)

    # Only those that open with neither a letter nor a digit need a closer look.
    doubtful = np.unique(spelling_of[characters.classes[entities.starts] < UNSPACED])
    has_content = np.ones(len(spellings.dictionary), bool)
    has_content[doubtful] = list(map(_has_content, spellings.dictionary.take(doubtful).to_pylist()))
    return np.where(has_content[spelling_of], types, -1)


def _has_content(spelling: str) -> bool:
    """A letter, a digit or a currency sign."""
    return any(each.isalnum() or unicodedata.category(each) == "Sc" for each in spelling)
