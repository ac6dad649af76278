"""Labelled stretches of text, as flat arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from batchner.columns import entities_type
from batchner.text.characters import Characters


@dataclass(frozen=True)
class Spans:
    """Positions are those of their `Characters`. A finder's are in the order of their starts."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    label_names: tuple[str, ...]
    #: The name to group each one by, or null while it has none.
    names: pa.Array | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @classmethod
    def labelled(cls, label: str, starts: np.ndarray, ends: np.ndarray) -> "Spans":
        """Those of a rule, which is certain."""
        return cls(starts, ends, np.zeros(len(starts), int), np.ones(len(starts), "f4"), (label,))

    @classmethod
    def joined(cls, several: Sequence["Spans"]) -> "Spans":
        """One after the other, under one set of labels."""
        label_names = tuple(dict.fromkeys(name for each in several for name in each.label_names))
        numbers = {name: number for number, name in enumerate(label_names)}
        columns = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))]
        for each in several:
            renumbered = np.array([numbers[name] for name in each.label_names], int)
            columns.append((each.starts, each.ends, renumbered[each.labels], each.scores))
        starts, ends, labels, scores = map(np.concatenate, zip(*columns, strict=True))
        names = None
        if any(each.names is not None for each in several):
            names = pa.concat_arrays(
                [each.names or pa.nulls(len(each), pa.string()) for each in several]
            )
        return cls(starts, ends, labels, scores, label_names, names)

    def has_label(self, wanted: Collection[str]) -> np.ndarray:
        return np.array([name in wanted for name in self.label_names], bool)[self.labels]

    def texts_in(self, characters: Characters) -> np.ndarray:
        """The text that each lies in."""
        return characters.text_at(self.starts)

    def moved(self, characters: Characters, origins: np.ndarray) -> "Spans":
        """The same spans, if each text of `characters` began at its origin."""
        shifts = (origins - characters.text_offsets[:-1])[self.texts_in(characters)]
        return replace(self, starts=self.starts + shifts, ends=self.ends + shifts)

    def picked(self, rows: np.ndarray) -> "Spans":
        columns = (self.starts, self.ends, self.labels, self.scores)
        starts, ends, labels, scores = (column[rows] for column in columns)
        names = self.names and self.names.take(np.arange(len(self))[rows])
        return Spans(starts, ends, labels, scores, self.label_names, names)

    def sorted(self) -> "Spans":
        return self.picked(np.argsort(self.starts, kind="stable"))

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
        if self.names is not None:
            fields.append(self.names)
        kind = entities_type(names=self.names is not None)
        spans = pa.StructArray.from_arrays(fields, fields=list(kind.value_type))
        return pa.ListArray.from_arrays(offsets.astype(np.int32), spans, kind, mask=is_null)
