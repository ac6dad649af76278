"""What readers are told and what they hand back.

A *block* is a range of a file's records, as a survey found it. A *chunk* is records in memory.
"""

import base64
import codecs
import sys
import zlib
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from batchner.corpus.columns import TextPath, check_text_columns, is_kept
from batchner.corpus.row_texts import RowTexts
from batchner.errors import UsageError

BLOCK_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 64 << 20
MAX_NESTING = 32
#: How the CSV and TSV records in outputs of format version 1 were counted.
FORMAT_1_DIALECT = "format-1"


class ReadOptions(msgspec.Struct, frozen=True):
    #: None at all means the column "text".
    text_columns: tuple[str, ...] = ()
    keep_columns: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    #: No message or reject then holds any of the input, and tables hold the texts, kept or not.
    is_private: bool = False

    def __post_init__(self) -> None:
        check_text_columns(self.text_columns)
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise UsageError(
                f"--encoding {self.encoding} is unknown. Give a name such as cp1252 or utf-16."
            ) from None

    def keeps(self, column: str) -> bool:
        return is_kept(column, self.keep_columns)


def dialect_of(quoting: str, rows: int) -> str:
    """Says that the first `rows` records of a file were numbered under this quoting."""
    return f"{quoting}:{rows}"


def split_dialect(dialect: str) -> tuple[str, int]:
    """A quoting without a number holds for all the records."""
    quoting, _, rows = dialect.partition(":")
    return quoting, int(rows or sys.maxsize)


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
    #: For a CSV or TSV file, see `dialect_of`.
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
        )
