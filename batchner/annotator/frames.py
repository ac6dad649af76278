"""Adding the entities to a table of any kind. Polars is imported only for its own frames."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from batchner.columns import SPANS
from batchner.corpus.columns import DEFAULT_TEXT_COLUMN, find_text_path, spellings, text_values
from batchner.errors import UsageError

#: For each new column, what makes it from the texts.
Makers = Mapping[str, Callable[[pa.Array], pa.Array]]


class _TypedList(list[Any]):
    """`datasets` takes only lists, and would infer a useless type from one without entities."""

    def __init__(self, values: pa.Array) -> None:
        super().__init__(values.to_pylist())

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(list(self), type or SPANS)


def with_columns(data: Any, makers: Makers, text_column: str | None) -> Any:
    if isinstance(data, pa.Table | pa.RecordBatch):
        _refuse_clashes(data.schema.names, makers)
        for name, column in _make(pa.table(data), makers, text_column).items():
            data = data.append_column(name, column)
        return data
    if isinstance(data, Mapping):
        return _for_batch(data, makers, text_column)
    if hasattr(data, "collect_schema"):
        return _for_polars(data, makers, text_column)
    raise UsageError(
        f"Expected a Polars frame, an Arrow table or a dict of columns, and got "
        f"{type(data).__name__}. For plain texts, call annotate(texts)."
    )


def _for_polars(frame: Any, makers: Makers, text_column: str | None) -> Any:
    import polars as pl

    schema = frame.collect_schema()
    _refuse_clashes(schema.names(), makers)
    candidates = pl.DataFrame(schema=schema).select(_candidates(schema.names(), text_column))
    outer, *inner = find_text_path(candidates.to_arrow().schema, text_column)
    texts = pl.nth(schema.names().index(outer))
    for name in inner:
        texts = texts.struct.field(name)
    kind = pl.Series(pa.array([], SPANS)).dtype

    def column(name: str) -> pl.Expr:
        def make(values: pl.Series) -> pl.Series:
            return pl.Series(makers[name](values.to_arrow()))

        return texts.cast(pl.String).map_batches(make, kind, is_elementwise=True).alias(name)

    return frame.with_columns(map(column, makers))


def _for_batch(batch: Mapping[str, Any], makers: Makers, text_column: str | None) -> dict[str, Any]:
    """Only the new columns, which `datasets.map` adds to the others."""
    _refuse_clashes(list(batch), makers)
    columns = {name: batch[name] for name in _candidates(list(batch), text_column)}
    if any(value is None or isinstance(value, str | bytes | Mapping) for value in columns.values()):
        raise UsageError("Expected a batch of rows and got one row. Pass batched=True to map.")
    try:
        table = pa.table(columns)
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise UsageError(f"Cannot read texts from {', '.join(columns)}: {error}.") from None
    return {name: _TypedList(made) for name, made in _make(table, makers, text_column).items()}


def _candidates(names: list[str], text_column: str | None) -> list[str]:
    """The columns that may hold the text, so that no other is converted; or all, to be listed."""
    wanted = text_column or DEFAULT_TEXT_COLUMN
    return spellings(names, wanted) or spellings(names, wanted.partition(".")[0]) or names


def _make(table: pa.Table, makers: Makers, text_column: str | None) -> dict[str, pa.Array]:
    texts = text_values(table, find_text_path(table.schema, text_column))
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid as error:
        raise UsageError(f"The text column is not UTF-8: {error}. Decode it first.") from None
    return {name: make(texts) for name, make in makers.items()}


def _refuse_clashes(names: list[str], makers: Makers) -> None:
    for name in makers:
        if spellings(names, name):
            raise UsageError(
                f"There is a column {name!r} already. Drop it, or pass another output_column."
            )
