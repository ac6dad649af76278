"""A plain text file as one row."""

import codecs

import pyarrow as pa

from batchner.corpus.column_paths import find_text_paths
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    Block,
    Chunk,
    FormatReader,
    ReadOptions,
    Survey,
    pack_schema,
    too_long,
    undecodable,
)
from batchner.corpus.row_texts import RowTexts

_SCHEMA = pa.schema([("path", pa.string()), ("text", pa.string())])


class TextReader(FormatReader):
    @staticmethod
    def survey(file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        paths = find_text_paths(_SCHEMA, options.text_columns)
        size = len(_read_as_utf8(file, options.encoding))
        return Survey(1, pack_schema(_SCHEMA), (Block(0, size, seekable=True),), paths)

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        values = self.file.name, _read_as_utf8(self.file, self.options.encoding)
        table = pa.table([pa.array([value], pa.string()) for value in values], schema=_SCHEMA)
        return 0, Chunk(table, RowTexts.of(table, self.text_paths))


def _read_as_utf8(file: InputFile, encoding: str) -> bytes:
    """In pieces, since one emoji makes a Python string take four bytes for every character."""
    decoder, pieces, size = codecs.getincrementaldecoder(encoding)(), [], 0
    with file.open() as stream:
        try:
            while data := stream.read(BLOCK_BYTES):
                size += len(data)
                if size > MAX_DOCUMENT_BYTES:
                    raise too_long("The text")
                pieces.append(decoder.decode(data).encode())
            pieces.append(decoder.decode(b"", final=True).encode())
        except UnicodeDecodeError as error:
            before = b"".join([*pieces, error.object[: error.start]])
            raise undecodable(before.count(b"\n") + 1, encoding) from None
    return b"".join(pieces).removeprefix(codecs.BOM_UTF8)
