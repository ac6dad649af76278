"""The columns and blocks of a Parquet file, from its footer and a few rows."""

from collections.abc import Container, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.columns import find_text_path, text_values
from batchner.corpus.formats.parquet_dictionary import with_plain_column
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import BLOCK_BYTES, MAX_NESTING, Block, ReadOptions, Survey
from batchner.corpus.schema import map_fields
from batchner.corpus.widening import FAR_TIMES
from batchner.errors import UsageError

_SAMPLE_ROWS = 16


def survey_parquet(file: InputFile, options: ReadOptions) -> Survey:
    with file.open_raw() as raw:
        if not raw.size() or not (parquet := open_parquet(raw)).metadata.num_rows:
            return Survey(0, pa.schema([]), ())
        far = _far_columns(raw, parquet)
        unit = "us" if any(far.values()) else "ns"
        if unit != "ns":
            parquet = open_parquet(raw, unit)
        fields = [map_fields(field, pa.Field.remove_metadata) for field in parquet.schema_arrow]
        fields = [map_fields(f, _marked_far) if f.name in far else f for f in fields]
        schema = pa.schema([field.with_nullable(True) for field in fields])
        _check_columns(schema)
        path = find_text_path(schema, options.text_column)
        if pa.types.is_dictionary(schema.field(path[0]).type):
            parquet = open_parquet(raw, unit, path[0])
        blocks = tuple(_blocks(parquet.metadata, _typical_text_bytes(parquet, path)))
    return Survey(parquet.metadata.num_rows, schema, blocks, path, (unit,))


def leaves_of(parquet: pq.ParquetFile, columns: Container[str]) -> list[int]:
    """Leaves are chosen by position, since a dot in a name may or may not mean nesting."""
    return [index for index, path in enumerate(parquet.reader.column_paths) if path[0] in columns]


def byte_lengths(texts: pa.Array) -> np.ndarray:
    return np.diff(np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset))


def _typical_text_bytes(parquet: pq.ParquetFile, path: tuple[str, ...]) -> int:
    """The footer counts a repeated text once, so its sizes can be far too small."""
    groups, leaves = range(parquet.num_row_groups), leaves_of(parquet, path[:1])
    sample = next(parquet.reader.iter_batches(_SAMPLE_ROWS, groups, leaves, False))
    lengths = sorted(byte_lengths(text_values(pa.Table.from_batches([sample]), path)))
    return int(lengths[(len(lengths) - 1) // 2])


def _blocks(metadata: pq.FileMetaData, text_bytes: int) -> Iterator[Block]:
    first_row = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        size = max(group.total_byte_size, group.num_rows * text_bytes)
        count = min(group.num_rows, max(1, round(size / BLOCK_BYTES)))
        for index in range(count):
            yield Block(first_row + index * group.num_rows // count, size // count)
        first_row += group.num_rows


def open_parquet(
    raw: pa.NativeFile, int96_unit: str = "ns", text_column: str | None = None
) -> pq.ParquetFile:
    """The `text_column` comes without the dictionary type that it may have."""
    metadata = text_column and with_plain_column(open_parquet(raw, int96_unit), text_column)
    return pq.ParquetFile(
        raw,
        metadata=metadata or None,
        buffer_size=BLOCK_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _far_columns(raw: pa.NativeFile, parquet: pq.ParquetFile) -> dict[str, bool]:
    """The columns with times that nanoseconds cannot hold, and whether they are Spark's INT96.

    Those wrap around unnoticed if read as nanoseconds outside 1677 to 2262.
    """
    far: dict[str, bool] = {}
    groups = range(parquet.num_row_groups)
    for leaf, path in enumerate(parquet.reader.column_paths):
        column = parquet.schema.column(leaf)
        is_int96 = column.physical_type == "INT96"
        if not is_int96 and column.logical_type.type != "TIMESTAMP":
            continue
        reader = (open_parquet(raw, "us") if is_int96 else parquet).reader
        try:
            for batch in reader.iter_batches(1 << 16, groups, [leaf], False):
                batch.cast(pa.schema([map_fields(batch.field(0), _in_nanoseconds)]))
        except pa.ArrowInvalid:
            far[path[0]] = is_int96 or far.get(path[0], False)
    return far


def _marked_far(field: pa.Field) -> pa.Field:
    return field.with_metadata(FAR_TIMES) if pa.types.is_timestamp(field.type) else field


def _in_nanoseconds(field: pa.Field) -> pa.Field:
    return field.with_type(pa.timestamp("ns")) if pa.types.is_timestamp(field.type) else field


def _check_columns(schema: pa.Schema) -> None:
    for field in schema:
        if len(schema.get_all_field_indices(field.name)) > 1:
            raise UsageError(f"Two columns are named {field.name!r}. Rename one.")
        if _depth(field.type) >= MAX_NESTING:
            raise UsageError(
                f"Column {field.name!r} is nested more than {MAX_NESTING} levels deep. Flatten it."
            )


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(kind.field(index).type) for index in range(kind.num_fields)), default=0)
