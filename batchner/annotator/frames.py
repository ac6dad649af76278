"""A caller's texts and tables of any kind, as Arrow. Polars is imported only for its own frames."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from batchner.corpus.columns import find_text_paths, or_default, possible_paths, spellings
from batchner.corpus.formats.json_records import without_surrogates
from batchner.corpus.row_texts import RowTexts
from batchner.errors import UsageError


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
        if hasattr(values, "__arrow_c_stream__"):
            return pa.chunked_array(values)
        values = list(values)
        return pa.array(values, from_pandas=True)
    except UnicodeError:
        return pa.array(_repaired(list(values)), from_pandas=True)


def _repaired(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_repaired, value))
    if isinstance(value, dict):
        return {_repaired(key): _repaired(each) for key, each in value.items()}
    return without_surrogates(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class AddedColumns:
    text_columns: Sequence[str]
    fields: list[pa.Field]
    #: From the texts to the new columns, all at once.
    make: Callable[[RowTexts], list[pa.Array]]

    def add_to(self, data: Any) -> Any:
        if isinstance(data, pa.Table | pa.RecordBatch):
            self._refuse_clashes(data.schema.names)
            for field, column in zip(self.fields, self._made_for(pa.table(data)), strict=True):
                data = data.append_column(field, column)
            return data
        if isinstance(data, Mapping):
            return self._for_batch(data)
        if hasattr(data, "collect_schema"):
            return self._add_to_polars(data)
        raise UsageError(
            f"Expected a Polars frame, an Arrow table or a dict of columns, and got "
            f"{type(data).__name__}. For plain texts, call annotate(texts)."
        )

    def _add_to_polars(self, frame: Any) -> Any:
        import polars as pl

        schema = frame.collect_schema()
        names = schema.names()
        self._refuse_clashes(names)
        sources = pl.nth([names.index(name) for name in self._candidates(names)])
        # A lazy frame would report a wrong column only when it is collected.
        find_text_paths(
            pl.DataFrame(schema=schema).select(sources).to_arrow().schema, self.text_columns
        )

        def as_struct(columns: list[pa.Array]) -> pl.Series:
            return pl.Series(pa.StructArray.from_arrays(columns, fields=self.fields))

        # Polars would run the function once for each expression, so the columns travel as one.
        made = pl.struct(sources).map_batches(
            lambda rows: as_struct(self._made_for(rows.struct.unnest().to_arrow())),
            as_struct([pa.array([], field.type) for field in self.fields]).dtype,
            is_elementwise=True,
        )
        return frame.with_columns(made.alias(self.fields[0].name)).unnest(pl.selectors.last())

    def _for_batch(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Only the new columns, which `datasets.map` adds to the others."""
        self._refuse_clashes(list(batch))
        columns = {name: batch[name] for name in self._candidates(list(batch))}
        if any(
            each is None or isinstance(each, str | bytes | Mapping) for each in columns.values()
        ):
            raise UsageError("Expected a batch of rows and got one row. Pass batched=True to map.")
        try:
            table = pa.table({name: _array_of(values) for name, values in columns.items()})
        except (pa.ArrowException, TypeError) as error:
            raise UsageError(f"Cannot read texts from {', '.join(columns)}: {error}.") from None
        made = zip(self.fields, self._made_for(table), strict=True)
        return {field.name: _TypedList(column) for field, column in made}

    def _made_for(self, table: pa.Table) -> list[pa.Array]:
        texts = RowTexts.of(table, find_text_paths(table.schema, self.text_columns))
        try:
            texts.flat.validate(full=True)
        except pa.ArrowInvalid as error:
            raise UsageError(f"A text column is not UTF-8: {error}. Decode it first.") from None
        return self.make(texts)

    def _candidates(self, names: list[str]) -> list[str]:
        """The columns that may hold texts, so that no other is converted; or all, to be listed."""
        candidates: list[str] = []
        for column in or_default(self.text_columns):
            found = [
                name for outer, *_ in possible_paths(column) for name in spellings(names, outer)
            ]
            candidates += found or names
        return list(dict.fromkeys(candidates))

    def _refuse_clashes(self, names: list[str]) -> None:
        for field in self.fields:
            if spellings(names, field.name):
                raise UsageError(
                    f"There is a column {field.name!r} already. Drop it, or pass another "
                    "output_column."
                )


class _TypedList(list[Any]):
    """`datasets` takes only lists, and would infer a useless type from one without entities."""

    def __init__(self, values: pa.Array) -> None:
        super().__init__(values.to_pylist())
        self._type = values.type

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(list(self), type or self._type)
