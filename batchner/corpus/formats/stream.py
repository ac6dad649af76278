"""Read text formats as UTF-8 bytes: line by line at first, and by surveyed block afterwards."""

import codecs
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from batchner.corpus.formats.source import Source, changed_while_read, too_long
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import BLOCK_BYTES, MAX_DOCUMENT_BYTES, Block, Chunk, is_utf8


class Utf8Stream:
    """A file's content, decompressed and in UTF-8. `position` counts those bytes."""

    def __init__(self, file: InputFile, encoding: str) -> None:
        self._file, self._encoding = file, encoding
        self._open()

    def _open(self) -> None:
        self._stream = self._file.open()
        self._seekable = is_utf8(self._encoding) and self._stream.seekable()
        if not is_utf8(self._encoding):
            self._stream = pa.transcoding_input_stream(self._stream, self._encoding, "utf-8")
        self._ahead = b""
        self.position = 0

    def peek(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._stream.read(size - len(self._ahead))):
            self._ahead += more
        return self._ahead[:size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._ahead = self._ahead[size:]
        self.position += len(data)
        return data

    def skip_byte_order_mark(self) -> None:
        if self.peek(3) == codecs.BOM_UTF8:
            self.read(3)

    def seek(self, offset: int) -> None:
        if self._seekable:
            self._stream.seek(min(offset, self._stream.size()))
            self._ahead, self.position = b"", offset
        elif offset < self.position:
            self.close()
            self._open()
        while self.position < offset and self.read(min(offset - self.position, BLOCK_BYTES)):
            pass

    def close(self) -> None:
        self._stream.close()


class Stretch(NamedTuple):
    """Consecutive raw records, some perhaps blank, and the line on which each starts."""

    offset: int
    size: int
    first_line: int
    items: list[bytes]
    lines: Sequence[int]


def split_lines(data: bytes, line: int, offset: int = 0, keep_ends: bool = False) -> Stretch:
    if keep_ends or b"\r" in data:
        items = data.splitlines(keep_ends)
    else:
        items = data.removesuffix(b"\n").split(b"\n")  # the same, and faster
    return Stretch(offset, len(data), line, items, range(line, line + len(items)))


def line_stretches(
    stream: Utf8Stream, keep_ends: bool = False, longest: int = MAX_DOCUMENT_BYTES
) -> Iterator[Stretch]:
    """The rest of the stream, in stretches of whole lines. A line beyond `longest` is an error."""
    line, size = 1, BLOCK_BYTES
    while data := stream.peek(size):
        end = len(data)
        if end == size:
            # A carriage return in the last byte may be half of a line end.
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if not end:
            if size > longest:
                raise too_long(f"Line {line}")
            size = min(2 * size, longest + 2)
            continue
        stretch = split_lines(stream.read(end), line, stream.position - end, keep_ends)
        yield stretch
        line, size = line + len(stretch.items), BLOCK_BYTES


class BlockSource(Source):
    """A format whose surveyed blocks can each be parsed alone."""

    @abstractmethod
    def parse(self, data: bytes, block: Block) -> Chunk: ...

    @cached_property
    def _stream(self) -> Utf8Stream:
        return self.opened.enter_context(closing(Utf8Stream(self.file, self.options.encoding)))

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        blocks = self.found.blocks
        following = bisect_right(blocks, row, key=lambda block: block.first_row)
        block = blocks[following - 1]
        end_row = blocks[following].first_row if following < len(blocks) else self.found.rows
        self._stream.seek(block.offset)
        data = self._stream.read(block.size)
        if len(data) < block.size:
            raise changed_while_read()
        try:
            chunk = self.parse(data, block)
        except (AttributeError, TypeError, OverflowError, pa.ArrowInvalid) as error:
            # The surveyed types held every value that was there.
            raise changed_while_read() from error
        if chunk.rows != end_row - block.first_row:
            raise changed_while_read()
        return block.first_row, self._with_stored_bytes(chunk)

    def _with_stored_bytes(self, chunk: Chunk) -> Chunk:
        encoding = self.options.encoding
        if is_utf8(encoding):
            return chunk
        mark = "".encode(encoding)
        rejects = (
            replace(reject, raw=reject.raw.decode().encode(encoding).removeprefix(mark))
            for reject in chunk.rejects
        )
        return replace(chunk, rejects=tuple(rejects))
