"""CSV and TSV files as tables of strings."""

from collections.abc import Iterator
from functools import cached_property
from itertools import starmap

import pyarrow as pa
import pyarrow.csv

from batchner.corpus.columns import TextColumnError, find_text_paths, or_default
from batchner.corpus.formats.csv_grammar import BACKSLASH, UNQUOTED, Header, Kind, grammar_of
from batchner.corpus.formats.csv_records import locate_records, read_top, scan_csv
from batchner.corpus.formats.stream import BlockReader
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    NO_RECORDS,
    Block,
    Chunk,
    ReadOptions,
    Reject,
    Survey,
    dialect_of,
    pack_schema,
)
from batchner.corpus.row_texts import RowTexts

# Arrow's parser takes a while to start.
_ARROW_FROM_BYTES = 4 << 10


class CsvReader(BlockReader):
    @staticmethod
    def survey(file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        top = read_top(file, options.encoding, or_default(options.text_columns))
        if not top.header.names:
            return NO_RECORDS
        if top.rival_line:
            raise TextColumnError(
                "The header names no text column",
                f", only {', '.join(map(repr, top.header.names))[:300]}",
                f", but line {top.rival_line} names one. If the lines above it are a title, put a "
                "blank line below them. Otherwise name the right column with --text-column.",
            )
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
            dialect=dialect_of(quoting, scan.rows),
        )

    @cached_property
    def _header(self) -> Header:
        separator, quoting, *names = self.found.notes
        return Header(separator, quoting, tuple(names))

    def parse(self, data: bytes, block: Block) -> Chunk:
        separator, quoting, names = self._header
        # Arrow would keep the space after a delimiter and drop every backslash, and NUL upsets it.
        suits_arrow = (
            len(data) >= _ARROW_FROM_BYTES
            and len(separator) == 1
            and not (quoting == BACKSLASH and b"\\" in data)
            and b"\0" not in data
        )
        if block.regular and suits_arrow:
            return self._chunk(self._parse_with_arrow(data), [])
        good, rejects = [], []
        records = locate_records(data, self._header, block.line)
        for row, (line, record, extent) in enumerate(records, block.first_row):
            if extent.problem:
                rejects.append(Reject(row, line, extent.problem, record.rstrip("\r\n").encode()))
            else:
                good.append((record, extent.kind is Kind.REGULAR))
        if good and suits_arrow and all(is_regular for _, is_regular in good):
            data = "".join(record for record, _ in good).encode()
            return self._chunk(self._parse_with_arrow(data), rejects)
        rows = starmap(grammar_of(self._header).cells, good)
        cells = dict(zip(names, zip(*rows, strict=False), strict=False))
        columns = {name: pa.array(cells.get(name, ()), pa.string()) for name in self.wanted_columns}
        return self._chunk(pa.table(columns), rejects)

    def _chunk(self, table: pa.Table, rejects: list[Reject]) -> Chunk:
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
