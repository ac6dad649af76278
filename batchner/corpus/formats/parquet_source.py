"""Parquet files, streamed in small batches however large their row groups are."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.columns import text_values
from batchner.corpus.formats.parquet_survey import (
    byte_lengths,
    leaves_of,
    open_parquet,
    survey_parquet,
)
from batchner.corpus.formats.source import ENCODING_REMEDY, Source, changed_while_read, too_long
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    Chunk,
    ReadOptions,
    Reject,
    Survey,
    is_utf8,
)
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
        return survey_parquet(file, options)

    @cached_property
    def _parquet(self) -> pq.ParquetFile:
        raw = self.opened.enter_context(self.file.open_raw())
        return open_parquet(raw, self.found.layout[0], self.found.text_path[0])

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        if not self._next_row <= row < self._group_end:
            self._start_group_holding(row)
        for batch in map(_without_unused_entries, self._batches):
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
        leaves = leaves_of(self._parquet, {*self.own_columns(), self.found.text_path[0]})
        reader = self._parquet.reader
        self._batches = reader.iter_batches(self._batch_rows, [group], leaves, use_threads=False)

    def _chunk(self, table: pa.Table, first_row: int) -> Chunk:
        texts = text_values(table, self.found.text_path)
        encoding = self.options.encoding if self._text_is_binary(table.schema) else "utf-8"
        if (
            is_utf8(encoding)
            and byte_lengths(texts).max() <= MAX_DOCUMENT_BYTES
            and _is_valid(texts)
        ):
            return Chunk(table, texts)
        return _decode_each(table, texts, first_row, encoding)

    def _text_is_binary(self, schema: pa.Schema) -> bool:
        kind = schema
        for name in self.found.text_path:
            kind = kind.field(name).type
        return is_binary(plain(kind))


def _without_unused_entries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Every batch brings a copy of its row group's dictionary, which may be all the text."""
    for index, column in enumerate(batch.columns):
        kind = column.type
        if pa.types.is_dictionary(kind) and not kind.ordered and column.nbytes > BLOCK_BYTES:
            used = column.dictionary_decode().dictionary_encode().cast(kind)
            batch = batch.set_column(index, batch.field(index), used)
    return batch


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    """Rows of a dictionary column count at the mean size of its entries."""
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


def _decode(raw: bytes | None, encoding: str) -> str | None:
    if raw is not None and len(raw) > MAX_DOCUMENT_BYTES:
        raise too_long("The text")
    try:
        return None if raw is None else raw.decode(encoding)
    except UnicodeDecodeError:
        raise UsageError(f"The text is not {encoding}. {ENCODING_REMEDY}") from None


def _decode_each(table: pa.Table, texts: pa.Array, first_row: int, encoding: str) -> Chunk:
    decoded, rejects, runs, start = [], [], [], 0
    for index, raw in enumerate(texts.view(pa.large_binary()).to_pylist()):
        try:
            decoded.append(_decode(raw, encoding))
        except UsageError as problem:
            row = first_row + index
            rejects.append(Reject(row, row + 1, str(problem), raw))
            runs.append(table.slice(start, index - start))  # view types cannot be filtered
            start = index + 1
    good = pa.concat_tables([*runs, table.slice(start)])
    return Chunk(good, pa.array(decoded, pa.large_string()), tuple(rejects))
