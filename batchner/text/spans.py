"""Labelled stretches of text, as flat arrays."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchner.columns import SPAN, SPANS
from batchner.text.characters import Characters


@dataclass(frozen=True)
class Spans:
    """In text order. Positions are those of their `Characters`."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    label_names: tuple[str, ...]

    def picked(self, rows: np.ndarray) -> "Spans":
        columns = (self.starts, self.ends, self.labels, self.scores)
        starts, ends, labels, scores = (column[rows] for column in columns)
        return Spans(starts, ends, labels, scores, self.label_names)

    def by_text(self, characters: Characters, is_null: pa.Array) -> pa.Array:
        offsets = np.searchsorted(self.starts, characters.text_offsets)
        origins = np.repeat(characters.text_offsets[:-1], np.diff(offsets))
        fields = [
            (self.starts - origins).astype(np.int32),
            (self.ends - origins).astype(np.int32),
            pa.array(self.label_names, pa.string()).take(self.labels),
            characters.slices(self.starts, self.ends).cast(pa.string()),
            self.scores.astype(np.float32),
        ]
        spans = pa.StructArray.from_arrays(fields, fields=list(SPAN))
        return pa.ListArray.from_arrays(offsets.astype(np.int32), spans, SPANS, mask=is_null)
