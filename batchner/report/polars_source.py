"""Parquet files as a lazy Polars frame, wherever they lie and whatever types they hold."""

from collections.abc import Iterator, Sequence
from functools import cache
from zoneinfo import available_timezones

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source

from batchner.corpus import s3
from batchner.report.documents import reading

_MOST_DIGITS = 38
_zones = cache(available_timezones)


def scan_files(paths: Sequence[str], schema: pa.Schema) -> pl.LazyFrame:
    # Polars has no list views, and Arrow's cast from them gives wrong offsets.
    usable = pa.schema(_within_reach(f) for f in schema if "list_view<" not in str(f.type))
    # Polars' own reader is faster, but panics at a type that it lacks even in an unused column,
    # and would not reach S3 through the job's endpoint and credentials.
    if usable != schema or s3.is_url(paths[0]):
        return _scan_with_arrow(paths, usable)
    frame = pl.scan_parquet(
        list(paths), glob=False, hive_partitioning=False, extra_columns="ignore"
    )
    return frame.select(pl.nth(range(len(schema))))


def _scan_with_arrow(paths: Sequence[str], schema: pa.Schema) -> pl.LazyFrame:
    """Reads a row group at a time, and of that only the columns that the query uses."""

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = pa.schema(map(schema.field, columns or schema.names))
        for table in _row_groups(paths, wanted):
            frame = pl.DataFrame(table if limit is None else table.slice(0, limit))
            yield frame if predicate is None else frame.filter(predicate)
            if limit is not None and not (limit := limit - len(frame)):
                return

    return register_io_source(frames, schema=pl.DataFrame(schema.empty_table()).schema)


def _row_groups(paths: Sequence[str], schema: pa.Schema) -> Iterator[pa.Table]:
    for path in paths:
        with reading(path), s3.open_object(path) if s3.is_url(path) else pa.OSFile(path) as stream:
            file = pq.ParquetFile(stream)
            for number in range(file.num_row_groups):
                yield file.read_row_group(number, schema.names).select(schema.names).cast(schema)


def _within_reach(field: pa.Field) -> pa.Field:
    """The nearest type that Polars has."""
    kind = field.type
    if pa.types.is_timestamp(kind) and kind.tz and kind.tz not in _zones():
        kind = pa.timestamp(kind.unit, "UTC")
    elif pa.types.is_decimal256(kind):
        fits = kind.precision <= _MOST_DIGITS
        kind = pa.decimal128(kind.precision, kind.scale) if fits else pa.string()
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_within_reach, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_within_reach(kind.key_field), _within_reach(kind.item_field))
    elif (
        hasattr(kind, "value_field")
        and (item := _within_reach(kind.value_field)) != kind.value_field
    ):
        kind = pa.large_list(item)
    return field.with_type(kind)
