"""CSV and TSV files as tables of strings."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.csv

from batchner.corpus.columns import RowTexts, find_text_paths, or_default
from batchner.corpus.formats.csv_grammar import BACKSLASH, UNQUOTED, Header, Kind, grammar_of
from batchner.corpus.formats.csv_records import parse_records, read_top, scan_csv
from batchner.corpus.formats.stream import BlockReader
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    NO_RECORDS,
    Block,
    Chunk,
    ReadOptions,
    Reject,
    Survey,
    pack_schema,
)


class CsvReader(BlockReader):
    @staticmethod
    def survey(file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        top = read_top(file, options.encoding, or_default(options.text_columns))
        if not top.header.names:
            return NO_RECORDS
        schema = pa.schema([pa.field(name, pa.string()) for name in top.header.names])
        paths = find_text_paths(schema, options.text_columns)
        scan = scan_csv(file, options.encoding, top, dialect)
        separator, quoting, names = scan.header
        return Survey(
            scan.rows,
            pack_schema(schema),
            tuple(scan.blocks),
            paths,
            notes=(separator, quoting, *names),
            dialect="" if scan.is_plain and quoting != UNQUOTED else quoting,
        )

    @cached_property
    def _header(self) -> Header:
        separator, quoting, *names = self.found.notes
        return Header(separator, quoting, tuple(names))

    def parse(self, data: bytes, block: Block) -> Chunk:
        separator, quoting, names = self._header
        # Arrow would drop every backslash, and keep the space after a delimiter.
        if block.regular and len(separator) == 1 and not (quoting == BACKSLASH and b"\\" in data):
            table = self._parse_with_arrow(data)
            return Chunk(table, RowTexts.of(table, self.text_paths))
        good, rejects = [], []
        for row, record in enumerate(parse_records(data, self._header, block.line)):
            if problem := record.problem:
                rejects.append(Reject(block.first_row + row, record.line, problem, record.raw))
            else:
                good.append(record.cells)
        cells = dict(zip(names, zip(*good, strict=True), strict=False))
        columns = {name: pa.array(cells.get(name, ()), pa.string()) for name in self.wanted_columns}
        table = pa.table(columns)
        return Chunk(table, RowTexts.of(table, self.text_paths), tuple(rejects))

    def _parse_with_arrow(self, data: bytes) -> pa.Table:
        separator, quoting, names = self._header
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char=quoting != UNQUOTED and '"', newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=self.wanted_columns
            ),
        )

    def record_ends(self, data: bytes) -> Iterator[int]:
        text, position = data.decode(), 0
        for start, end, kind, _ in grammar_of(self._header).split(text):
            record = text[start:end].encode()
            if kind is not Kind.NO_RECORD:
                yield position + len(record.rstrip(b"\r\n"))
            position += len(record)
