"""Examples as the flat arrays that the annotator works on, and its spans back by example."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
import pyarrow as pa

from batchner.learn.gold.examples import Example, Span
from batchner.text.characters import Characters
from batchner.text.preprocessor import Preprocessed
from batchner.text.spans import Spans
from batchner.text.words import JOINT, SUBWORD, WORD, Words


@dataclass(frozen=True)
class FlatExamples:
    examples: Sequence[Example]
    characters: Characters

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "FlatExamples":
        return cls(examples, Characters.of(example_texts(examples)))

    def given_words(self) -> Words | None:
        """The gold's own words, if all examples have them."""
        given = [example.words for example in self.examples if example.words is not None]
        if len(given) < len(self.examples):
            return None
        return Words.given(self.characters, *self._edges(given))

    def span_edges(self) -> tuple[np.ndarray, np.ndarray]:
        return self._edges([[span[:2] for span in example.spans] for example in self.examples])

    def cuts_a_unit(self, text: Preprocessed, aggregation: str) -> np.ndarray:
        """For each gold span, whether whole words, or tokens under "token", cannot give it."""
        starts, ends = map(text.view.from_stored, self.span_edges())
        tokens = text.tokens
        # A word parts before a name, as in "anti-|Trump".
        least_start, least_end = (SUBWORD, SUBWORD) if aggregation == "token" else (JOINT, WORD)
        unit_starts = tokens.starts[tokens.boundaries >= least_start]
        unit_ends = np.append(text.words.ends, tokens.starts[tokens.boundaries >= least_end])
        return ~(np.isin(starts, unit_starts) & np.isin(ends, unit_ends))

    def cut_units(self, text: Preprocessed, aggregation: str) -> list[str]:
        """The place and text of each gold span that `cuts_a_unit`."""
        owned = ((example, span) for example in self.examples for span in example.spans)
        return [
            f"{example.place} {example.text[span.start : span.end]!r}"
            for example, span in compress(owned, self.cuts_a_unit(text, aggregation))
        ]

    def spans_by_example(self, spans: Spans) -> list[list[Span]]:
        bounds, origins = self._owners(spans.starts)
        labels = (spans.label_names[label] for label in spans.labels.tolist())
        edges = (spans.starts - origins).tolist(), (spans.ends - origins).tolist()
        all_spans = list(map(Span, *edges, labels))
        return [all_spans[first:end] for first, end in pairwise(bounds.tolist())]

    def ends_by_example(self, words: Spans | Words) -> list[np.ndarray]:
        bounds, origins = self._owners(words.starts)
        return np.split(words.ends - origins, bounds[1:-1])

    def _owners(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bounds = np.searchsorted(starts, self.characters.text_offsets)
        return bounds, np.repeat(self.characters.text_offsets[:-1], np.diff(bounds))

    def _edges(self, pairs: Sequence[Sequence[tuple[int, int]]]) -> tuple[np.ndarray, np.ndarray]:
        edges = np.array([pair for each in pairs for pair in each], np.int64).reshape(-1, 2)
        origins = np.repeat(self.characters.text_offsets[:-1], [len(each) for each in pairs])
        return edges[:, 0] + origins, edges[:, 1] + origins


def example_texts(examples: Sequence[Example]) -> pa.Array:
    return pa.array([example.text for example in examples], pa.large_string())
