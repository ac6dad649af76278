"""CSV and TSV files as tables of strings."""

from contextlib import closing

import pyarrow as pa

from batchner.corpus.columns import DEFAULT_TEXT_COLUMN, find_text_path, text_values
from batchner.corpus.formats.csv_records import Header, open_records, parse_records
from batchner.corpus.formats.stream import BlockSource, Utf8Stream
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import BLOCK_BYTES, Block, Chunk, ReadOptions, Reject, Survey
from batchner.errors import UsageError


class CsvSource(BlockSource):
    @staticmethod
    def survey(file: InputFile, options: ReadOptions) -> Survey:
        with closing(Utf8Stream(file, options.encoding)) as stream:
            expected = options.text_column or DEFAULT_TEXT_COLUMN
            header, records = open_records(stream, file.format, expected)
            schema = pa.schema([pa.field(name, pa.string()) for name in header.names])
            try:
                path = find_text_path(schema, options.text_column) if header.names else ()
            except UsageError as error:
                raise UsageError(f"{error} The first line must be the header.") from None
            blocks: list[Block] = []
            rows = 0
            while first := next(records, None):
                last, first_row = first, rows
                rows += 1
                while last.offset - first.offset < BLOCK_BYTES and (record := next(records, None)):
                    last, rows = record, rows + 1
                size = last.offset + len(last.raw) - first.offset
                blocks.append(Block(first_row, size, first.offset, first.line))
        return Survey(rows, schema, tuple(blocks), path, (header.separator, *header.names))

    def parse(self, data: bytes, block: Block) -> Chunk:
        header = Header(self.found.layout[0], self.found.layout[1:])
        good, rejects = [], []
        for row, record in enumerate(parse_records(data, header, block.line), block.first_row):
            if record.problem:
                rejects.append(Reject(row, record.line, record.problem, record.raw.rstrip(b"\r\n")))
            else:
                good.append(record.cells)
        columns = list(zip(*good, strict=True)) or [()] * len(header.names)
        table = pa.table([pa.array(cells, pa.string()) for cells in columns], list(header.names))
        return Chunk(table, text_values(table, self.found.text_path), tuple(rejects))
