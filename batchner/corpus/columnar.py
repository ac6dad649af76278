"""Parquet and Arrow files. They declare their types, and their texts may be any bytes."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from batchner.corpus.column_paths import TextPath, field_at, find_text_paths
from batchner.corpus.input_file import InputFile
from batchner.corpus.nested import converted, rows_at, with_leaves, without_unused_entries
from batchner.corpus.records import (
    BLOCK_BYTES,
    ENCODING_REMEDY,
    MAX_DOCUMENT_BYTES,
    NO_RECORDS,
    Block,
    Chunk,
    FormatReader,
    ReadOptions,
    Reject,
    Survey,
    changed_while_read,
    columns_to_read,
    is_utf8,
    pack_schema,
    too_long,
    unpack_schema,
)
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import (
    check_writable,
    conform,
    far_times_marked,
    is_binary,
    match_names,
    plain,
    storable,
)
from batchner.errors import UsageError

_FILE_MAGIC = b"ARROW1"
_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 8192
_SAMPLE_ROWS = 16
# Even if every row repeats all of a smaller column, little is missed.
_WORTH_MEASURING_BYTES = 256
_TIMES_AT_ONCE = 1 << 16
_ARROW_NOTE = b"ARROW:schema"


def read_table(file: InputFile) -> pa.Table:
    """A whole Parquet or Arrow file as it is stored, with its schema's metadata."""
    if file.format == "arrow":
        with _open_batches(file) as (schema, batches):
            return pa.Table.from_batches(batches, schema)
    with file.open_raw() as raw:
        return pq.ParquetFile(raw).read()


class ArrowReader(FormatReader):
    _batches: Iterator[pa.RecordBatch] | None = None
    _batch: pa.RecordBatch
    _batch_start = _batch_end = 0

    @classmethod
    def survey(cls, file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        if not file.size:
            return NO_RECORDS
        blocks: list[Block] = []
        rows = 0
        with _open_batches(file) as (stored, batches):
            schema = storable(stored)
            paths = find_text_paths(schema, options.text_columns)
            check_writable(kept := options.kept(schema))
            wanted = columns_to_read(kept, paths)
            for batch in batches:
                batch = batch.select(wanted)
                batch.validate(full=True)  # nothing else checks its offsets
                batch = _in_storable_types(batch)
                schema = far_times_marked(schema, batch)
                size = _decoded_bytes(batch)
                if blocks and blocks[-1].size + size < BLOCK_BYTES:
                    last = blocks.pop()
                    blocks.append(Block(last.first_row, last.size + size, last.seekable))
                else:
                    blocks += _even_blocks(rows, len(batch), size, seekable=not rows)
                rows += len(batch)
        return Survey(rows, pack_schema(schema), tuple(blocks), paths)

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        block, rows = self.found.block_holding(row)
        batches = list(self._slices(block.first_row, block.first_row + rows))
        table = pa.Table.from_batches(map(_trimmed, batches))
        encoding = self.options.encoding
        return block.first_row, _checked_chunk(table, self.text_paths, block.first_row, encoding)

    def _slices(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if self._batches is None or start < self._batch_start:
            self.opened.close()
            _, self._batches = self.opened.enter_context(_open_batches(self.file))
            self._batch_start = self._batch_end = 0
        while start < stop:
            if start < self._batch_end:
                length = min(stop, self._batch_end) - start
                yield self._batch.slice(start - self._batch_start, length)
                start += length
            elif (batch := next(self._batches, None)) is not None:
                self._batch = _in_storable_types(batch.select(self.wanted_columns))
                self._batch_start, self._batch_end = self._batch_end, self._batch_end + len(batch)
            else:
                raise changed_while_read()


@contextmanager
def _open_batches(file: InputFile) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with file.open() as stream:
        head = stream.read(len(_FILE_MAGIC))
    if head.startswith(b"FEA1"):
        raise UsageError("Version 1 of Feather is not read. Save the file as version 2.")
    is_stream = head != _FILE_MAGIC
    if file.compression and not is_stream:
        raise UsageError("An Arrow file is read from its end, so not compressed. Decompress it.")
    with file.open() if is_stream else file.open_raw() as source:
        try:
            reader = pa.ipc.open_stream(source) if is_stream else pa.ipc.open_file(source)
        except pa.ArrowNotImplementedError:
            raise UsageError(
                "A column has a type that PyArrow cannot read, such as Int128 of Polars. "
                "Convert it."
            ) from None
        if is_stream:
            yield reader.schema, iter(reader)
        else:
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))


