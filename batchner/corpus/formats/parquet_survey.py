"""The columns and blocks of a Parquet file, from its footer and a few rows."""

import base64
from collections.abc import Container, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from batchner.corpus.columns import find_text_paths
from batchner.corpus.formats.columnar import checked_schema, even_blocks
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    NO_RECORDS,
    Block,
    ReadOptions,
    Survey,
    pack_schema,
    unpack_schema,
)
from batchner.corpus.schema import far_times_marked

_SAMPLE_ROWS = 16
# Even if every row repeats all of a smaller column, little is missed.
_WORTH_MEASURING_BYTES = 256
_TIMES_AT_ONCE = 1 << 16
_ARROW_NOTE = b"ARROW:schema"


def survey_parquet(file: InputFile, options: ReadOptions) -> Survey:
    with file.open_raw() as raw:
        if not raw.size() or not (parquet := open_parquet(raw)).metadata.num_rows:
            return NO_RECORDS
        unit = "us"
        if not file.table and _has_int96_nanoseconds(raw, parquet):
            unit = "ns"
            parquet = open_parquet(raw, unit)
        schema = declared_schema(file) if file.table else checked_schema(parquet.schema_arrow)
        paths = find_text_paths(schema, options.text_columns)
        wanted = {name for name in schema.names if options.keeps(name)} | {p[0] for p in paths}
        leaves = leaves_of(parquet, wanted)
        for batch in _times(parquet, [leaf for leaf in leaves if _is_time(parquet, leaf)]):
            schema = far_times_marked(schema, batch)
        blocks = tuple(_blocks(raw, parquet, leaves))
    return Survey(parquet.metadata.num_rows, pack_schema(schema), blocks, paths, (unit,))


def declared_schema(file: InputFile) -> pa.Schema:
    """The columns that a Delta table keeps in its files."""
    partition = dict(file.partition)
    return pa.schema(f for f in unpack_schema(file.table_schema) if f.name not in partition)


def leaves_of(parquet: pq.ParquetFile, columns: Container[str]) -> list[int]:
    """Leaves are chosen by position, since a dot in a name may or may not mean nesting."""
    return [index for index, path in enumerate(parquet.reader.column_paths) if path[0] in columns]


def open_parquet(
    raw: pa.NativeFile, int96_unit: str = "us", plain_columns: Sequence[str] = ()
) -> pq.ParquetFile:
    """The `plain_columns` come without the dictionary type that they may have."""

    def open_with(metadata: pq.FileMetaData | None) -> pq.ParquetFile:
        return pq.ParquetFile(
            raw,
            metadata=metadata,
            buffer_size=BLOCK_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
        )

    parquet = open_with(None)
    schema = parquet.schema_arrow if plain_columns else pa.schema([])
    for field in (schema.field(name) for name in set(plain_columns) & set(schema.names)):
        if pa.types.is_dictionary(field.type) and not field.type.ordered:
            parquet = open_with(_with_plain_column(parquet.metadata, field))
    return parquet


