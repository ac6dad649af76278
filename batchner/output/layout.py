"""The columns of a part: those of the input, then the entities, then perhaps the words."""

import pyarrow as pa

from batchner.columns import SPANS, WORDS_COLUMN
from batchner.corpus.schema import conform
from batchner.output.footer import Footer


def output_schema(footer: Footer) -> pa.Schema:
    added = [footer.output_column, *[WORDS_COLUMN] * footer.has_words]
    return pa.schema([*footer.input_schema, *(pa.field(name, SPANS) for name in added)])


def with_annotations(
    inputs: pa.Table, entities: pa.ChunkedArray, words: pa.ChunkedArray | None, footer: Footer
) -> pa.Table:
    columns = [*inputs.columns, entities]
    if footer.has_words:
        columns.append(pa.nulls(len(entities), SPANS) if words is None else words)
    return pa.Table.from_arrays(columns, schema=output_schema(footer))


def relaid(rows: pa.Table, old: Footer, new: Footer) -> pa.Table:
    """The rows of a stored part in the columns of another."""
    inputs = conform(rows.select(old.input_schema.names), new.input_schema)
    words = rows[WORDS_COLUMN] if old.has_words else None
    return with_annotations(inputs, rows[old.output_column], words, new)
