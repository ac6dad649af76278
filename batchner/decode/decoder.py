"""From logits to tagged words and entities, at their places in the stored text."""

from dataclasses import dataclass, replace

import numpy as np

from batchner.decode.mentions import rests_on_a_guess, tidied_types
from batchner.decode.pooling import Pooling
from batchner.decode.viterbi import join_neighbours, likeliest_path
from batchner.ragged import mask_of, union
from batchner.text.preprocessor import Prepared
from batchner.text.spans import Spans
from batchner.text.tokens import Tokens
from batchner.text.words import SUBWORD, WORD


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
        self, text: Prepared, tokens: Tokens, logits: np.ndarray, words: bool = False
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
        self, text: Prepared, tokens: Tokens, logits: np.ndarray
    ) -> tuple[Spans, np.ndarray, np.ndarray]:
        """The units that are not blank, which of them open a span, and where each text's begin."""
        tags, view = self.pooling.tags, text.view
        units, scores = self.pooling(text, tokens, logits)
        opens_text = mask_of(units.text_offsets, len(units))
        if self.search == "viterbi":
            path, probabilities = likeliest_path(scores, opens_text, tags)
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

    def _as_words(self, text: Prepared, tokens: Tokens, units: Spans) -> Spans:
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
