"""Arrow files, in the file format (Feather) or the stream format (Hugging Face's datasets)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.columns import find_text_paths
from batchner.corpus.formats.columnar import (
    checked_chunk,
    checked_schema,
    decoded_bytes,
    even_blocks,
    without_unused_entries,
)
from batchner.corpus.formats.reader import FormatReader, changed_while_read
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    NO_RECORDS,
    Block,
    Chunk,
    ReadOptions,
    Survey,
    pack_schema,
)
from batchner.corpus.schema import far_times_marked
from batchner.errors import UsageError

T = TypeVar("T")

_FILE_MAGIC = b"ARROW1"
_INSTEAD_OF_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@contextmanager
def open_batches(file: InputFile) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    with file.open() as stream:
        head = stream.read(len(_FILE_MAGIC))
    if head.startswith(b"FEA1"):
        raise UsageError("Version 1 of Feather is not read. Save the file as version 2.")
    if head != _FILE_MAGIC:
        with file.open() as stream:
            reader = _opened(pa.ipc.open_stream, stream)
            yield reader.schema, iter(reader)
    elif file.compression:
        raise UsageError("An Arrow file is read from its end, so not compressed. Decompress it.")
    else:
        with file.open_raw() as raw:
            reader = _opened(pa.ipc.open_file, raw)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))


class ArrowReader(FormatReader):
    _batches: Iterator[pa.RecordBatch] | None = None
    _batch: pa.RecordBatch
    _batch_start = _batch_end = 0

    @staticmethod
    def survey(file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        if not file.size:
            return NO_RECORDS
        blocks: list[Block] = []
        rows = 0
        with open_batches(file) as (stored, batches):
            schema = _storable_schema(checked_schema(stored))
            paths = find_text_paths(schema, options.text_columns)
            kept = [name for name in schema.names if options.keeps(name)]
            _check_storable(schema, kept)
            wanted = list(dict.fromkeys([*kept, *(path[0] for path in paths)]))
            for batch in batches:
                batch = batch.select(wanted)
                batch.validate(full=True)  # nothing else checks its offsets
                batch = _storable_batch(batch)
                schema = far_times_marked(schema, batch)
                size = decoded_bytes(batch)
                if blocks and blocks[-1].size + size < BLOCK_BYTES:
                    last = blocks.pop()
                    blocks.append(Block(last.first_row, last.size + size, last.seekable))
                else:
                    blocks += even_blocks(rows, len(batch), size, seekable=not rows)
                rows += len(batch)
        return Survey(rows, pack_schema(schema), tuple(blocks), paths)

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        block, rows = self.found.block_holding(row)
        batches = list(self._slices(block.first_row, block.first_row + rows))
        table = pa.Table.from_batches(map(without_unused_entries, batches))
        encoding = self.options.encoding
        return block.first_row, checked_chunk(table, self.text_paths, block.first_row, encoding)

    def _slices(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if self._batches is None or start < self._batch_start:
            self.opened.close()
            _, self._batches = self.opened.enter_context(open_batches(self.file))
            self._batch_start = self._batch_end = 0
        while start < stop:
            if start < self._batch_end:
                length = min(stop, self._batch_end) - start
                yield self._batch.slice(start - self._batch_start, length)
                start += length
            elif (batch := next(self._batches, None)) is not None:
                self._batch = _storable_batch(batch.select(self.wanted_columns))
                self._batch_start, self._batch_end = self._batch_end, self._batch_end + len(batch)
            else:
                raise changed_while_read()


def _opened(open_reader: Callable[[pa.NativeFile], T], source: pa.NativeFile) -> T:
    try:
        return open_reader(source)
    except pa.ArrowNotImplementedError:
        raise UsageError(
            "A column has a type that PyArrow cannot read, such as Int128 of Polars. Convert it."
        ) from None


def _storable_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    for index, field in enumerate(_storable_schema(batch.schema)):
        column = batch.column(index)
        if column.type == field.type:
            continue
        if pa.types.is_dictionary(column.type) and not pa.types.is_dictionary(field.type):
            column = column.dictionary_decode()
        batch = batch.set_column(index, field, column.cast(field.type))
    return batch


def _storable_schema(schema: pa.Schema) -> pa.Schema:
    """A whole column of views does no harm, and may be far smaller than its strings."""
    return pa.schema(
        field if field.type in _INSTEAD_OF_VIEWS else _storable(field) for field in schema
    )


def _storable(field: pa.Field) -> pa.Field:
    """PyArrow cannot write views within other types to Parquet, nor a dictionary of structs."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        values = _storable(field.with_type(kind.value_type)).type
        kind = values if values.num_fields else pa.dictionary(kind.index_type, values, kind.ordered)
    elif pa.types.is_struct(kind):
        kind = pa.struct(list(map(_storable, kind)))
    elif pa.types.is_map(kind):
        kind = pa.map_(_storable(kind.key_field), _storable(kind.item_field), kind.keys_sorted)
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_storable(kind.value_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_storable(kind.value_field))
    elif pa.types.is_fixed_size_list(kind):
        kind = pa.list_(_storable(kind.value_field), kind.list_size)
    return field.with_type(_INSTEAD_OF_VIEWS.get(kind, kind))


def _check_storable(schema: pa.Schema, names: list[str]) -> None:
    for field in map(schema.field, names):
        try:
            pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
        except pa.ArrowException:
            raise UsageError(
                f"Column {field.name!r} holds {field.type}, which Parquet cannot store. "
                "Convert it, or leave it out with --keep-columns."
            ) from None
