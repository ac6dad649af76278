"""Annotated documents, read from an output one part at a time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from batchner.columns import WORDS_COLUMN
from batchner.corpus.columns import find_text_path, text_values
from batchner.errors import BatchnerError, UsageError
from batchner.output.footer import Part
from batchner.output.location import Output
from batchner.report.selection import Selection


@dataclass(frozen=True)
class Document:
    #: Its row in the whole output, from 0, and the input file that it came from.
    index: int
    source: str
    #: None where the text is null, and where it was not kept.
    text: str | None
    #: Arrays of spans, or None for a null text.
    entities: pa.StructArray | None
    words: pa.StructArray | None

    def narrowed(self, selection: Selection) -> "Document":
        if self.entities is None:
            return self
        return replace(self, entities=self.entities.filter(selection.mask(self.entities)))

    def only(self, start: int) -> "Document":
        """With just the entity that begins at `start`."""
        assert self.entities is not None
        return replace(
            self, entities=self.entities.filter(self.entities.field("start").to_numpy() == start)
        )


class Stored:
    """The parts that an output held when it was opened."""

    def __init__(self, path: str, state_dir: str | None = None) -> None:
        with reading(path):
            self.output = Output(path, state_dir)
            self.parts = self.output.store.parts()
        if not self.parts:
            raise UsageError(
                f"{path} holds no finished batchner output. Give the path that followed -o."
            )
        self._firsts = [0, *accumulate(part.footer.rows for part in self.parts)]

    def matching(self, selection: Selection) -> Iterator[Document]:
        """In order, each with only the entities selected."""
        for part, first in zip(self.parts, self._firsts, strict=False):
            table = self._read(part)
            rows = selection.rows(table[part.footer.layout.added[0].name])
            yield from (each.narrowed(selection) for each in _documents(part, table, first, rows))

    def at(self, indices: Iterable[int]) -> Iterator[Document]:
        """In order, each once."""
        by_part = groupby(sorted(set(indices)), lambda index: bisect_right(self._firsts, index) - 1)
        for number, wanted in by_part:
            part, first = self.parts[number], self._firsts[number]
            rows = [index - first for index in wanted]
            yield from _documents(part, self._read(part), first, rows)

    def _read(self, part: Part) -> pa.Table:
        with reading(f"{part.name} in {self.output.path}"):
            return self.output.store.read(part)


@contextmanager
def reading(place: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, *errors) as error:
        raise BatchnerError(
            f"Cannot read {place}: {str(error).strip()}. Check that you may read it and that no "
            "run is rewriting it. Delete a damaged part, and annotate will make it again."
        ) from error


def _documents(part: Part, table: pa.Table, first: int, rows: Iterable[int]) -> Iterator[Document]:
    footer = part.footer
    segment_ends = np.cumsum([segment.rows for segment in footer.segments])
    for row in rows:
        segment = footer.segments[np.searchsorted(segment_ends, row, "right")]
        record = table.slice(row, 1)
        yield Document(
            first + row,
            segment.source.name,
            _text(record, footer.layout.inputs, footer.layout.added[0].text_column),
            record[footer.layout.added[0].name][0].values,
            record[WORDS_COLUMN][0].values
            if WORDS_COLUMN in record.column_names[len(footer.layout.inputs) :]
            else None,
        )


def _text(record: pa.Table, inputs: pa.Schema, column: str) -> str | None:
    try:
        path = find_text_path(inputs, column)
    except UsageError:
        return None  # --keep-columns left it out
    text: str | None = text_values(record, path)[0].as_py()
    return text
