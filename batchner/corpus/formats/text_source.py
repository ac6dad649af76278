"""A plain text file as one row."""

import pyarrow as pa

from batchner.corpus.columns import find_text_path, text_values
from batchner.corpus.formats.source import Source, too_long, undecodable
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    Block,
    Chunk,
    ReadOptions,
    Survey,
)

_SCHEMA = pa.schema([("path", pa.string()), ("text", pa.string())])


class TextSource(Source):
    @staticmethod
    def survey(file: InputFile, options: ReadOptions) -> Survey:
        path = find_text_path(_SCHEMA, options.text_column)
        size = len(_read_text(file, options.encoding).encode())
        return Survey(1, _SCHEMA, (Block(0, size),), path)

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        values = self.file.name, _read_text(self.file, self.options.encoding)
        table = pa.table([pa.array([value], pa.string()) for value in values], schema=_SCHEMA)
        return 0, Chunk(table, text_values(table, self.found.text_path))


def _read_text(file: InputFile, encoding: str) -> str:
    data = bytearray()
    with file.open() as stream:
        while more := stream.read(BLOCK_BYTES):
            data += more
            if len(data) > MAX_DOCUMENT_BYTES:
                raise too_long("The text")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise undecodable(data.count(b"\n", 0, error.start) + 1, encoding) from None
