"""What the reader of a format is told, what it hands back, and the errors that all share.

A *block* is a range of a file's records, as a survey found it. A *chunk* is records in memory.
"""

import base64
import codecs
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pkgutil import resolve_name
from typing import ClassVar

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from batchner.corpus.column_paths import (
    EVERY_STRING,
    TextPath,
    check_text_columns,
    cut_to,
    find_text_paths,
    kept_paths,
    or_default,
    possible_paths,
)
from batchner.corpus.input_file import INPUT_FORMATS, InputFile
from batchner.corpus.row_texts import RowTexts
from batchner.errors import BatchnerError, UsageError

BLOCK_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 64 << 20
ENCODING_REMEDY = (
    "Save the file as UTF-8, or give its encoding with --encoding, such as cp1252 or utf-16. "
    "That option applies to every input of the run."
)
SPREADSHEET_REFUSAL = (
    "Spreadsheets are not read. Save each sheet as CSV in UTF-8, and move the spreadsheet out of "
    "the inputs."
)


class ReadOptions(msgspec.Struct, frozen=True):
    #: None at all means the column "text".
    text_columns: tuple[str, ...] = ()
    keep_columns: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    #: Whether tables hold the texts, as strings, even where `keep_columns` leaves them out. Their
    #: dictionaries then hold only the values that their rows use.
    keeps_texts: bool = False

    def __post_init__(self) -> None:
        check_text_columns(self.text_columns)
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise UsageError(
                f"--encoding {self.encoding} is unknown. Give a name such as cp1252 or utf-16."
            ) from None

    @property
    def reads_every_string(self) -> bool:
        return EVERY_STRING in self.text_columns

    def kept(self, schema: pa.Schema, text_paths: Sequence[TextPath] = ()) -> pa.Schema:
        """What passes through of a file's columns."""
        if self.keep_columns is None:
            return schema
        texts = text_paths if self.keeps_texts else ()
        if self.reads_every_string:  # which are looked for in the table that passes through
            texts = find_text_paths(schema, self.text_columns)
        return pa.schema(cut_to(schema, [*kept_paths(schema, self.keep_columns), *texts]))


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


class Block(msgspec.Struct, frozen=True, array_like=True, gc=False):
    first_row: int
    #: About how many bytes the records take in memory.
    size: int
    #: Whether reading can begin here without decoding what comes before.
    seekable: bool
    #: Where a text format has the records, in decompressed UTF-8 bytes.
    offset: int = 0
    length: int = 0
    line: int = 1
    #: Whether it is known that no record needs rejecting or repairing.
    regular: bool = False


