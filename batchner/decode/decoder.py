"""From logits to tagged words and entities, at their places in the stored text."""

import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from batchner.decode.pooling import Pooling
from batchner.decode.viterbi import join_neighbours, likeliest_tags
from batchner.ragged import mask_of, union
from batchner.text.characters import UNSPACED, Characters
from batchner.text.preprocessor import Preprocessed
from batchner.text.spans import Spans
from batchner.text.tokens import Tokens
from batchner.text.words import SUBWORD, WORD

# A mention with this score keeps its type, whatever the others have.
_SURE = 0.99
# The score that one mention of the winning type needs, for others to follow it.
_CONVINCING = 0.95
# A capital that was only guessed makes many an ordinary word look somewhat like a name.
_LEAST_SCORE_IF_RECASED = 0.8


@dataclass(frozen=True)
class Decoder:
    pooling: Pooling
    #: "viterbi" or "argmax".
    search: str = "viterbi"
    min_score: float = 0.0
    #: Leave out entities whose tags the scheme does not allow.
    strict: bool = False

    def for_whole_words(self) -> "Decoder":
        if self.pooling.aggregation != "token":
            return self
        return replace(self, pooling=replace(self.pooling, aggregation="first"))

    def __call__(
        self, text: Preprocessed, tokens: Tokens, logits: np.ndarray, words: bool = False
    ) -> tuple[Spans, Spans | None]:
        """The entities and, if asked for, the tagged words."""
        tags = self.pooling.tags
        units, opens_span, text_offsets = self._tagged_units(text, tokens, logits)
        in_entity = tags.is_entity[units.labels]
        firsts = np.flatnonzero(in_entity & opens_span)
        lasts = np.flatnonzero(in_entity & np.roll(opens_span, -1))
        sums = np.add.reduceat(units.scores * in_entity, firsts, dtype=np.float64)
        means = (sums / (lasts + 1 - firsts)).astype(np.float32)
        types = tags.type_of[units.labels[firsts]]
        entities = Spans(units.starts[firsts], units.ends[lasts], types, means, tags.types)
        is_kept = means >= self.min_score
        if self.strict:
            is_kept &= tags.is_well_formed(units.labels[firsts], units.labels[lasts])

        if "entities" in text.cleaning:
            owners = np.searchsorted(text_offsets, firsts, "right")
            types = tidied_types(entities, owners, text.view.characters)
            types[rests_on_a_guess(entities, text.view.recased)] = -1
            entities = replace(entities, labels=types)
            unit_types = np.repeat(types, lasts + 1 - firsts)
            units.labels[in_entity] = tags.with_type[units.labels[in_entity], unit_types]
            is_kept &= types >= 0
        entities = text.view.to_stored(entities.picked(is_kept))
        if not words:
            return entities, None
        return entities, text.view.to_stored(self._as_words(text, tokens, units))

    def _tagged_units(
        self, text: Preprocessed, tokens: Tokens, logits: np.ndarray
    ) -> tuple[Spans, np.ndarray, np.ndarray]:
        """The units that are not blank, which of them open a span, and where each text's begin."""
        tags, view = self.pooling.tags, text.view
        units, scores = self.pooling(text, tokens, logits)
        opens_text = mask_of(units.text_offsets, len(units))
        if self.search == "viterbi":
            path, probabilities = likeliest_tags(scores, opens_text, tags)
            if self.pooling.prefers_words and "entities" in text.cleaning:
                join_neighbours(path, scores, opens_text, tags)
        else:
            path = scores.argmax(axis=1)
            probabilities = np.exp(scores[np.arange(len(path)), path])
        opens_span = tags.span_starts(path, opens_text)

        starts, ends = text.words.trimmed(units.starts, units.ends)
        inked = np.flatnonzero(starts < ends)
        spans = Spans(starts, ends, path, probabilities, tags.labels).picked(inked)
        opens_inked = np.diff(np.cumsum(opens_span)[inked], prepend=0) > 0
        barriers = np.searchsorted(spans.starts, np.append(view.breaks, view.gaps))
        opens_inked |= mask_of(barriers, len(inked)) & ~tags.is_postal[spans.labels]
        # Where that has moved the edge of a span, the tags follow.
        moved = opens_inked & ~opens_span[inked]
        spans.labels[moved] = tags.as_first[spans.labels[moved]]
        moved = np.roll(opens_inked, -1) & ~np.roll(opens_span, -1)[inked]
        spans.labels[moved] = tags.as_last[spans.labels[moved]]
        return spans, opens_inked, np.searchsorted(inked, units.text_offsets)

    def _as_words(self, text: Preprocessed, tokens: Tokens, units: Spans) -> Spans:
        """A unit may hold several tokens, and in Chinese or Thai a token several words."""
        tags = self.pooling.tags
        if self.pooling.aggregation == "token":
            cuts = tokens.starts[(tokens.boundaries == SUBWORD) & (tokens.starts < tokens.ends)]
        else:
            cuts = np.flatnonzero(text.words.boundaries == WORD)
        if not len(units.starts):
            return units
        starts = union(units.starts, cuts[cuts > units.starts[0]])
        whole = np.searchsorted(units.starts, starts, "right") - 1
        starts, ends = text.words.trimmed(
            starts, np.minimum(units.ends[whole], np.append(starts[1:], units.ends[-1]))
        )
        labels = units.labels[whole]
        labels = np.where(starts > units.starts[whole], tags.as_not_first[labels], labels)
        labels = np.where(ends < units.ends[whole], tags.as_not_last[labels], labels)
        return Spans(starts, ends, labels, units.scores[whole], tags.labels).picked(starts < ends)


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
