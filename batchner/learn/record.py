"""How a trained model reads text: chosen from the gold, and recorded in its checkpoint."""

from dataclasses import dataclass, replace

import numpy as np

from batchner.decode.mentions import tidied_types
from batchner.learn.flat_examples import FlatExamples
from batchner.text.preprocessor import Preprocessor
from batchner.text.spans import Spans
from batchner.text.tokens import Tokenizer
from batchner.text.view import CLEANING, clean

SCHEME = "iob2"
# What gets a tag, as a word rule and an aggregation, longest first.
_UNITS = (
    ("compound", "first"),
    ("unhyphenated", "first"),
    ("plain", "first"),
    ("plain", "token"),
    ("characters", "token"),
)
# Longer units tag better, which is worth this share of spans that they cannot match.
_TOLERATED_MISSES = 0.005
# The share of spans that may have another type than one spelt alike in the same text.
_TOLERATED_VOTES = 0.05
_MOST_RECASED = 0.25
_SHORTEST_WINDOW = 64


@dataclass(frozen=True)
class Record:
    scheme: str
    #: In tokens, special ones included.
    window: int
    word_rule: str
    reading: str
    aggregation: str
    cleaning: tuple[str, ...]

    def preprocessor(self, tokenizer: Tokenizer) -> Preprocessor:
        """That of an annotator with default options."""
        return Preprocessor(
            tokenizer, self.reading, self.word_rule, self.cleaning, self.window, overlap=None
        )


def choose_record(flat: FlatExamples, tokenizer: Tokenizer, longest_window: int) -> Record:
    """The way of reading under which the model can give the gold's spans as they are."""
    cleaning: tuple[str, ...] = ()
    for step in CLEANING:
        if _suits(step, cleaning, flat, tokenizer):
            cleaning = (*cleaning, step)
    candidates = []
    for word_rule, aggregation in _UNITS:
        record = Record(SCHEME, longest_window, word_rule, "words", aggregation, cleaning)
        text = record.preprocessor(tokenizer)(flat.characters)
        # A model tags best in windows no longer than the texts that it learnt from.
        needed = int(np.diff(text.tokens.text_offsets).max()) + tokenizer.special_count
        window = min(max(needed, _SHORTEST_WINDOW), longest_window)
        misses = flat.cuts_a_unit(text, aggregation).mean()
        candidates.append((misses, replace(record, window=window)))
        if misses == 0:
            break
    tolerated = min(misses for misses, _ in candidates) + _TOLERATED_MISSES
    return next(record for misses, record in candidates if misses <= tolerated)


def _suits(step: str, earlier: tuple[str, ...], flat: FlatExamples, tokenizer: Tokenizer) -> bool:
    """Whether this step, after the `earlier` ones, leaves every gold span to be found."""
    stored, (starts, ends) = flat.characters, flat.span_edges()
    if step == "entities":
        labels = [span.label for example in flat.examples for span in example.spans]
        names, types = np.unique(labels, return_inverse=True)
        unsure_scores = np.linspace(0.5, 0.6, len(types))
        gold = Spans(starts, ends, types, unsure_scores, tuple(names))
        documents = stored.text_at(starts)
        tidied = tidied_types(gold, documents, stored)
        return bool((tidied >= 0).all() and (tidied != types).mean() <= _TOLERATED_VOTES)
    if step == "case":
        view = clean(stored, (step,), tokenizer)
        sentences = view.sentences
        # Gold that is written in one case is what the model will meet, too.
        recased = np.unique(np.searchsorted(sentences, view.recased, "right"))
        return len(recased) <= _MOST_RECASED * len(sentences)
    view = clean(stored, (*earlier, step), tokenizer)
    return not view.damages(starts, ends).any()