class ParquetReader(FormatReader):
    """Streams small batches, however large the row groups are."""

    _batches: Iterator[pa.RecordBatch] = iter(())
    _next_row = _group_end = 0
    _batch_rows = _FIRST_BATCH_ROWS

    @classmethod
    def survey(cls, file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        with file.open_raw() as raw:
            if not raw.size() or not (parquet := _open_parquet(raw)).metadata.num_rows:
                return NO_RECORDS
            unit = "us"
            if not file.table and _has_int96_nanoseconds(raw, parquet):
                unit = "ns"
                parquet = _open_parquet(raw, unit)
            schema = _declared_schema(file) if file.table else storable(parquet.schema_arrow)
            paths = find_text_paths(schema, options.text_columns)
            leaves = _leaves_of(parquet, columns_to_read(options.kept(schema), paths))
            for batch in _times(parquet, [leaf for leaf in leaves if _is_time(parquet, leaf)]):
                schema = far_times_marked(schema, batch)
            blocks = tuple(_blocks(raw, parquet, leaves))
        return Survey(parquet.metadata.num_rows, pack_schema(schema), blocks, paths, (unit,))

    @cached_property
    def _parquet(self) -> pq.ParquetFile:
        raw = self.opened.enter_context(self.file.open_raw())
        [int96_unit] = self.found.notes
        return _open_parquet(raw, int96_unit, [path[0] for path in self.text_paths])

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        if not self._next_row <= row < self._group_end:
            self._start_group_holding(row)
        self._fit_batches_to(row)
        for batch in map(_trimmed, map(_in_storable_types, self._batches)):
            first_row = self._next_row
            self._next_row += len(batch)
            # The rows of a group may differ greatly in size, so each batch sizes the next.
            fitting = len(batch) * BLOCK_BYTES // max(_decoded_bytes(batch), 1)
            self._batch_rows = max(1, min(fitting, 8 * self._batch_rows, _MAX_BATCH_ROWS))
            if self._next_row == self._group_end:
                self._batches = iter(())  # it holds pages, which may be a long document again
            if row < self._next_row:
                return first_row, self._chunk(batch, first_row)
            self._fit_batches_to(row)
        raise changed_while_read()

    def _fit_batches_to(self, row: int) -> None:
        _, block_rows = self.found.block_holding(row)
        self._parquet.reader.set_batch_size(min(self._batch_rows, block_rows))

    def _start_group_holding(self, row: int) -> None:
        metadata, end = self._parquet.metadata, 0
        for group in range(metadata.num_row_groups):
            start, end = end, end + metadata.row_group(group).num_rows
            if row < end:
                break
        if metadata.num_rows != self.found.rows or row >= end:
            raise changed_while_read()
        self._next_row, self._group_end = start, end
        leaves = _leaves_of(self._parquet, self.wanted_columns)
        rows = min(self._batch_rows, self.found.block_holding(row)[1])
        self._batches = self._parquet.reader.iter_batches(rows, [group], leaves, use_threads=False)

    def _chunk(self, batch: pa.RecordBatch, first_row: int) -> Chunk:
        table = pa.Table.from_batches([batch])
        if self.file.table:  # its older files may lack even a text column
            columns = [with_leaves(column, _in_microseconds) for column in batch.columns]
            declared = map(_declared_schema(self.file).field, self.wanted_columns)
            table = conform(
                pa.table(columns, batch.schema.names) if columns else table, pa.schema(declared)
            )
        return _checked_chunk(table, self.text_paths, first_row, self.options.encoding)


def _declared_schema(file: InputFile) -> pa.Schema:
    """The columns that a Delta table keeps in its files."""
    partition = dict(file.partition)
    return pa.schema(f for f in unpack_schema(file.table_schema) if f.name not in partition)


def _in_microseconds(values: pa.Array) -> pa.Array:
    """Delta has no finer times, though a table that was converted keeps them in its files."""
    if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        return values.cast(pa.timestamp("us", values.type.tz), safe=False)
    return values


def _leaves_of(parquet: pq.ParquetFile, columns: Sequence[str]) -> list[int]:
    """Leaves are chosen by position, since a dot in a name may or may not mean nesting."""
    paths = parquet.reader.column_paths
    spelt = match_names([path[0] for path in paths], pa.schema((n, pa.null()) for n in columns))
    own = set(spelt.values())  # a Delta table's files may differ from its log in letter case
    return [index for index, path in enumerate(paths) if path[0] in own]


def _open_parquet(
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
    fine_batches = _times(_open_parquet(raw, "ns"), leaves)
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
        yield from _even_blocks(first_row, group.num_rows, round(size), seekable=True)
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


def _even_blocks(first_row: int, rows: int, size: int, seekable: bool) -> Iterator[Block]:
    """Cut up rows that are stored together, and can only be read from the first."""
    count = min(rows, max(1, round(size / BLOCK_BYTES)))
    for index in range(count):
        yield Block(first_row + index * rows // count, size // count, seekable and not index)


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    return sum(map(_column_bytes, batch.columns))


def _column_bytes(column: pa.Array) -> int:
    """Dictionaries and views store a repeated value once, but it counts for each row."""
    if pa.types.is_dictionary(column.type):
        mean_size = column.dictionary.nbytes // max(len(column.dictionary), 1)
        return len(column) * (4 + mean_size)
    if len(column) and column.type in (pa.string_view(), pa.binary_view()):
        # A view has 16 bytes, and begins with its length.
        views = np.frombuffer(column.buffers()[1], np.uint32, 4 * len(column), 16 * column.offset)
        return views.nbytes + int(views[::4].sum())
    return column.get_total_buffer_size()


def _in_storable_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    for index, field in enumerate(storable(batch.schema)):
        if batch.field(index).type != field.type:
            batch = batch.set_column(index, field, converted(batch.column(index), field.type))
    return batch


def _trimmed(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Every batch brings a whole dictionary along, which may be all the text."""
    for index, column in enumerate(batch.columns):
        kind = column.type
        if pa.types.is_dictionary(kind) and not kind.ordered and column.nbytes > BLOCK_BYTES:
            batch = batch.set_column(index, batch.field(index), without_unused_entries(column))
    return batch


def _checked_chunk(
    table: pa.Table, paths: Sequence[TextPath], first_row: int, encoding: str
) -> Chunk:
    """A row with a text that is too long or cannot be decoded becomes a reject."""
    rejects: dict[int, Reject] = {}
    columns: list[pa.Array] = []
    for path in paths:
        texts = RowTexts.of(table, [path])
        codec = encoding if is_binary(plain(field_at(table.schema, path).type)) else "utf-8"
        if is_utf8(codec) and _are_sound(texts.flat):
            columns += texts.columns
            continue
        decoded: list[str | None] = []
        raw_texts = texts.flat.view(pa.large_binary()).to_pylist()
        for index, raw in zip(texts.rows.tolist(), raw_texts, strict=True):
            try:
                decoded.append(_decode(raw, codec))
            except UsageError as problem:
                row = first_row + index
                rejects.setdefault(index, Reject(row, row + 1, str(problem), raw))
                decoded.append(None)
        columns += texts.nest(pa.array(decoded, pa.large_string()))
    row_texts = RowTexts(tuple(paths), tuple(columns))
    if not rejects:
        return Chunk(table, row_texts)
    bad = sorted(rejects)
    good = np.delete(np.arange(len(table)), bad)
    return Chunk(rows_at(table, good), row_texts.take(good), tuple(rejects[index] for index in bad))


def _are_sound(texts: pa.Array) -> bool:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return (pc.max(pc.binary_length(texts)).as_py() or 0) <= MAX_DOCUMENT_BYTES


def _decode(raw: bytes | None, encoding: str) -> str | None:
    if raw is not None and len(raw) > MAX_DOCUMENT_BYTES:
        raise too_long("The text")
    try:
        return None if raw is None else raw.decode(encoding)
    except UnicodeDecodeError:
        raise UsageError(f"The text is not {encoding}. {ENCODING_REMEDY}") from None
