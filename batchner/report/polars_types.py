"""Arrow columns of any type as Polars series. Polars panics at a type that it lacks."""

from collections.abc import Callable
from functools import cache
from zoneinfo import available_timezones

import polars as pl
import pyarrow as pa

from batchner.corpus.row_texts import lengths_of, lists_of

Conversion = Callable[[pa.Array], pa.Array]

_MOST_DIGITS = 38
_zones = cache(available_timezones)


def to_polars(column: pa.Array | pa.ChunkedArray, convert: Conversion | None = None) -> pl.Series:
    """`convert` is applied to the innermost values first."""
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if convert:
        values = _with_leaves(values, convert)
    return pl.Series(_with_leaves(values, nearest_type))


def nearest_type(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_timestamp(kind) and kind.tz and kind.tz not in _zones():
        return values.cast(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_decimal256(kind):
        fits = kind.precision <= _MOST_DIGITS
        return values.cast(pa.decimal128(kind.precision, kind.scale) if fits else pa.string())
    return values


def _with_leaves(values: pa.Array, convert: Conversion) -> pa.Array:
    """List views become lists on the way: Polars has none, and Arrow's cast gets them wrong."""
    kind = values.type
    if pa.types.is_struct(kind) and kind.num_fields:
        children = [_with_leaves(child, convert) for child in values.flatten()]
        return pa.StructArray.from_arrays(children, kind.names, mask=values.is_null())
    if pa.types.is_map(kind):
        pairs = pa.list_(pa.field("entries", kind.field(0).type, nullable=False))
        return _with_leaves(values.cast(pairs), convert)
    if hasattr(kind, "value_field"):
        items = _with_leaves(values.flatten(), convert)
        is_view = pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind)
        if is_view or items.type != kind.value_type:
            return lists_of(lengths_of(values), items, values.is_null())
        return values
    return convert(values)
