"""What readers are told and what they hand back."""

import base64
import codecs
import zlib
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from batchner.errors import UsageError

BLOCK_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 64 << 20
MAX_NESTING = 32


@dataclass(frozen=True)
class ReadOptions:
    text_column: str | None = None
    keep_columns: tuple[str, ...] | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise UsageError(
                f"--encoding {self.encoding} is unknown. Give a name such as cp1252 or utf-16."
            ) from None


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


class Block(NamedTuple):
    """A stretch of whole records. Offset and size count decompressed UTF-8 bytes."""

    first_row: int
    size: int
    offset: int = 0
    line: int = 1
    regular: bool = False  # nothing in it needs rejecting or repairing


@dataclass(frozen=True)
class Survey:
    """What one scan of a file found."""

    rows: int
    schema: pa.Schema
    blocks: tuple[Block, ...]
    text_path: tuple[str, ...] = ()  # as this file spells it; empty if it has no good row
    layout: tuple[str, ...] = ()  # the format's notes to its own reader
    partition_columns: tuple[str, ...] = ()

    def excerpt(self, start: int, stop: int) -> "Survey":
        """Enough to read records [start, stop): their blocks, and the next to mark the end."""
        first = bisect_right(self.blocks, start, key=lambda block: block.first_row) - 1
        end = bisect_left(self.blocks, stop, key=lambda block: block.first_row)
        return replace(self, blocks=self.blocks[max(first, 0) : end + 1])

    def to_json(self) -> dict[str, Any]:
        notes = {
            "text_path": self.text_path,
            "layout": self.layout,
            "partition_columns": self.partition_columns,
        }
        return {
            "rows": self.rows,
            "schema": pack_schema(self.schema),
            "blocks": [list(block) for block in self.blocks],
            **{key: list(value) for key, value in notes.items() if value},
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Survey":
        return cls(
            data["rows"],
            unpack_schema(data["schema"]),
            tuple(Block(*block) for block in data["blocks"]),
            tuple(data.get("text_path", ())),
            tuple(data.get("layout", ())),
            tuple(data.get("partition_columns", ())),
        )


def pack_schema(schema: pa.Schema) -> str:
    return _pack(schema.serialize().to_pybytes())


@lru_cache(maxsize=256)
def _pack(serialised: bytes) -> str:
    return base64.b64encode(zlib.compress(serialised)).decode()


@lru_cache(maxsize=256)
def unpack_schema(packed: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(zlib.decompress(base64.b64decode(packed))))


@dataclass(frozen=True)
class Reject:
    """A bad record. `row` counts from 0, `line` from 1; `raw` lacks the closing line end."""

    row: int
    line: int
    reason: str
    raw: bytes


@dataclass(frozen=True)
class Chunk:
    """Consecutive records: the good ones in `table`, with their `texts`, and the bad ones."""

    table: pa.Table
    texts: pa.Array
    rejects: tuple[Reject, ...] = ()
    repaired_rows: tuple[int, ...] = ()

    @property
    def rows(self) -> int:
        return len(self.texts) + len(self.rejects)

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
            self.texts.slice(offset, length),
            rejects,
            tuple(row for row in self.repaired_rows if start <= row < stop),
        )
