"""Parquet files, streamed in small batches however large their row groups are."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.columns import find_text_path, text_values
from batchner.corpus.formats.source import ENCODING_REMEDY, Source, changed_while_read, too_long
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    MAX_NESTING,
    Block,
    Chunk,
    ReadOptions,
    Reject,
    Survey,
    is_utf8,
)
from batchner.corpus.schema import map_fields
from batchner.corpus.widening import is_binary, plain
from batchner.errors import UsageError

_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 8192


class ParquetSource(Source):
    _batches: Iterator[pa.RecordBatch] = iter(())
    _next_row = _group_end = 0
    _batch_rows = _FIRST_BATCH_ROWS

    @staticmethod
    def survey(file: InputFile, options: ReadOptions) -> Survey:
        if not file.size:
            return Survey(0, pa.schema([]), ())
        with file.open_raw() as raw:
            parquet = _open(raw)
            unit = _int96_unit(raw, parquet)
            if unit != "ns":
                parquet = _open(raw, unit)
        fields = [map_fields(field, pa.Field.remove_metadata) for field in parquet.schema_arrow]
        schema = pa.schema([field.with_nullable(True) for field in fields])
        _check_columns(schema)
        blocks, rows = [], 0
        for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
            count = min(group.num_rows, max(1, round(group.total_byte_size / BLOCK_BYTES)))
            for index in range(count):
                first_row = rows + index * group.num_rows // count
                blocks.append(Block(first_row, group.total_byte_size // count))
            rows += group.num_rows
        path = find_text_path(schema, options.text_column) if rows else ()
        return Survey(rows, schema, tuple(blocks), path, (unit,))

    @cached_property
    def _parquet(self) -> pq.ParquetFile:
        return _open(self.opened.enter_context(self.file.open_raw()), self.found.layout[0])

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        if not self._next_row <= row < self._group_end:
            self._start_group_holding(row)
        for batch in self._batches:
            first_row = self._next_row
            self._next_row += len(batch)
            # Stored sizes say little of dictionary-encoded text, so each batch sizes the next.
            fitting = len(batch) * BLOCK_BYTES // max(_decoded_bytes(batch), 1)
            self._batch_rows = max(1, min(fitting, 8 * self._batch_rows, _MAX_BATCH_ROWS))
            self._parquet.reader.set_batch_size(self._batch_rows)
            if row < self._next_row:
                return first_row, self._chunk(pa.Table.from_batches([batch]), first_row)
        raise changed_while_read()

    def _start_group_holding(self, row: int) -> None:
        metadata, end = self._parquet.metadata, 0
        for group in range(metadata.num_row_groups):
            start, end = end, end + metadata.row_group(group).num_rows
            if row < end:
                break
        if metadata.num_rows != self.found.rows or row >= end:
            raise changed_while_read()
        self._next_row, self._group_end = start, end
        # Leaves are chosen by position, since a dot in a name may or may not mean nesting.
        wanted = {*self.own_columns(), self.found.text_path[0]}
        reader = self._parquet.reader
        leaves = [index for index, path in enumerate(reader.column_paths) if path[0] in wanted]
        self._batches = reader.iter_batches(self._batch_rows, [group], leaves, use_threads=False)

    def _chunk(self, table: pa.Table, first_row: int) -> Chunk:
        texts = text_values(table, self.found.text_path)
        offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
        lengths = np.diff(offsets)
        if lengths.max() > MAX_DOCUMENT_BYTES:
            raise too_long(f"The text of row {first_row + lengths.argmax() + 1}")
        encoding = self.options.encoding if self._text_is_binary(table.schema) else "utf-8"
        if is_utf8(encoding) and _is_valid(texts):
            return Chunk(table, texts)
        return _decode_each(table, texts, first_row, encoding)

    def _text_is_binary(self, schema: pa.Schema) -> bool:
        kind = schema
        for name in self.found.text_path:
            kind = kind.field(name).type
        return is_binary(plain(kind))


def _open(raw: pa.NativeFile, int96_unit: str = "ns") -> pq.ParquetFile:
    return pq.ParquetFile(
        raw, buffer_size=BLOCK_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )


def _int96_unit(raw: pa.NativeFile, parquet: pq.ParquetFile) -> str:
    """Spark's timestamps wrap around unnoticed if read as nanoseconds outside 1677 to 2262."""
    columns = map(parquet.schema.column, range(parquet.metadata.num_columns))
    leaves = [index for index, column in enumerate(columns) if column.physical_type == "INT96"]
    if not leaves:
        return "ns"
    groups = range(parquet.num_row_groups)
    try:
        for batch in _open(raw, "us").reader.iter_batches(1 << 16, groups, leaves, False):
            batch.cast(pa.schema([map_fields(field, _in_nanoseconds) for field in batch.schema]))
    except pa.ArrowInvalid:
        return "us"
    return "ns"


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


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    """A dictionary comes whole with every batch, so its rows count at its mean entry size."""
    return sum(
        len(column) * (4 + column.dictionary.nbytes // max(len(column.dictionary), 1))
        if pa.types.is_dictionary(column.type)
        else column.get_total_buffer_size()
        for column in batch.columns
    )


def _is_valid(texts: pa.Array) -> bool:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _decode_each(table: pa.Table, texts: pa.Array, first_row: int, encoding: str) -> Chunk:
    decoded, rejects, runs, start = [], [], [], 0
    for index, raw in enumerate(texts.view(pa.large_binary()).to_pylist()):
        try:
            decoded.append(None if raw is None else raw.decode(encoding))
        except UnicodeDecodeError:
            row = first_row + index
            rejects.append(
                Reject(row, row + 1, f"The text is not {encoding}. {ENCODING_REMEDY}", raw)
            )
            runs.append(table.slice(start, index - start))  # view types cannot be filtered
            start = index + 1
    good = pa.concat_tables([*runs, table.slice(start)])
    return Chunk(good, pa.array(decoded, pa.large_string()), tuple(rejects))
