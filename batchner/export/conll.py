"""CoNLL: a word and its IOB2 tag on each line, and a blank line after each sentence."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.export.sentences import PlacedEntities
from batchner.ragged import mask_of, ranges
from batchner.report.documents import Documents
from batchner.text.view import without_markup
from batchner.text.words import WORD, find_words

_OPENINGS = pa.array(["", "-DOCSTART-\tO\n\n"], pa.large_string())


def conll_lines(documents: Documents) -> pa.Array:
    texts = documents.texts
    stored = PlacedEntities.of(texts)
    # The words are read as they stand, and no model should learn from tags.
    opens_with_tag = stored.characters.is_one_of(stored.starts, "<")
    view = without_markup(stored.characters, sparing=stored.starts + opens_with_tag)
    placed = PlacedEntities(view.characters, *map(view.from_stored, (stored.starts, stored.ends)))
    sentences = view.from_stored(stored.sentence_starts())
    starts, ends = _words(placed)

    # 0 is O; then B- and I- for each label in turn.
    labels = texts.spans.field("label").dictionary_encode()
    firsts, stops = np.searchsorted(starts, placed.starts), np.searchsorted(starts, placed.ends)
    tags = np.zeros(len(starts), np.int32)
    inside = 2 * labels.indices.to_numpy() + 2
    tags[ranges(firsts, stops - firsts)] = np.repeat(inside, stops - firsts)
    tags[firsts[firsts < stops]] -= 1
    types = (" ".join(label.split()) for label in labels.dictionary.to_pylist())
    names = ["O", *(f"{prefix}-{name}" for name in types for prefix in "BI")]

    closings = [f"\t{name}{end}" for name in names for end in ("\n", "\n\n")]
    opens_sentence = mask_of(np.searchsorted(starts, sentences), len(starts))
    first_texts = np.flatnonzero(np.diff(texts.rows, prepend=-1))
    first_words = np.searchsorted(starts, placed.characters.text_offsets[first_texts])
    return pc.binary_join_element_wise(
        _OPENINGS.take(mask_of(first_words, len(starts)).view(np.uint8)),
        placed.characters.slices(starts, ends),
        pa.array(closings, pa.large_string()).take(2 * tags + np.roll(opens_sentence, -1)),
        _OPENINGS[0],
    )


def _words(placed: PlacedEntities) -> tuple[np.ndarray, np.ndarray]:
    """The annotator's words, cut where an entity begins or ends inside one."""
    words = find_words(placed.characters)
    begins = words.boundaries == WORD
    begins[placed.starts] = begins[placed.ends] = True
    changes = np.zeros(len(begins) + 1, np.int8)
    changes[words.starts] += 1
    changes[words.ends] -= 1
    in_word = np.cumsum(changes[:-1], dtype=np.int8).view(bool)
    goes_on = in_word & ~begins
    return np.flatnonzero(in_word & begins), np.flatnonzero(in_word[:-1] & ~goes_on[1:]) + 1
