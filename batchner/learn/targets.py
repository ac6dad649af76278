"""From gold spans to a label for every token, in the windows that the annotator would cut."""

from collections.abc import Sequence

import numpy as np

from batchner.learn.batching import TrainingWindows
from batchner.learn.flat_examples import FlatExamples
from batchner.model.batches import frame
from batchner.ragged import ranges
from batchner.text.preprocessor import Prepared
from batchner.text.tokens import Tokenizer
from batchner.text.words import JOINT, SUBWORD

# The aggregation "first" never reads later subwords. The others and transformers' pipeline do.
_LATER_SUBWORD_WEIGHT = 0.25


def labels_for(types: Sequence[str]) -> list[str]:
    return ["O", *(f"{prefix}-{name}" for name in sorted(types) for prefix in "BI")]


def token_labels(
    flat: FlatExamples, text: Prepared, labels: Sequence[str], aggregation: str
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
    tokenizer: Tokenizer, text: Prepared, targets: np.ndarray, aggregation: str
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


def _speaks_for_a_unit(text: Prepared, aggregation: str) -> np.ndarray:
    return text.tokens.boundaries >= (SUBWORD if aggregation == "token" else JOINT)
