import numpy as np
import pyarrow as pa
import pytest

from batchner.decode.decoder import rests_on_a_guess, tidied_types
from batchner.text.characters import Characters
from batchner.text.spans import Spans


def tidied(*mentions):
    """Each mention is a document, a spelling, a type and a score."""
    documents, spellings, types, scores = zip(*mentions, strict=True)
    characters = Characters.of(pa.array(spellings))
    starts, ends = characters.text_offsets[:-1], characters.text_offsets[1:] - 1
    entities = Spans(starts, ends, np.array(types), np.array(scores), ("A", "B"))
    return tidied_types(entities, np.array(documents), characters).tolist()


def test_an_unsure_mention_follows_the_surer_ones_of_its_own_document():
    mentions = [(0, "Le Mans", 0, 0.97), (0, "Le\nMans", 1, 0.6), (0, "Le", 1, 0.6)]
    assert tidied(*mentions, (1, "Le Mans", 1, 0.6)) == [0, 0, 1, 1]


@pytest.mark.parametrize(("score", "others"), [(0.995, 0.999), (0.6, 0.9)])
def test_a_mention_keeps_its_type_if_it_is_sure_or_no_other_is(score, others):
    assert tidied((0, "Oslo", 1, score), *[(0, "Oslo", 0, others)] * 2) == [1, 0, 0]


def test_punctuation_is_no_entity():
    assert tidied((0, "”", 0, 1.0), (0, "- |", 0, 1.0), (0, "€", 0, 1.0)) == [-1, -1, 0]


def test_an_entity_whose_case_was_guessed_needs_a_higher_score():
    starts, scores = np.array([0, 5, 10]), np.array([0.6, 0.9, 0.6])
    entities = Spans(starts, starts + 4, np.zeros(3, int), scores, ("A",))
    assert rests_on_a_guess(entities, np.array([0, 5, 14])).tolist() == [True, False, False]
