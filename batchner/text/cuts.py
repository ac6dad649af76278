"""Where a long text may be cut."""

import numpy as np

from batchner.text.characters import Characters
from batchner.text.markup import html_edits


def past_markup(cuts: np.ndarray, characters: Characters) -> np.ndarray:
    """A cut inside a tag, comment or script moves to its end: the rest would be read as prose."""
    if not len(cuts):
        return cuts
    edits = html_edits(characters.text, keep_addresses=False)
    edges = np.fromiter((edit[:2] for edit in edits), np.dtype((np.int64, 2)))
    starts, ends = edges[np.argsort(edges[:, 0])].T
    reach = np.append(0, np.maximum.accumulate(ends))
    return np.unique(np.maximum(cuts, reach[np.searchsorted(starts, cuts)]))
