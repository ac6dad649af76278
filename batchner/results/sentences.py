"""Texts laid end to end, and cut into sentences and words that respect their entities."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.ragged import ranges, run_ends, union
from batchner.results.documents import Texts
from batchner.text.breaks import find_breaks, sentence_starts
from batchner.text.characters import Characters
from batchner.text.view import without_markup
from batchner.text.words import WORD, find_words

#: A longer sentence is a list, a table or markup, and is quoted in stretches of about this length.
LONGEST_SENTENCE = 1000
_LONGEST_WORD = 30


@dataclass(frozen=True)
class PlacedEntities:
    characters: Characters
    #: Positions among the characters.
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, texts: Texts) -> "PlacedEntities":
        """An entity of a text that was not kept lies at that text's start, without length."""
        characters = Characters.of(texts.texts)
        origins = characters.text_offsets[texts.owners]
        limits = characters.text_offsets[texts.owners + 1] - 1
        starts, ends = (texts.spans.field(name).to_numpy() + origins for name in ("start", "end"))
        return cls(characters, np.minimum(starts, limits), np.minimum(ends, limits))

    def sentence_starts(self) -> np.ndarray:
        starts = _sentence_starts_in_markup(self.characters)
        return starts[self._before_entities(starts) == starts]

    def sentences(self) -> pa.Array:
        """For each entity, the sentence that holds it."""
        starts = self._with_cuts(self.sentence_starts())
        ends = run_ends(starts, len(self.characters.code_points))
        # A text's last sentence stops short of the character that closes the text.
        ends[np.searchsorted(starts, self.characters.text_offsets[1:]) - 1] -= 1
        sentences = pc.utf8_trim_whitespace(self.characters.slices(starts, ends))
        return sentences.take(np.searchsorted(starts, self.starts, "right") - 1)

    def words(self) -> tuple[np.ndarray, np.ndarray]:
        """The annotator's words, cut where an entity begins or ends inside one."""
        words = find_words(self.characters)
        begins = words.boundaries == WORD
        begins[self.starts] = begins[self.ends] = True
        changes = np.zeros(len(begins) + 1, np.int8)
        changes[words.starts] += 1
        changes[words.ends] -= 1
        in_word = np.cumsum(changes[:-1], dtype=np.int8).view(bool)
        goes_on = in_word & ~begins
        return np.flatnonzero(in_word & begins), np.flatnonzero(in_word[:-1] & ~goes_on[1:]) + 1

    def utf16_offsets(self) -> list[np.ndarray]:
        """The starts and the ends, each within its own text, where an emoji counts as two."""
        code_points, text_offsets = self.characters.code_points, self.characters.text_offsets
        doubles = np.flatnonzero(code_points.astype(np.uint32, copy=False) > 0xFFFF)
        origins = text_offsets[np.searchsorted(text_offsets, self.starts, "right") - 1]
        return [
            edges - origins + np.searchsorted(doubles, edges) - np.searchsorted(doubles, origins)
            for edges in (self.starts, self.ends)
        ]

    def _with_cuts(self, starts: np.ndarray) -> np.ndarray:
        code_points = self.characters.code_points
        lengths = run_ends(starts, len(code_points)) - starts
        counts = (lengths - 1) // LONGEST_SENTENCE
        if not counts.any():
            return starts
        steps = np.repeat(lengths // (counts + 1), counts)
        cuts = np.repeat(starts, counts) + ranges(1, counts) * steps
        is_space = code_points[cuts[:, None] + np.arange(_LONGEST_WORD)] == ord(" ")
        cuts += is_space.argmax(axis=1)
        return union(starts, self._before_entities(cuts))

    def _before_entities(self, positions: np.ndarray) -> np.ndarray:
        """A position inside an entity moves to the entity's start."""
        following = np.searchsorted(self.ends, positions, "right")
        next_starts = np.append(self.starts, len(self.characters.code_points))[following]
        return np.minimum(positions, next_starts)


def _sentence_starts_in_markup(whole: Characters) -> np.ndarray:
    """A tag that ends a block, such as `</p>`, belongs to neither sentence."""
    view = without_markup(whole)
    if view.stored_starts is None or view.stored_ends is None:
        return sentence_starts(whole)
    visible = view.characters
    starts = sentence_starts(visible, union(find_breaks(visible), view.breaks))
    found = [whole.text_offsets[:-1], view.stored_starts[starts], view.stored_ends[view.breaks]]
    return np.unique(np.concatenate(found))
