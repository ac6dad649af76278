"""What a job writes for the rows that it reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from batchner.columns import SPANS, WORDS_COLUMN, entities_type
from batchner.corpus.column_paths import added_fields
from batchner.corpus.records import Chunk
from batchner.corpus.schema import fold
from batchner.errors import UsageError
from batchner.options import Options
from batchner.output.footer import ENTITIES, WORDS, Column, Layout
from batchner.progress import OnBatch

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotator


class Product(Protocol):
    """It travels to every worker, so it must pickle."""

    #: Whether nothing of the input may be stored but the rows: no rejected bytes, and no paths.
    is_private: ClassVar[bool] = False
    #: The environment variables that a worker on another machine needs.
    environment: ClassVar[tuple[str, ...]] = ()

    def settings(self) -> dict[str, Any]:
        """Its options that change results, by name."""

    def columns(self, options: Options, text_columns: Sequence[str]) -> list[Column]:
        """Those that it adds."""

    def make(
        self, annotator: "Annotator", chunks: Sequence[Chunk], layout: Layout, on_batch: OnBatch
    ) -> tuple[list[pa.Table], Counter[str]]:
        """The rows to write for each chunk, and what the summary should count."""


@dataclass(frozen=True)
class Entities(Product):
    """The input's rows with their entities."""

    output_column: str = "entities"

    def settings(self) -> dict[str, Any]:
        return {"output_column": self.output_column}

    def columns(self, options: Options, text_columns: Sequence[str]) -> list[Column]:
        name = fold(self.output_column)
        if not name or (options.words and name == WORDS_COLUMN):
            raise UsageError(f"--output-column cannot be {self.output_column!r}. Choose another.")
        results = [(ENTITIES, self.output_column, entities_type(options.names))]
        if options.words:
            results.append((WORDS, WORDS_COLUMN, SPANS))
        return [
            Column(field.name, kind, text_column, field.type)
            for kind, name, spans in results
            for text_column, field in zip(
                text_columns, added_fields(text_columns, name, spans), strict=True
            )
        ]

    def make(
        self, annotator: "Annotator", chunks: Sequence[Chunk], layout: Layout, on_batch: OnBatch
    ) -> tuple[list[pa.Table], Counter[str]]:
        texts, rows = texts_of(chunks)
        found = annotator.annotate_buffer(texts, on_batch, annotator.options.words, rows)
        results = [found.entities] if found.words is None else [found.entities, found.words]
        tables, start = [], 0
        for chunk in chunks:
            count = len(chunk.texts)
            nested = [c for each in results for c in chunk.row_texts.nest(each.slice(start, count))]
            # A job's own columns come first; any others are those of earlier settings.
            added = {each.name: values for each, values in zip(layout.added, nested, strict=False)}
            tables.append(layout.table(chunk.table, added))
            start += count
        return tables, found.counts + Counter(entities=len(found.entities.flatten()))


def texts_of(chunks: Sequence[Chunk]) -> tuple[pa.Array, np.ndarray]:
    """All the texts of the chunks, and for each the number of its row among them."""
    firsts = np.cumsum([0, *(len(chunk.table) for chunk in chunks)])
    rows = [chunk.row_texts.rows + first for chunk, first in zip(chunks, firsts, strict=False)]
    texts = pa.chunked_array([chunk.texts for chunk in chunks], pa.large_string())
    return texts.combine_chunks(), np.concatenate([np.empty(0, np.int64), *rows])
