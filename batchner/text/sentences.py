"""Where sentences begin, by their punctuation and the layout."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.ragged import mask_of, union
from batchner.text.breaks import STOPS, UNSPACED_STOPS, find_breaks
from batchner.text.characters import Characters
from batchner.text.classes import DIGIT, LETTER, SPACE, SYMBOL

_CLOSERS = "\"')]”’»」』）"
_MOST_CLOSERS = 2
_ABBREVIATIONS = (
    "apr aug bros bzw ca capt cf co col corp dec dr etc feb ft gen gov hon inc jan jr lt ltd mr "
    "mrs ms mt nov nr oct prof rep rev sen sept sgt sr st ste vs"
)
_LONGEST_ABBREVIATION = 4


def sentence_starts(characters: Characters, breaks: np.ndarray | None = None) -> np.ndarray:
    """Sorted positions, each text's start among them. A sentence begins with the space before it.

    No capital is needed after a stop, so that text in lower case has sentences too.
    """
    if breaks is None:
        breaks = find_breaks(characters)
    classes = characters.classes
    symbols = np.flatnonzero(classes == SYMBOL)
    stops = symbols[characters.is_one_of(symbols, STOPS + UNSPACED_STOPS)]
    ends = stops + 1
    for _ in range(_MOST_CLOSERS):
        ends += characters.is_one_of(ends, _CLOSERS)

    # As in: "Why?" she asked.
    goes_on = (ends > stops + 1) & (classes.take(ends + 1, mode="clip") == LETTER)
    is_spaced = (classes[ends] == SPACE) & ~goes_on
    is_unspaced = characters.is_one_of(stops, UNSPACED_STOPS)
    is_unspaced &= ~characters.is_one_of(ends, UNSPACED_STOPS)
    is_end = (is_spaced | is_unspaced) & ~_abbreviates(characters, stops)

    texts = characters.text_offsets
    found = np.concatenate([ends[is_end], breaks])
    # Nothing begins at a text's closing character.
    closes_text = mask_of(texts[1:] - 1, len(classes))
    return union(found[~closes_text[found]], texts[:-1])


def _abbreviates(characters: Characters, stops: np.ndarray) -> np.ndarray:
    """Whether each stop closes an initial, an ordinal number or a common abbreviation."""
    classes, starts = characters.classes, stops.copy()
    for _ in range(_LONGEST_ABBREVIATION + 1):
        starts -= classes[starts - 1] >= LETTER
    words = pc.ascii_lower(characters.slices(starts, stops))
    is_listed = pc.is_in(words, pa.array(_ABBREVIATIONS.split(), words.type))
    lengths = stops - starts
    is_short = (lengths == 1) | ((lengths == 2) & (classes[starts] == DIGIT))
    is_clitic = characters.is_one_of(starts - 1, "'’")
    abbreviates = (is_short & ~is_clitic) | is_listed.to_numpy(zero_copy_only=False)
    return abbreviates & characters.is_one_of(stops, ".")
