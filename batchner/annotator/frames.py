"""Adding the entities to a table of any kind. Polars is imported only for its own frames."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from batchner.columns import SPANS
from batchner.corpus.columns import DEFAULT_TEXT_COLUMN, find_text_path, spellings, text_values
from batchner.errors import UsageError

#: From the texts to the new columns, all at once.
Make = Callable[[pa.Array], list[pa.Array]]


class _TypedList(list[Any]):
    """`datasets` takes only lists, and would infer a useless type from one without entities."""

    def __init__(self, values: pa.Array) -> None:
        super().__init__(values.to_pylist())

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(list(self), type or SPANS)


def with_columns(data: Any, added: list[str], make: Make, text_column: str | None) -> Any:
    if isinstance(data, pa.Table | pa.RecordBatch):
        _refuse_clashes(data.schema.names, added)
        for name, column in zip(added, make(_texts(pa.table(data), text_column)), strict=True):
            data = data.append_column(name, column)
        return data
    if isinstance(data, Mapping):
        return _for_batch(data, added, make, text_column)
    if hasattr(data, "collect_schema"):
        return _for_polars(data, added, make, text_column)
    raise UsageError(
        f"Expected a Polars frame, an Arrow table or a dict of columns, and got "
        f"{type(data).__name__}. For plain texts, call annotate(texts)."
    )


def _for_polars(frame: Any, added: list[str], make: Make, text_column: str | None) -> Any:
    import polars as pl

    schema = frame.collect_schema()
    _refuse_clashes(schema.names(), added)
    candidates = pl.DataFrame(schema=schema).select(_candidates(schema.names(), text_column))
    outer, *inner = find_text_path(candidates.to_arrow().schema, text_column)
    texts = pl.nth(schema.names().index(outer))
    for name in inner:
        texts = texts.struct.field(name)

    def as_struct(columns: list[pa.Array]) -> pl.Series:
        return pl.Series(pa.StructArray.from_arrays(columns, added))

    # Polars would run the function once for each expression, so the columns travel as one.
    made = texts.cast(pl.String).map_batches(
        lambda values: as_struct(make(values.to_arrow())),
        as_struct([pa.array([], SPANS)] * len(added)).dtype,
        is_elementwise=True,
    )
    return frame.with_columns(made.alias(added[0])).unnest(pl.selectors.last())


def _for_batch(
    batch: Mapping[str, Any], added: list[str], make: Make, text_column: str | None
) -> dict[str, Any]:
    """Only the new columns, which `datasets.map` adds to the others."""
    _refuse_clashes(list(batch), added)
    columns = {name: batch[name] for name in _candidates(list(batch), text_column)}
    if any(value is None or isinstance(value, str | bytes | Mapping) for value in columns.values()):
        raise UsageError("Expected a batch of rows and got one row. Pass batched=True to map.")
    try:
        table = pa.table(columns)
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise UsageError(f"Cannot read texts from {', '.join(columns)}: {error}.") from None
    return dict(zip(added, map(_TypedList, make(_texts(table, text_column))), strict=True))


def _candidates(names: list[str], text_column: str | None) -> list[str]:
    """The columns that may hold the text, so that no other is converted; or all, to be listed."""
    wanted = text_column or DEFAULT_TEXT_COLUMN
    return spellings(names, wanted) or spellings(names, wanted.partition(".")[0]) or names


def _texts(table: pa.Table, text_column: str | None) -> pa.Array:
    texts = text_values(table, find_text_path(table.schema, text_column))
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid as error:
        raise UsageError(f"The text column is not UTF-8: {error}. Decode it first.") from None
    return texts


def _refuse_clashes(names: list[str], added: list[str]) -> None:
    for name in added:
        if spellings(names, name):
            raise UsageError(
                f"There is a column {name!r} already. Drop it, or pass another output_column."
            )
