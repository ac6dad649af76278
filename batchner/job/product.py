"""What a job writes for the rows that it reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from batchner.columns import SPANS, WORDS_COLUMN, entities_type
from batchner.corpus.column_paths import added_fields, check_text_columns
from batchner.corpus.records import Chunk
from batchner.corpus.schema import fold
from batchner.errors import UsageError
from batchner.options import LANGUAGE_COLUMN, Options
from batchner.output.footer import ENTITIES, LANGUAGE, WORDS, Column, Layout
from batchner.progress import OnBatch

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotator


class Made(NamedTuple):
    #: The rows to write for each chunk.
    tables: list[pa.Table]
    #: For the summary.
    counts: Counter[str]
    #: For each text of the chunks, the spans that were found or hidden.
    spans: pa.Array


class Product(Protocol):
    """It travels to every worker, so it must pickle."""

    #: Whether nothing of the input may be stored but the rows: no rejected bytes, and no paths.
    is_private: ClassVar[bool] = False
    #: The environment variables that a worker on another machine needs.
    environment: ClassVar[tuple[str, ...]] = ()
    #: Those of its settings that may be stored only as the job's privacy allows.
    secrets: ClassVar[tuple[str, ...]] = ()

    def settings(self) -> dict[str, Any]:
        """Its options that change results, by name."""

    def columns(self, options: Options, text_columns: Sequence[str]) -> list[Column]:
        """Those that it adds."""

    def make(
        self, annotator: "Annotator", chunks: Sequence[Chunk], layout: Layout, on_batch: OnBatch
    ) -> Made: ...


@dataclass(frozen=True)
class Entities(Product):
    """The input's rows with their entities."""

    output_column: str = "entities"

    def settings(self) -> dict[str, Any]:
        return {"output_column": self.output_column}

    def columns(self, options: Options, text_columns: Sequence[str]) -> list[Column]:
        name = fold(self.output_column)
        taken = [WORDS_COLUMN] * options.words + [LANGUAGE_COLUMN] * bool(options.languages)
        if not name or name in taken:
            raise UsageError(f"--output-column cannot be {self.output_column!r}. Choose another.")
        results = [(ENTITIES, self.output_column, entities_type(options.names))]
        if options.words:
            results.append((WORDS, WORDS_COLUMN, SPANS))
        check_text_columns(text_columns)
        columns = [
            Column(field.name, kind, text_column, field.type)
            for kind, name, spans in results
            for text_column, field in zip(
                text_columns, added_fields(text_columns, name, spans), strict=False
            )
        ]
        if options.languages:
            columns.append(Column(LANGUAGE_COLUMN, LANGUAGE, "", pa.string()))
        return columns

    def make(
        self, annotator: "Annotator", chunks: Sequence[Chunk], layout: Layout, on_batch: OnBatch
    ) -> Made:
        texts, rows = all_texts(chunks)
        found = annotator.annotate_buffer(texts, on_batch, annotator.options.words, rows)
        results = [found.entities] if found.words is None else [found.entities, found.words]
        languages = None
        if annotator.options.languages:
            languages = found.languages_by_row(rows, sum(len(chunk.table) for chunk in chunks))
        counts = found.counts + Counter(entities=len(found.entities.flatten()))
        return Made(with_results(chunks, layout, results, languages), counts, found.entities)


def with_results(
    chunks: Sequence[Chunk],
    layout: Layout,
    results: Sequence[pa.Array],
    languages: pa.Array | None = None,
) -> list[pa.Table]:
    """The chunks' rows. `results` have a value for each text, and `languages` for each row."""
    tables, first_text, first_row = [], 0, 0
    for chunk in chunks:
        texts, rows = len(chunk.texts), len(chunk.table)
        nested = [
            c for each in results for c in chunk.row_texts.nest(each.slice(first_text, texts))
        ]
        if languages is not None:
            nested.append(languages.slice(first_row, rows))
        # A job's own columns come first; any others are those of earlier settings.
        added = {each.name: values for each, values in zip(layout.added, nested, strict=False)}
        tables.append(layout.table(chunk.table, added))
        first_text, first_row = first_text + texts, first_row + rows
    return tables


def all_texts(chunks: Sequence[Chunk]) -> tuple[pa.Array, np.ndarray]:
    """All the texts of the chunks, and for each the number of its row among them."""
    firsts = np.cumsum([0, *(len(chunk.table) for chunk in chunks)])
    rows = [chunk.row_texts.rows + first for chunk, first in zip(chunks, firsts, strict=False)]
    texts = pa.chunked_array([chunk.texts for chunk in chunks], pa.large_string())
    return texts.combine_chunks(), np.concatenate([np.empty(0, np.int64), *rows])
