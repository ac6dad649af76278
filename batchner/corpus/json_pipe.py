"""JSON lines as they arrive in a pipe, and as they leave it with their own bytes."""

import codecs
import json
import os
import re
import select
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from batchner.corpus.column_paths import (
    EACH,
    TextPath,
    field_name,
    find_text_paths,
    in_lists,
    likeliest_path,
)
from batchner.corpus.json_reader import infer_fields
from batchner.corpus.json_records import (
    JsonRecord,
    json_text_columns,
    parse_records,
    row_texts_of,
    split_members,
    split_values,
    strings_in,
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
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import key_for, spellings
from batchner.corpus.stream import RawBlock, split_lines
from batchner.errors import UsageError

# Lines that follow each other this closely share a batch.
_PAUSE_SECONDS = 0.05
# A record may lack the text. So many that do mean a wrong --text-column.
_MOST_RECORDS_WITHOUT_TEXT = 1000

_STRING = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*+:)?')
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.")
_NEEDED_ESCAPES = {code: json.dumps(chr(code))[1:-1] for code in (*range(32), *b'"\\')}


@dataclass(frozen=True)
class _RecordTexts(RowTexts):
    """Records need not share their keys, so these paths only number the text columns."""

    keys: list[str]

    @property
    def field_names(self) -> list[str]:
        return self.keys


class JsonPipe:
    """Reads the file descriptor `source` until it ends, or has given `limit` records."""

    def __init__(self, source: int, options: ReadOptions, limit: int | None) -> None:
        self._lines, self._options, self._limit = _Lines(source, options.encoding), options, limit
        self._columns = json_text_columns(options.text_columns)
        self._has_text_columns = False
        self._absence: UsageError | None = None
        self.records = 0
        #: Of the chunks' tables. They hold at most the texts, since records keep their own bytes.
        self.schema = pa.schema(
            (str(index), in_lists(pa.large_string(), column.name))
            for index, column in enumerate(self._columns if options.keeps_texts else ())
        )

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
        # Where texts are to be replaced, a wrong name would pass every record on as it is.
        patience = 0 if self._options.keeps_texts else _MOST_RECORDS_WITHOUT_TEXT
        if self._absence and (self.is_finished or self.records >= patience):
            raise self._absence

    def kept_keys(self, good: Sequence[JsonRecord]) -> list[str]:
        keys = set().union(*(record.value for record in good))
        keep = self._options.keep_columns
        return [key for key in keys if keep is None or spellings(keep, key)]

    def chunk_of(self, good: Sequence[JsonRecord]) -> Chunk:
        paths = [(str(n), *[EACH] * each.name.count(EACH)) for n, each in enumerate(self._columns)]
        texts = row_texts_of([t for record in good for t in record.texts], self._columns, paths)
        table = pa.table(texts.columns, [path[0] for path in paths]).select(self.schema.names)
        repaired = tuple(row for row, record in enumerate(good) if record.repaired)
        names = self._field_names(good, texts)
        return Chunk(table, _RecordTexts(texts.paths, texts.columns, names), (), repaired)

    def _field_names(self, good: Sequence[JsonRecord], texts: RowTexts) -> list[str]:
        if self._options.reads_every_string:
            return [field_name(path) for record in good for path, _ in strings_in(record.value)]
        paths = self._paths(good[0], [column.name for column in self._columns])
        return RowTexts(tuple(paths), texts.columns).field_names

    def lines_of(self, good: Sequence[JsonRecord], table: pa.Table) -> bytes:
        """`table` has the columns of their chunk, with new texts, and then any that are added."""
        return b"".join(map(self._line, good, table.to_pylist()))

    def _line(self, record: JsonRecord, row: dict[str, Any]) -> bytes:
        own = record.raw.removeprefix(codecs.BOM_UTF8).decode()
        if record.repaired:
            own = without_escaped_surrogates(own)
        if self._options.keeps_texts:
            own = self._with_texts(own, [row.pop(name) for name in self.schema.names])
        if (keep := self._options.keep_columns) is not None:
            own = _cut(own.strip(), [*self._paths(record, keep), *self._kept_text_paths(record)])
        if not row:
            return own.encode() + b"\n"
        members = own.strip()[1:-1].strip().encode()
        return b"{%b%b%b\n" % (members, b"," if members else b"", msgspec.json.encode(row)[1:])

    def _kept_text_paths(self, record: JsonRecord) -> list[TextPath]:
        if self._options.reads_every_string:
            return list({path for path, _ in strings_in(record.value)})
        names = [column.name for column in self._columns if self._options.keeps_texts]
        return self._paths(record, names)

    @staticmethod
    def _paths(record: JsonRecord, names: Sequence[str]) -> list[TextPath]:
        return [likeliest_path(list(record.value), name) for name in names]

    def _with_texts(self, line: str, texts: list[Any]) -> str:
        """With its strings numbered, the record tells by the usual walk which are its texts."""
        numbered = _with_strings(line, lambda number, _: f'"{number}"')
        outline = json.loads(numbered, parse_int=len)
        new = dict(_pairs([column.texts_in(outline) for column in self._columns], texts))
        current = {number for _, number in strings_in(outline)}

        def rewritten(number: str, written: str) -> str:
            if number not in current:  # under a key that occurs again, so it was never read
                return '""'
            return _written_like(written, new[number]) if number in new else written

        return _with_strings(line, rewritten)


def _with_strings(line: str, change: Callable[[str, str], str]) -> str:
    """Each string but the keys is changed. It is known by where it starts."""
    return _STRING.sub(
        lambda found: found[0] if found[2] else change(str(found.start()), found[0]), line
    )


def _pairs(old: Any, new: Any) -> Iterator[tuple[str, str]]:
    """The strings of two values of one shape, side by side."""
    if isinstance(old, list):
        for pair in zip(old, new, strict=True):
            yield from _pairs(*pair)
    elif old is not None:
        yield old, new


def _written_like(written: str, text: str) -> str:
    """As a JSON string that escapes each character as the written one does."""
    if json.loads(written) == text:
        return written
    own = {ord(json.loads(f'"{escape}"')): escape for escape in set(_ESCAPE.findall(written))}
    return f'"{text.translate(_NEEDED_ESCAPES | own)}"'


def _cut(value: str, paths: Sequence[TextPath]) -> str:
    """A value as it is written, without what lies beside these paths."""
    if not all(paths):
        return value
    if value.startswith("{"):
        members, rests = split_members(value), defaultdict(list)
        for path in paths:
            rests[key_for(path[0], members)].append(path[1:])
        kept = (
            key + _cut(own, rests[name]) for name, (key, own) in members.items() if name in rests
        )
        return "{" + ", ".join(kept) + "}"
    if value.startswith("[") and (inner := [path[1:] for path in paths if path[0] == EACH]):
        items = split_values(value[1:].encode(), 1).items
        return "[" + ", ".join(_cut(item.decode(), inner) for item in items) + "]"
    return "null"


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
