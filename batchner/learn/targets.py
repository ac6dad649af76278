"""How a model is to read text, chosen from the gold, and what it is taught for each token."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from batchner.decode.decoder import tidied_types
from batchner.learn.flat_examples import FlatExamples
from batchner.learn.gold.examples import Example
from batchner.model.batches import frame
from batchner.ragged import ranges
from batchner.text.preprocessor import Preprocessed, Preprocessor
from batchner.text.spans import Spans
from batchner.text.tokens import Tokenizer
from batchner.text.view import CLEANING, clean
from batchner.text.words import JOINT, SUBWORD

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

# The aggregation "first" never reads later subwords. The others and transformers' pipeline do.
_LATER_SUBWORD_WEIGHT = 0.25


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


@dataclass(frozen=True)
class TrainingWindows:
    """Windows end to end, special tokens included."""

    ids: np.ndarray
    offsets: np.ndarray
    #: For each token, its share in the loss. 0 or False masks it.
    weights: np.ndarray
    #: For each token a label id, or a row of label probabilities.
    targets: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for values in (self.ids, self.offsets, self.weights, self.targets):
            digest.update(np.ascontiguousarray(values).data)
        return digest.digest()


def labels_for(types: Sequence[str]) -> list[str]:
    return ["O", *(f"{prefix}-{name}" for name in sorted(types) for prefix in "BI")]


def token_labels(
    flat: FlatExamples, text: Preprocessed, labels: Sequence[str], aggregation: str
) -> np.ndarray:
    """B- on a span's first token and I- on all its others, so no part of a name is taught as O.

    A span that starts inside a unit takes in that unit's first token, which speaks for it.
    """
    tokens = text.tokens
    id_of = {label: index for index, label in enumerate(labels)}
    names = [span.label for example in flat.examples for span in example.spans]
    starts, ends = map(text.view.from_stored, flat.span_edges())
    firsts = np.searchsorted(tokens.ends, starts, "right")
    stops = np.searchsorted(tokens.starts, ends)
    has_tokens = firsts < stops
    unit_firsts = np.flatnonzero(_speaks_for_a_unit(text, aggregation))
    firsts = unit_firsts[np.searchsorted(unit_firsts, firsts, "right") - 1]
    # Two spans may share a unit, which the earlier keeps.
    firsts[1:] = np.maximum(firsts[1:], stops[:-1])
    lengths = np.where(has_tokens, np.maximum(stops - firsts, 0), 0)

    begin, inside = (np.array([id_of[f"{p}-{name}"] for name in names], np.int64) for p in "BI")
    targets = np.full(len(tokens), id_of["O"])
    targets[ranges(firsts, lengths)] = np.repeat(inside, lengths)
    targets[firsts[lengths > 0]] = begin[lengths > 0]
    return targets


def training_windows(
    tokenizer: Tokenizer, text: Preprocessed, targets: np.ndarray, aggregation: str
) -> TrainingWindows:
    """`targets` has a label id or a row of probabilities for each token. Each counts once."""
    tokens, windows = text.tokens, text.windows
    lengths = windows.ends - windows.starts
    ids, offsets = frame(tokens.ids, windows.starts, lengths, tokenizer.prefix, tokenizer.suffix)
    shifts = offsets[:-1] + len(tokenizer.prefix) - windows.starts
    owned_lengths = windows.own_ends - windows.own_starts
    owned = ranges(windows.own_starts, owned_lengths)
    rows = ranges(windows.own_starts + shifts, owned_lengths)
    weights = np.zeros(len(ids), np.float32)
    weights[rows] = np.where(_speaks_for_a_unit(text, aggregation)[owned], 1, _LATER_SUBWORD_WEIGHT)
    placed = np.zeros((len(ids), *targets.shape[1:]), targets.dtype)
    placed[rows] = targets[owned]
    return TrainingWindows(ids, offsets, weights, placed)


def windows_of(
    examples: Sequence[Example], tokenizer: Tokenizer, record: Record, labels: Sequence[str]
) -> TrainingWindows:
    # Raw text is what `annotate` will meet, so even pre-split gold is split by the word rule.
    flat = FlatExamples.of(examples)
    text = record.preprocessor(tokenizer)(flat.characters)
    targets = token_labels(flat, text, labels, record.aggregation)
    return training_windows(tokenizer, text, targets, record.aggregation)


def _speaks_for_a_unit(text: Preprocessed, aggregation: str) -> np.ndarray:
    return text.tokens.boundaries >= (SUBWORD if aggregation == "token" else JOINT)