def _with_plain_column(metadata: pq.FileMetaData, field: pa.Field) -> pq.FileMetaData:
    """The footer, changed to say that this column holds its dictionary's values.

    Arrow restores the dictionary type from a note there, with no option against it. It then
    gathers every distinct value of a row group, and copies them all into each batch.
    """
    old_note = metadata.metadata[_ARROW_NOTE]
    noted = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(old_note)))
    noted = noted.set(noted.get_field_index(field.name), field.with_type(field.type.value_type))
    new_note = base64.b64encode(noted.serialize())
    metadata.write_metadata_file(sink := pa.BufferOutputStream())
    # Between the two magic numbers lie the footer and its length.
    footer = sink.getvalue().to_pybytes()[4:-8].replace(_thrift(old_note), _thrift(new_note))
    return pq.read_metadata(
        pa.py_buffer(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    )


def _thrift(text: bytes) -> bytes:
    """A string as Thrift stores it: after its length, in groups of seven bits."""
    size, prefix = len(text), bytearray()
    while size >= 128:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + text


def _is_time(parquet: pq.ParquetFile, leaf: int) -> bool:
    column = parquet.schema.column(leaf)
    return column.physical_type == "INT96" or column.logical_type.type == "TIMESTAMP"


def _times(parquet: pq.ParquetFile, leaves: list[int]) -> Iterator[pa.RecordBatch]:
    if not leaves:
        return iter(())
    return parquet.reader.iter_batches(_TIMES_AT_ONCE, range(parquet.num_row_groups), leaves, False)


def _has_int96_nanoseconds(raw: pa.NativeFile, parquet: pq.ParquetFile) -> bool:
    """Whether INT96 times need nanoseconds, and all fit them.

    Spark writes microseconds there, and refuses to read nanoseconds. Times outside 1677 to 2262
    would wrap around unnoticed.
    """
    columns = enumerate(map(parquet.schema.column, range(parquet.metadata.num_columns)))
    leaves = [leaf for leaf, column in columns if column.physical_type == "INT96"]
    if not leaves:
        return False
    are_finer = False
    fine_batches = _times(open_parquet(raw, "ns"), leaves)
    for coarse, fine in zip(_times(parquet, leaves), fine_batches, strict=True):
        try:
            are_finer |= not coarse.cast(fine.schema).equals(fine)
        except pa.ArrowInvalid:
            return False
    return are_finer


def _blocks(raw: pa.NativeFile, parquet: pq.ParquetFile, leaves: list[int]) -> Iterator[Block]:
    """The footer counts a repeated value once, so its sizes can be far too small."""
    metadata, first_row = parquet.metadata, 0
    strings = [leaf for leaf in leaves if parquet.schema.column(leaf).physical_type == "BYTE_ARRAY"]
    numbers = set(leaves) - set(strings)
    # Values that are stored about as densely as measured ones are taken to grow as much.
    growth: dict[tuple[int, int], float] = {}
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        if not group.num_rows:
            continue
        size = 0.0
        for leaf in leaves:
            column = group.column(leaf)
            stored = max(column.total_uncompressed_size, 1)
            if leaf in numbers or stored < _WORTH_MEASURING_BYTES:
                size += max(stored, column.num_values)
                continue
            density = leaf, (stored * 1024 // max(column.num_values, 1)).bit_length()
            if density not in growth:
                growth[density] = max(1, _string_bytes(raw, metadata, index, leaf) / stored)
            size += stored * growth[density]
        yield from even_blocks(first_row, group.num_rows, round(size), seekable=True)
        first_row += group.num_rows


def _string_bytes(raw: pa.NativeFile, metadata: pq.FileMetaData, group: int, leaf: int) -> float:
    """Exact where the values are mostly indices into a dictionary, and else from the first few."""
    column, rows = metadata.row_group(group).column(leaf), metadata.row_group(group).num_rows
    is_indexed = column.has_dictionary_page and (
        column.total_compressed_size - (column.data_page_offset - column.dictionary_page_offset)
        <= 4 * column.num_values + BLOCK_BYTES
    )
    reader = pq.ParquetReader()
    dictionaries = [leaf] if is_indexed else None
    reader.open(raw, metadata=metadata, read_dictionary=dictionaries, buffer_size=BLOCK_BYTES)
    if is_indexed:
        arrays = reader.read_row_group(group, [leaf], use_threads=False).column(0).chunks
        return sum(map(_leaf_bytes, arrays))
    sample = next(reader.iter_batches(_SAMPLE_ROWS, [group], [leaf], False))
    return _leaf_bytes(sample.column(0)) * rows / len(sample)


def _leaf_bytes(values: pa.Array) -> int:
    while values.type.num_fields:  # only one leaf was read
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    if not pa.types.is_dictionary(values.type):
        return values.nbytes
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
