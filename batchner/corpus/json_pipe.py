"""JSON lines as they arrive in a pipe, and as they leave it with their own bytes."""

import codecs
import os
import select
import time
from collections.abc import Sequence

import pyarrow as pa

from batchner.corpus.column_paths import find_text_paths
from batchner.corpus.json_reader import infer_fields
from batchner.corpus.json_records import (
    JsonRecord,
    json_text_columns,
    parse_records,
    row_texts_of,
    split_members,
    without_escaped_surrogates,
)
from batchner.corpus.records import (
    BLOCK_BYTES,
    ENCODING_REMEDY,
    MAX_DOCUMENT_BYTES,
    Chunk,
    ReadOptions,
    is_utf8,
    too_long,
)
from batchner.corpus.schema import spellings
from batchner.corpus.stream import RawBlock, split_lines
from batchner.errors import UsageError

# Lines that follow each other this closely share a batch.
_PAUSE_SECONDS = 0.05
# A record may lack the text. So many that do mean a wrong --text-column.
_MOST_RECORDS_WITHOUT_TEXT = 1000


class JsonPipe:
    """Reads the file descriptor `source` until it ends, or has given `limit` records."""

    def __init__(self, source: int, options: ReadOptions, limit: int | None) -> None:
        self._lines, self._options, self._limit = _Lines(source, options.encoding), options, limit
        self._columns = json_text_columns(options.text_columns)
        self._has_text_columns = False
        self._absence: UsageError | None = None
        self.records = 0

    @property
    def is_finished(self) -> bool:
        return self._lines.has_ended or self.records == self._limit

    def is_pausing(self) -> bool:
        return self.is_finished or not self._lines.are_waiting()

    def read(self) -> list[JsonRecord]:
        """Waits for some bytes, and gives the records that they complete, rejects too."""
        records = list(parse_records(self._lines.read(), self._columns))
        if self._limit is not None:
            del records[self._limit - self.records :]
        self.records += len(records)
        self._check_text_columns([record for record in records if not record.problem])
        return records

    def _check_text_columns(self, good: Sequence[JsonRecord]) -> None:
        if good and not self._has_text_columns:
            schema = pa.schema(infer_fields(record.value for record in good))
            try:
                find_text_paths(schema, self._options.text_columns)
                self._has_text_columns, self._absence = True, None
            except UsageError as error:
                self._absence = UsageError(f"stdin: {error}", f"stdin: {error.sealed}")
        if self._absence and (self.is_finished or self.records >= _MOST_RECORDS_WITHOUT_TEXT):
            raise self._absence

    def kept_keys(self, good: Sequence[JsonRecord]) -> list[str]:
        keys = set().union(*(record.value for record in good))
        return list(filter(self._is_kept, keys))

    def _is_kept(self, key: str) -> bool:
        keep = self._options.keep_columns
        return keep is None or bool(spellings(keep, key))

    def chunk_of(self, good: Sequence[JsonRecord]) -> Chunk:
        """Its table has no columns, since the records keep their own bytes."""
        found = [each for record in good for each in record.texts]
        texts = row_texts_of(found, self._columns, [column.paths[0] for column in self._columns])
        repaired = tuple(row for row, record in enumerate(good) if record.repaired)
        return Chunk(pa.table({"": pa.nulls(len(good))}).select([]), texts, (), repaired)

    def line_of(self, record: JsonRecord, added: bytes) -> bytes:
        """What is kept of the record, and the members of the JSON object `added`."""
        own = record.raw
        if record.repaired:
            own = without_escaped_surrogates(own.decode()).encode()
        if self._options.keep_columns is not None:
            written = split_members(own.decode())
            kept = (member for key, member in written.items() if self._is_kept(key))
            own = b"{%b}" % ", ".join(kept).encode()
        members = own[own.index(b"{") + 1 : own.rindex(b"}")].strip()
        return b"{%b%b%b\n" % (members, b"," if members else b"", added[1:])


class _Lines:
    """Whole lines in UTF-8, as they arrive."""

    def __init__(self, source: int, encoding: str) -> None:
        self._source, self._line, self._unended = source, 1, bytearray()
        self._decoder = None if is_utf8(encoding) else codecs.getincrementaldecoder(encoding)()
        self.has_ended = False

    def are_waiting(self) -> bool:
        return bool(select.select([self._source], [], [], _PAUSE_SECONDS)[0])

    def read(self) -> RawBlock:
        """Waits for some bytes, which may not end a line."""
        data, known = self._unended, len(self._unended)
        deadline = None
        while deadline is None or (time.monotonic() < deadline and self.are_waiting()):
            data += self._read_once()
            deadline = deadline or time.monotonic() + 10 * _PAUSE_SECONDS
            if self.has_ended or len(data) - known >= BLOCK_BYTES:
                break
        end = len(data) if self.has_ended else data.rfind(b"\n", known) + 1
        if not end and len(data) > MAX_DOCUMENT_BYTES:
            raise too_long(f"stdin: Line {self._line}")
        block = split_lines(bytes(data[:end]), self._line)
        del data[:end]
        self._line += len(block.items)
        return block

    def _read_once(self) -> bytes:
        data = os.read(self._source, BLOCK_BYTES)
        self.has_ended = not data
        try:
            return self._decoder.decode(data, self.has_ended).encode() if self._decoder else data
        except UnicodeError:
            raise UsageError(f"stdin: Not in the given encoding. {ENCODING_REMEDY}") from None
