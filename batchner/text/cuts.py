"""Where a long text may be cut."""

import numpy as np

from batchner.text.characters import Characters
from batchner.text.html_edits import html_edits


def past_markup(cuts: np.ndarray, characters: Characters) -> np.ndarray:
    """A cut inside a tag, comment or script moves to its end: the rest would be read as prose."""
    if not len(cuts):
        return cuts
    edits = html_edits(characters)
    starts, ends, _, _ = edits[np.argsort(edits[:, 0])].T
    reach = np.append(0, np.maximum.accumulate(ends))
    return np.unique(np.maximum(cuts, reach[np.searchsorted(starts, cuts)]))
