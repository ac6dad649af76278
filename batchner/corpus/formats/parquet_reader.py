"""Parquet files, streamed in small batches however large their row groups are."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.formats.columnar import checked_chunk, decoded_bytes, without_unused_entries
from batchner.corpus.formats.parquet_survey import (
    declared_schema,
    leaves_of,
    open_parquet,
    survey_parquet,
)
from batchner.corpus.formats.reader import FormatReader, changed_while_read
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import BLOCK_BYTES, Chunk, ReadOptions, Survey
from batchner.corpus.schema import conform

_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 8192


class ParquetReader(FormatReader):
    _batches: Iterator[pa.RecordBatch] = iter(())
    _next_row = _group_end = 0
    _batch_rows = _FIRST_BATCH_ROWS

    @staticmethod
    def survey(file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        return survey_parquet(file, options)

    @cached_property
    def _parquet(self) -> pq.ParquetFile:
        raw = self.opened.enter_context(self.file.open_raw())
        [int96_unit] = self.found.notes
        return open_parquet(raw, int96_unit, [path[0] for path in self.text_paths])

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        if not self._next_row <= row < self._group_end:
            self._start_group_holding(row)
        self._fit_batches_to(row)
        for batch in map(without_unused_entries, self._batches):
            first_row = self._next_row
            self._next_row += len(batch)
            # The rows of a group may differ greatly in size, so each batch sizes the next.
            fitting = len(batch) * BLOCK_BYTES // max(decoded_bytes(batch), 1)
            self._batch_rows = max(1, min(fitting, 8 * self._batch_rows, _MAX_BATCH_ROWS))
            if self._next_row == self._group_end:
                self._batches = iter(())  # it holds pages, which may be a long document again
            if row < self._next_row:
                return first_row, self._chunk(pa.Table.from_batches([batch]), first_row)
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
        leaves = leaves_of(self._parquet, set(self.wanted_columns))
        rows = min(self._batch_rows, self.found.block_holding(row)[1])
        self._batches = self._parquet.reader.iter_batches(rows, [group], leaves, use_threads=False)

    def _chunk(self, table: pa.Table, first_row: int) -> Chunk:
        if self.file.table:  # its older files may lack even a text column
            declared = declared_schema(self.file)
            table = conform(table, pa.schema(map(declared.field, self.wanted_columns)))
        return checked_chunk(table, self.text_paths, first_row, self.options.encoding)