class Survey(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one scan of a file found."""

    rows: int
    packed_schema: str
    blocks: tuple[Block, ...] = ()
    #: As this file spells them; none if it has no good row.
    text_paths: tuple[TextPath, ...] = ()
    #: What the format's reader needs to know.
    notes: tuple[str, ...] = ()
    #: Of a CSV or TSV file: its quoting, and how many records were numbered under it.
    dialect: str = ""
    partition_columns: tuple[str, ...] = ()

    @property
    def schema(self) -> pa.Schema:
        return unpack_schema(self.packed_schema)

    def block_holding(self, row: int) -> tuple[Block, int]:
        """The block, and the number of its records."""
        following = bisect_right(self.blocks, row, key=lambda block: block.first_row)
        end = self.blocks[following].first_row if following < len(self.blocks) else self.rows
        block = self.blocks[following - 1]
        return block, end - block.first_row

    def excerpt(self, start: int, stop: int) -> "Survey":
        """Enough to read records [start, stop): their blocks, and the next to mark the end."""
        first = bisect_right(self.blocks, start, key=lambda block: block.first_row) - 1
        end = bisect_left(self.blocks, stop, key=lambda block: block.first_row)
        return replace(self, blocks=self.blocks[max(first, 0) : end + 1])


def pack_schema(schema: pa.Schema) -> str:
    return _pack(schema.serialize().to_pybytes())


@lru_cache(maxsize=256)
def _pack(serialised: bytes) -> str:
    return base64.b64encode(zlib.compress(serialised)).decode()


@lru_cache(maxsize=256)
def unpack_schema(packed: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(zlib.decompress(base64.b64decode(packed))))


NO_RECORDS = Survey(0, pack_schema(pa.schema([])))


class Reject(msgspec.Struct, frozen=True):
    """A bad record. `row` counts from 0, `line` from 1; `raw` lacks the closing line end."""

    row: int
    line: int
    reason: str
    raw: bytes


@dataclass(frozen=True)
class Chunk:
    """Consecutive records: the good ones in `table`, with their texts, and the bad ones."""

    table: pa.Table
    row_texts: RowTexts
    rejects: tuple[Reject, ...] = ()
    repaired_rows: tuple[int, ...] = ()
    #: The documents with something in `not_read`, whether or not that column is kept.
    partly_read_rows: tuple[int, ...] = ()

    @property
    def texts(self) -> pa.Array:
        return self.row_texts.flat

    @property
    def rows(self) -> int:
        return len(self.table) + len(self.rejects)

    @property
    def repaired(self) -> int:
        """The number of rows in which a lone surrogate became U+FFFD."""
        return len(self.repaired_rows)

    @property
    def partly_read(self) -> int:
        return len(self.partly_read_rows)

    def between(self, first_row: int, start: int, stop: int) -> "Chunk":
        """Records [start, stop) of the file, given that this chunk begins at `first_row`."""
        if stop - start == self.rows:
            return self
        rejects = tuple(reject for reject in self.rejects if start <= reject.row < stop)
        offset = start - first_row - sum(reject.row < start for reject in self.rejects)
        length = stop - start - len(rejects)
        return Chunk(
            self.table.slice(offset, length),
            self.row_texts.slice(offset, length),
            rejects,
            tuple(row for row in self.repaired_rows if start <= row < stop),
            tuple(row for row in self.partly_read_rows if start <= row < stop),
        )


class FormatReader(ABC):
    """One surveyed file, opened at the first read. Errors need not name the file."""

    #: Those of every file, for a format of documents.
    columns: ClassVar[pa.Schema]

    def __init__(
        self, file: InputFile, found: Survey, schema: pa.Schema, options: ReadOptions
    ) -> None:
        self.file, self.found, self.schema, self.options = file, found, schema, options
        self.opened = ExitStack()

    @classmethod
    @abstractmethod
    def survey(cls, file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        """Scan the file. The schema has all the file's own columns, kept or not."""

    @abstractmethod
    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        """A chunk that holds this record, and the index of its first."""

    def records_within(self, size: int) -> int:
        """How many records lie wholly within so many decompressed bytes, if the format can grow."""
        return self.found.rows

    @cached_property
    def text_paths(self) -> tuple[TextPath, ...]:
        if self.found.text_paths or self.options.reads_every_string:
            return self.found.text_paths
        return tuple(possible_paths(column)[0] for column in or_default(self.options.text_columns))

    @cached_property
    def wanted_columns(self) -> list[str]:
        """The file's own columns that are kept or hold texts, as it spells them."""
        names = columns_to_read(self.found.schema, self.text_paths)
        return [name for name in names if name not in self.found.partition_columns]

    def close(self) -> None:
        self.opened.close()


@cache
def reader_of(format: str) -> type[FormatReader]:
    return resolve_name(f"{__package__}.{INPUT_FORMATS[format].reader}")


def columns_to_read(kept: pa.Schema, text_paths: Sequence[TextPath]) -> list[str]:
    return list(dict.fromkeys([*kept.names, *(path[0] for path in text_paths)]))


def too_long(place: str) -> UsageError:
    return UsageError(
        f"{place} is longer than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for one document. "
        "Split or remove it."
    )


def undecodable(line: int, encoding: str = "UTF-8") -> UsageError:
    return UsageError(f"Line {line} is not {encoding}. {ENCODING_REMEDY}")


def changed_while_read() -> BatchnerError:
    return BatchnerError("The file changed while it was read. Run again once it is complete.")
