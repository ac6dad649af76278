"""A model works through texts a portion at a time: its arrays are fifty times their size."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from batchner.annotator.texts import buffer_slices
from batchner.finders.finder import Finder, Findings
from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.html_edits import past_markup
from batchner.text.spans import Spans

PIECE_CHARACTERS = 128 << 10
# Where a cut does least harm, best first.
_SEAMS = ("\n\n", "\n\r\n", "</p>", ".\n", ". ", "。", "\n", " ")


@dataclass
class InPieces:
    """A finder that is given `portion` characters at once, and long texts in pieces."""

    finder: Finder
    portion: int

    def __post_init__(self) -> None:
        self.types = self.finder.types

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Findings:
        entities, tagged, counts = [], [], Counter[str]()
        for portion, origins in portions_of(characters, self.portion):
            part = len(portion.code_points) / len(characters.code_points)
            found = self.finder.find(portion, scaled(on_batch, part), words)
            entities.append(found.entities.moved(portion, origins))
            if found.words is not None:
                tagged.append(found.words.moved(portion, origins))
            counts += found.counts
        return Findings(Spans.joined(entities), Spans.joined(tagged) if words else None, counts)


def scaled(on_batch: OnBatch, part: float) -> OnBatch:
    """For work that is only a part of the whole."""
    return lambda tokens, share: on_batch(tokens, share * part)


def portions_of(characters: Characters, size: int) -> Iterator[tuple[Characters, np.ndarray]]:
    """About `size` characters at a time, as texts and pieces of texts, with where each starts."""
    starts, ends = pieces_of(characters)
    portions = buffer_slices(ends - starts + 1, size)
    if len(portions) == 1 and len(starts) == len(characters.text_offsets) - 1:
        yield characters, starts
        return
    for rows in portions:
        yield Characters.of(characters.slices(starts[rows], ends[rows])), starts[rows]


def pieces_of(characters: Characters) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends. Where a text is cut depends only on that text."""
    starts, ends = characters.text_offsets[:-1], characters.text_offsets[1:] - 1
    positions = []
    for row in np.flatnonzero(ends - starts > PIECE_CHARACTERS):
        position, half = starts[row], PIECE_CHARACTERS // 2
        while ends[row] - position > PIECE_CHARACTERS:
            position += half
            stretch = characters.code_points[position : position + half]
            position += _last_seam(str(stretch.astype("<u4").data, "utf-32-le"))
            positions.append(position)
    cuts = past_markup(np.array(positions, int), characters)
    return np.sort(np.append(starts, cuts)), np.sort(np.append(ends, cuts))


def _last_seam(stretch: str) -> int:
    for seam in _SEAMS:
        if (position := stretch.rfind(seam)) >= 0:
            return position + len(seam)
    return len(stretch)
