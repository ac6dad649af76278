"""A caller's texts and tables of any kind, as Arrow. A library is imported only for its own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from batchner.corpus.column_paths import (
    check_text_columns,
    find_text_paths,
    or_default,
    possible_paths,
)
from batchner.corpus.json_records import without_surrogates
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import spellings
from batchner.errors import UsageError

#: From the columns that hold the texts, and those texts, to the columns to add or to replace.
Make = Callable[[pa.Table, RowTexts], pa.Table]

_TRAVELLING = "batchner's new columns"


def as_strings(texts: Any) -> pa.Array:
    if isinstance(texts, str | bytes):
        raise UsageError("Expected a list of texts and got one text. Pass [text].")
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise UsageError(
            "Expected a list of texts and got a table. Pass its text column, or call "
            "annotator(table)."
        )
    try:
        texts = _array_of(texts)
        kind = getattr(texts.type, "value_type", texts.type)
        if kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
            raise TypeError(f"these are {texts.type}")
        if pa.types.is_dictionary(texts.type):
            # Arrow cannot pick from string views, of which Polars makes its categories.
            texts = texts.cast(pa.dictionary(pa.int64(), pa.large_string()))
        texts = texts.cast(pa.large_string())
    except (pa.ArrowException, TypeError) as error:
        raise UsageError(f"Each text must be a string or None: {error}.") from None
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def _array_of(values: Any) -> pa.Array | pa.ChunkedArray:
    """Half a surrogate pair becomes U+FFFD, as in a file that the command reads."""
    if isinstance(values, pa.Array):
        return values
    try:
        if not hasattr(values, "__arrow_c_stream__"):
            values = list(values)
            return pa.array(values, from_pandas=True)
        column = pa.chunked_array(values)
    except UnicodeError:
        return pa.array(_repaired(list(values)), from_pandas=True)
    # pandas makes floats of a column without any value.
    is_blank = pa.types.is_floating(column.type) and column.null_count == len(column)
    return pa.nulls(len(column)) if is_blank else column


def _repaired(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_repaired, value))
    if isinstance(value, dict):
        return {_repaired(key): _repaired(each) for key, each in value.items()}
    return without_surrogates(value) if isinstance(value, str) else value


def text_columns_of(given: Any) -> list[str]:
    """From a caller's `text_column`: None, a name, or several."""
    if given is None:
        return []
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"text_column is {given!r}. Give a column's name, or a list of them.")
    check_text_columns(names)
    return names


def column_names(data: Any) -> list[str]:
    if isinstance(data, pa.Table | pa.RecordBatch):
        names = data.schema.names
    elif hasattr(data, "collect_schema"):
        names = data.collect_schema().names()
    elif isinstance(data, Mapping) or _is_pandas(data):
        names = list(data)
    else:
        raise UsageError(
            "Expected a Polars or pandas frame, an Arrow table or a dict of columns, and got "
            f"{type(data).__name__}. Plain texts go to a method, such as annotate(texts)."
        )
    return [name for name in names if isinstance(name, str)]


def with_columns(data: Any, text_columns: Sequence[str], make: Make) -> Any:
    """The table, in its own kind, with the columns that `make` gives, each in its namesake's place.

    For a dict only those columns are returned, which `datasets.map` puts with the others.
    """
    sources = _candidates(column_names(data), text_columns)
    made_for = partial(_made_for, text_columns=text_columns, make=make)
    if isinstance(data, pa.Table | pa.RecordBatch):
        numbers = [number for number, name in enumerate(data.schema.names) if name in sources]
        return _with_arrow_columns(data, made_for(pa.table(data).select(numbers)))
    if hasattr(data, "collect_schema"):
        return _with_polars_columns(data, sources, made_for)

    made = made_for(_table_of({name: data[name] for name in sources}))
    if isinstance(data, Mapping):
        return {name: _TypedList(made[name]) for name in made.column_names}
    # As Python's lists and dicts. pandas cannot read nested Arrow types back from its own files.
    objects = {name: np.fromiter(made[name].to_pylist(), object) for name in made.column_names}
    return data.assign(**objects)


def _is_pandas(data: Any) -> bool:
    return hasattr(data, "assign") and hasattr(data, "columns")


def _candidates(names: list[str], text_columns: Sequence[str]) -> list[str]:
    """The columns that may hold texts, so that no other is converted; or all, to be listed."""
    candidates: list[str] = []
    for column in or_default(text_columns):
        found = [name for outer, *_ in possible_paths(column) for name in spellings(names, outer)]
        candidates += found or names
    return list(dict.fromkeys(candidates))


def _made_for(table: pa.Table, text_columns: Sequence[str], make: Make) -> pa.Table:
    texts = RowTexts.of(table, find_text_paths(table.schema, text_columns))
    try:
        texts.flat.validate(full=True)
    except pa.ArrowInvalid as error:
        raise UsageError(f"A text column is not UTF-8: {error}. Decode it first.") from None
    return make(table, texts)


def _with_arrow_columns(data: Any, made: pa.Table) -> Any:
    for field, column in zip(made.schema, made.columns, strict=True):
        values = column.combine_chunks() if isinstance(data, pa.RecordBatch) else column
        if (number := data.schema.get_field_index(field.name)) >= 0:
            data = data.set_column(number, field, values)
        else:
            data = data.append_column(field, values)
    return data


def _with_polars_columns(
    frame: Any, sources: list[str], made_for: Callable[[pa.Table], pa.Table]
) -> Any:
    import polars as pl

    def as_struct(rows: pl.DataFrame) -> pl.Series:
        return pl.DataFrame(made_for(rows.to_arrow())).to_struct()

    schema = frame.collect_schema()
    chosen = pl.nth([schema.names().index(name) for name in sources])
    # Now, since a lazy frame would report a wrong column only when it is collected.
    empty = as_struct(pl.DataFrame(schema=schema).select(chosen))
    # Polars would run the function once for each expression, so the columns travel as one.
    made = pl.struct(chosen).map_batches(
        lambda rows: as_struct(rows.struct.unnest()), empty.dtype, is_elementwise=True
    )
    frame = frame.with_columns(made.alias(_TRAVELLING))
    return frame.with_columns(pl.col(_TRAVELLING).struct.unnest()).drop(_TRAVELLING)


def _table_of(columns: Mapping[str, Any]) -> pa.Table:
    if any(each is None or isinstance(each, str | bytes | Mapping) for each in columns.values()):
        raise UsageError("Expected a batch of rows and got one row. Pass batched=True to map.")
    try:
        return pa.table({name: _array_of(values) for name, values in columns.items()})
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UsageError(f"Cannot read texts from {', '.join(columns)}: {error}.") from None


class _TypedList(list[Any]):
    """`datasets` takes only lists, and would infer a useless type from one without entities."""

    def __init__(self, values: pa.Array) -> None:
        super().__init__(values.to_pylist())
        self._type = values.type

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(list(self), type or self._type)
