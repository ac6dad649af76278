"""Read text formats as UTF-8 bytes: line by line at first, and by surveyed block afterwards."""

import codecs
import dataclasses
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    Block,
    Chunk,
    FormatReader,
    changed_while_read,
    is_utf8,
    too_long,
    undecodable,
)


class Utf8Stream:
    """A file's content, decompressed and in UTF-8. `position` counts those bytes."""

    def __init__(self, file: InputFile, encoding: str) -> None:
        self.file, self._encoding = file, encoding
        self.is_seekable = is_utf8(encoding) and not file.compression
        self._raw = file.open_raw() if self.is_seekable else None
        self._open(0)

    def _open(self, offset: int) -> None:
        if self._raw is not None:
            self._stream = self._raw.get_stream(offset, max(self.file.size - offset, 0))
        elif is_utf8(self._encoding):
            self._stream = self.file.open()
        else:
            self._stream = pa.transcoding_input_stream(self.file.open(), self._encoding, "utf-8")
        self._ahead, self.position = b"", offset

    def peek(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._stream.read(size - len(self._ahead))):
            self._ahead += more
        return self._ahead[:size]

    def peek_lines(self, size: int) -> tuple[bytes, bool]:
        """The whole lines within the next `size` bytes, and whether they are the last.

        A last line that is still being written is left for the next run.
        """
        data = self.peek(size)
        is_last = len(data) < size
        if is_last and (data[-1:] in b"\r\n" or not self.file.is_growing()):
            return data, True
        # A carriage return in the last byte may be half of a line end.
        return data[: data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1], is_last

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self.skip(len(data))
        return data

    def skip(self, size: int) -> None:
        """Pass over bytes that have been peeked at."""
        self._ahead = self._ahead[size:]
        self.position += size

    def skip_byte_order_mark(self) -> None:
        if self.peek(3) == codecs.BOM_UTF8:
            self.skip(3)

    def seek(self, offset: int) -> None:
        is_far = offset > self.position + len(self._ahead)
        if offset < self.position or (self.is_seekable and is_far):
            self._open(offset if self.is_seekable else 0)
        while self.position < offset and self.read(min(offset - self.position, BLOCK_BYTES)):
            pass

    def __enter__(self) -> "Utf8Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()
        if self._raw is not None:
            self._raw.close()


class RawBlock(NamedTuple):
    """Consecutive bytes of a file, as records that may be blank, and the line where each starts."""

    offset: int
    data: bytes
    first_line: int
    items: list[bytes]
    lines: Sequence[int]


def split_lines(data: bytes, line: int, offset: int = 0) -> RawBlock:
    if b"\r" in data:
        items = data.splitlines()
    elif not (items := data.split(b"\n"))[-1]:  # the same, and faster
        items.pop()
    return RawBlock(offset, data, line, items, range(line, line + len(items)))


def line_blocks(stream: Utf8Stream, longest: int = MAX_DOCUMENT_BYTES) -> Iterator[RawBlock]:
    """The rest of the stream, in blocks of whole lines. A line beyond `longest` is an error."""
    line, size, is_last = 1, BLOCK_BYTES, False
    while not is_last:
        data, is_last = stream.peek_lines(size)
        if data:
            block = split_lines(data, line, stream.position)
            stream.skip(len(data))
            yield block
            line, size = line + len(block.items), BLOCK_BYTES
        elif size > longest and not is_last:
            raise too_long(f"Line {line}")
        else:
            size = min(2 * size, longest + 2)


def read_lines(file: InputFile, encoding: str) -> list[str]:
    """All the lines, without their ends."""
    with Utf8Stream(file, encoding) as stream:
        refuse_utf16(stream.peek(4))
        return [
            decoded(raw, line).removeprefix("\ufeff")
            for block in line_blocks(stream)
            for line, raw in zip(block.lines, block.items, strict=True)
        ]


def refuse_utf16(head: bytes) -> None:
    """Without a byte order mark, it would pass for UTF-8."""
    if b"\x00" in head[:4]:
        raise undecodable(1)


def decoded(data: bytes, first_line: int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise undecodable(first_line + len(data[: error.start + 1].splitlines()) - 1) from None


class BlockReader(FormatReader):
    """A format whose surveyed blocks can each be parsed alone."""

    #: What the file is decoded from, if not the encoding of the run.
    stream_encoding: ClassVar[str] = ""

    @abstractmethod
    def parse(self, data: bytes, block: Block) -> Chunk: ...

    @abstractmethod
    def record_ends(self, data: bytes) -> Iterator[int]:
        """Where each record of a block ends, before its line end."""

    def begin(self, stream: Utf8Stream) -> None:
        """Called with the file just opened, for a format that needs to see its top."""

    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        block, rows = self.found.block_holding(row)
        try:
            chunk = self.parse(self._data_of(block), block)
        except (AttributeError, TypeError, OverflowError, pa.ArrowInvalid) as error:
            # The surveyed types held every value that was there.
            raise changed_while_read() from error
        if chunk.rows != rows:
            raise changed_while_read()
        return block.first_row, self._with_stored_bytes(chunk)

    def records_within(self, size: int) -> int:
        size = _utf8_size(self.file, self._encoding, size)
        if not (begun := bisect_left(self.found.blocks, size, key=lambda block: block.offset)):
            return 0
        block = self.found.blocks[begun - 1]
        ends = self.record_ends(self._data_of(block))
        return block.first_row + sum(block.offset + end <= size for end in ends)

    @property
    def _encoding(self) -> str:
        return self.stream_encoding or self.options.encoding

    @cached_property
    def _stream(self) -> Utf8Stream:
        stream = self.opened.enter_context(Utf8Stream(self.file, self._encoding))
        self.begin(stream)
        return stream

    def _data_of(self, block: Block) -> bytes:
        self._stream.seek(block.offset)
        data = self._stream.read(block.length)
        if len(data) < block.length:
            raise changed_while_read()
        return data

    def _with_stored_bytes(self, chunk: Chunk) -> Chunk:
        encoding = self._encoding
        if is_utf8(encoding):
            return chunk
        mark = "".encode(encoding)
        rejects = (
            replace(reject, raw=reject.raw.decode().encode(encoding).removeprefix(mark))
            for reject in chunk.rejects
        )
        return dataclasses.replace(chunk, rejects=tuple(rejects))


def _utf8_size(file: InputFile, encoding: str, size: int) -> int:
    if is_utf8(encoding):
        return size
    decoder, utf8_size = codecs.getincrementaldecoder(encoding)(), 0
    with file.open() as stream:
        while data := stream.read(min(size, BLOCK_BYTES)):
            size -= len(data)
            utf8_size += len(decoder.decode(data).encode())
    return utf8_size
