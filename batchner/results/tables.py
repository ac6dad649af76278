"""Entities beside their documents' input columns, whatever those are called and hold."""

import base64
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from zoneinfo import available_timezones

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from polars.io.plugins import register_io_source

from batchner.corpus.nested import converted, map_fields, with_leaves
from batchner.corpus.schema import conform, fold, is_binary, is_string, plain
from batchner.results.documents import INDEX, Documents
from batchner.results.reader import Results

log = logging.getLogger(__name__)

#: In characters, on average over the rows that have a value.
_LONGEST_SHORT = 200
_MOST_DIGITS = 38
_zones = cache(available_timezones)


def scan_entities(path: str | os.PathLike[str], state_dir: str | None = None) -> pl.LazyFrame:
    """A row for each entity: `document_index`, its document's input columns, and its own fields.

    An input column named like one of the others takes the prefix `document_`.
    """
    results = Results(os.fspath(path), state_dir)
    results.require_entities()
    schema, own = results.inputs, [*results.whereabouts, *results.fields]
    inputs = _without_clashes(schema.names, own)
    columns = [INDEX, *inputs, *own[1:]]

    def values(documents: Documents, name: str) -> pl.Series:
        if name not in inputs:
            found = pl.Series(documents.entities([name])[name])
            return found.cast(pl.UInt32) if name == INDEX else found
        column = documents.column(schema.field(inputs[name]))
        # Polars repeats a long text by reference, where Arrow would copy it.
        return to_polars(column).gather(documents.texts.span_rows)

    def frames(
        used: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = used or columns
        for documents in results.documents([inputs[name] for name in wanted if name in inputs]):
            frame = pl.DataFrame({name: values(documents, name) for name in wanted})
            if limit is not None:
                frame = frame.head(limit)
                limit -= len(frame)
            yield frame if predicate is None else frame.filter(predicate)
            if limit == 0:
                return

    types = {name: values(results.no_documents(), name).dtype for name in columns}
    return register_io_source(frames, schema=types, is_pure=True)


class ShortColumns:
    """The input columns that are short enough to repeat beside each entity or text.

    They are numbers, dates and short strings, other than the texts. A nested field is `a.b`.
    """

    def __init__(self, results: Results, reserved: Collection[str]) -> None:
        inputs = results.inputs
        texts = {".".join(column.path) for column in results.text_columns if column.path}
        kinds = {name: values.type for name, values in _leaves(inputs.empty_table()).items()}
        others = [name for name in kinds if name not in texts]
        long = _long_strings(results, inputs, [name for name in others if is_string(kinds[name])])
        short = [name for name in others if _is_one_cell(kinds[name]) and name not in long]
        holds_texts = {text.partition(".[]")[0] for text in texts}
        if left_out := [name for name in others if name not in {*short, *holds_texts}]:
            log.info("Columns left out as too long or nested: %s.", ", ".join(left_out))
        # Spark, databases and the gold reader take `Label` and `label` for one column.
        clashing = [name for name in short if fold(name) in reserved]
        self._names = _without_clashes(short, [*reserved, *clashing])
        self._schema = _holding(inputs, short)

    def of(self, documents: Documents, rows: np.ndarray) -> dict[str, pa.Array]:
        leaves = _leaves(conform(documents.table, self._schema))
        return {new: leaves[name].take(rows) for new, name in self._names.items()}


def _without_clashes(names: Sequence[str], reserved: Collection[str]) -> dict[str, str]:
    """The input columns, by what each is called beside the `reserved` names."""
    taken, renamed = {*reserved, *names}, {}
    for name in names:
        new = name
        while name in reserved and new in taken:
            new = f"document_{new}"
        taken.add(new)
        renamed[new] = name
    return renamed


def _leaves(table: pa.Table) -> dict[str, pa.Array]:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return {name: _common(table[name].combine_chunks()) for name in table.column_names}


def _holding(inputs: pa.Schema, leaves: Collection[str]) -> pa.Schema:
    return pa.schema(f for f in inputs if _leaves(pa.schema([f]).empty_table()).keys() & leaves)


def _long_strings(results: Results, inputs: pa.Schema, names: Collection[str]) -> set[str]:
    schema = _holding(inputs, names)
    excess: Counter[str] = Counter()
    for documents in results.documents(schema.names) if names else ():
        for name, values in _leaves(conform(documents.table, schema)).items():
            if name in names:
                length = pc.sum(pc.utf8_length(values), min_count=0).as_py()
                excess[name] += length - _LONGEST_SHORT * (len(values) - values.null_count)
    return set(+excess)


# Rare types. Each of the three conversions goes a step further than the one before it.


def _known_to_polars(values: pa.Array) -> pa.Array:
    """Polars panics at a type that it lacks."""
    kind = values.type
    if pa.types.is_timestamp(kind) and kind.tz and kind.tz not in _zones():
        return values.cast(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_decimal256(kind):
        fits = kind.precision <= _MOST_DIGITS
        return values.cast(pa.decimal128(kind.precision, kind.scale) if fits else pa.string())
    return values


def _common(values: pa.Array) -> pa.Array:
    """In a type that any program has, with UUIDs spelt out."""
    if values.type == pa.uuid():
        values = pa.array([each and str(each) for each in values.to_pylist()], pa.string())
    kind = plain(values.type)
    return _known_to_polars(values.cast(pa.large_string() if is_string(kind) else kind))


def for_json(values: pa.Array) -> pa.Array:
    """With bytes in base64."""
    values = _common(values)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if not _is_bytes(values.type):
        return values
    return pa.array([each and base64.b64encode(each) for each in values.to_pylist()], pa.string())


def to_polars(
    column: pa.Array | pa.ChunkedArray, convert: Callable[[pa.Array], pa.Array] = _known_to_polars
) -> pl.Series:
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    values = with_leaves(values, convert)
    return pl.Series(converted(values, map_fields(pa.field("", values.type), _map_as_pairs).type))


def _map_as_pairs(field: pa.Field) -> pa.Field:
    """A map's keys may be of any type, and may repeat. Those of JSON and Polars may not."""
    return field.with_type(pa.list_(field.type.field(0))) if pa.types.is_map(field.type) else field


def _is_bytes(kind: pa.DataType) -> bool:
    return is_binary(kind) or pa.types.is_fixed_size_binary(kind)


def _is_one_cell(kind: pa.DataType) -> bool:
    is_opaque = _is_bytes(kind) or isinstance(kind, pa.BaseExtensionType)
    return not (is_opaque or pa.types.is_nested(kind))
