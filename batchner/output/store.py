"""Where parts are kept: a folder or S3 prefix of Parquet files, or the row groups of one file."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.storage import is_url, map_requests
from batchner.errors import BatchnerError, UsageError
from batchner.output import format_1
from batchner.output.files import Folder
from batchner.output.footer import (
    FOOTER_KEY,
    FORMAT_VERSION,
    Footer,
    Layout,
    Part,
    Segment,
    decode,
    encode,
    format_version,
)

T = TypeVar("T")

SUCCESS = "_SUCCESS"
#: The part without rows, which keeps the fates, and lets an empty output open as a table.
EMPTY_PART = "part-00000000-000000000000-0.parquet"
COMPRESSION = "zstd"
_PART_NAME = re.compile(r"part-\d{8,}-\d{12,}-[0-9a-f]+(_\d+)?\.parquet")
_NOT_OURS = (pa.ArrowInvalid, msgspec.MsgspecError, LookupError, TypeError, ValueError, zlib.error)


class DamagedPartError(UsageError):
    pass


class Store(Protocol):
    def parts(self) -> list[Part]:
        """All of them, in order."""

    def find(self, name: str) -> Part | None: ...

    def read(self, part: Part, columns: list[str] | None = None) -> pa.Table: ...

    def damaged(self) -> list[str]:
        """Read every part, and give a message for each that cannot be read."""

    def publish(self, parts: Iterable[tuple[Part, pa.Table]]) -> None:
        """Add parts, or replace those of the same names."""

    def delete(self, part: Part) -> None: ...

    def is_complete(self) -> bool: ...

    def mark_incomplete(self) -> None: ...

    def finish(self, is_complete: bool) -> None:
        """End a run: what was published becomes the output."""


def part_name(first: Segment, taken: set[str]) -> str:
    """Sorts by input order, and is the same for whoever annotates these rows."""
    stem = f"part-{first.source.number:08d}-{first.start:012d}-{first.source.id[:12]}"
    name, attempt = f"{stem}.parquet", 0
    while name in taken:
        attempt += 1
        name = f"{stem}_{attempt}.parquet"
    return name


def position_of(name: str) -> tuple[int, int]:
    """The `Segment.position` that a part is named for."""
    number, start = name.split("-")[1:3]
    return int(number), int(start)


class PartFolder(Store):
    """The usual output, in which each part is its own proof of work done."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def parts(self) -> list[Part]:
        return self.load(self.names())

    def load(self, names: Sequence[str]) -> list[Part]:
        return map_requests(self._part, names, is_url(self.folder.path))

    def names(self) -> list[str]:
        names = [name for name in self.folder.names() if name != SUCCESS and name[0] != "."]
        if foreign := [name for name in names if not _PART_NAME.fullmatch(name)]:
            raise UsageError(
                f"The output {self.folder} holds files that batchner did not write "
                f"({', '.join(foreign[:3])}). Move them away, or choose a new or empty folder."
            )
        return names

    def find(self, name: str) -> Part | None:
        return self._part(name) if self.folder.exists(name) else None

    def read(self, part: Part, columns: list[str] | None = None) -> pa.Table:
        with self._opened(part.name) as file:
            if zlib.crc32(_footer_text(file)) != part.checksum:
                raise BatchnerError(f"Another run changed {self.folder}/{part.name}. Run again.")
            return _checked(file.read(columns), part)

    def damaged(self) -> list[str]:
        return _faults(lambda name: self.read(self._part(name)), self.names())

    def publish(self, parts: Iterable[tuple[Part, pa.Table]]) -> None:
        self.folder.publish((part.name, partial(_write, part.footer, rows)) for part, rows in parts)

    def delete(self, part: Part) -> None:
        self.folder.delete(part.name)

    def is_complete(self) -> bool:
        return self.folder.exists(SUCCESS)

    def mark_incomplete(self) -> None:
        self.folder.delete(SUCCESS)

    def finish(self, is_complete: bool) -> None:
        if not is_complete:
            self.mark_incomplete()
        elif not self.is_complete():
            self.folder.write(SUCCESS, b"")

    def _part(self, name: str) -> Part:
        with self._opened(name) as file:
            return _decode_part(name, _footer_text(file), f"{self.folder}/{name}")

    @contextmanager
    def _opened(self, name: str) -> Iterator[pq.ParquetFile]:
        damaged = DamagedPartError(
            f"{self.folder}/{name} is damaged or was rewritten by another program. "
            "Delete it, and its rows will be annotated again."
        )
        with self.folder.open(name) as stream, _faults_as(damaged):
            yield pq.ParquetFile(stream, page_checksum_verification=True)


class _Index(msgspec.Struct):
    """The footer of a single file. Those of its parts lie under their names."""

    complete: bool
    parts: list[str]
    format_version: int = FORMAT_VERSION


class SingleFile(Store):
    """Parts wait in the state folder, and then become the row groups of one file.

    A waiting part hides the merged one of the same name, and one without columns deletes it.
    """

    def __init__(self, folder: Folder, name: str, waiting: Folder) -> None:
        self._folder, self._name = folder, name
        self._waiting = PartFolder(waiting)
        self._metadata: pq.FileMetaData | None = None
        self._merged: dict[str, Part] = {}
        self._row_groups: dict[str, int] = {}
        self._is_marked_complete = False

    def parts(self) -> list[Part]:
        self._load_merged()
        parts = self._merged | {part.name: part for part in self._waiting.parts()}
        return [parts[name] for name in sorted(parts) if not _is_deletion(parts[name])]

    def find(self, name: str) -> Part | None:
        part = self._waiting.find(name) or self._merged.get(name)
        return None if part is None or _is_deletion(part) else part

    def read(self, part: Part, columns: list[str] | None = None) -> pa.Table:
        if self._waiting.folder.exists(part.name):
            return self._waiting.read(part, columns)
        row_group = self._row_groups[part.name]
        damaged = UsageError(
            f"{self._folder}/{self._name} is damaged in row group {row_group} ({part.name}). "
            "Restore it from a backup, or delete it to annotate everything again."
        )
        with self._folder.open(self._name) as stream, _faults_as(damaged):
            file = pq.ParquetFile(stream, metadata=self._metadata, page_checksum_verification=True)
            return _checked(file.read_row_group(row_group, columns), part)

    def damaged(self) -> list[str]:
        return _faults(self.read, self.parts())

    def publish(self, parts: Iterable[tuple[Part, pa.Table]]) -> None:
        self._waiting.publish(parts)

    def delete(self, part: Part) -> None:
        deletion = Part(part.name, Footer(Layout(pa.schema([]), ())))
        self.publish([(deletion, pa.table({"deleted": pa.nulls(0)}))])

    def is_complete(self) -> bool:
        return self._is_marked_complete and not self._waiting.folder.names()

    def mark_incomplete(self) -> None:
        """The file stays as it was, and whole, until `finish` replaces it."""

    def finish(self, is_complete: bool) -> None:
        waiting = self._waiting.folder.names()
        if (waiting or is_complete != self._is_marked_complete) and (parts := self.parts()):
            self._folder.publish([(self._name, partial(self._merge, parts, is_complete))])
            for name in waiting:
                self._waiting.folder.delete(name)
            self._load_merged()

    def _merge(self, parts: list[Part], is_complete: bool, sink: pa.NativeFile) -> None:
        schema = parts[0].footer.layout.schema
        with _parquet_writer(sink, schema) as writer:
            for part in parts:
                writer.write_table(self.read(part).cast(schema), max(part.footer.rows, 1))
            index = _Index(is_complete, [part.name for part in parts])
            # A key for each part, because readers limit the length of one value.
            footers = {part.name.encode(): part.footer.encode() for part in parts}
            writer.add_key_value_metadata({FOOTER_KEY: encode(index), **footers})

    def _load_merged(self) -> None:
        if not self._folder.exists(self._name):
            return
        where = f"{self._folder}/{self._name}"
        foreign = UsageError(
            f"The output {where} is damaged, or batchner did not write it. "
            "Move it away, or choose another name."
        )
        with self._folder.open(self._name) as stream, _faults_as(foreign):
            metadata = pq.read_metadata(stream)
            texts = metadata.metadata
            format_version(texts[FOOTER_KEY], where)
            index = decode(texts[FOOTER_KEY], _Index)
            parts = [_decode_part(name, texts[name.encode()], where) for name in index.parts]
            if any(metadata.row_group(i).num_rows != p.footer.rows for i, p in enumerate(parts)):
                raise foreign
        self._metadata, self._is_marked_complete = metadata, index.complete
        self._merged = {part.name: part for part in parts}
        self._row_groups = {name: row_group for row_group, name in enumerate(index.parts)}


def _is_deletion(part: Part) -> bool:
    return not part.footer.layout.schema.names


def _footer_text(file: pq.ParquetFile) -> bytes:
    text: bytes = file.metadata.metadata[FOOTER_KEY]
    return text


def _decode_part(name: str, text: bytes, where: str) -> Part:
    is_current = format_version(text, where) == FORMAT_VERSION
    return Part(
        name, Footer.decode(text) if is_current else format_1.footer(text), zlib.crc32(text)
    )


def _checked(rows: pa.Table, part: Part) -> pa.Table:
    if len(rows) != part.footer.rows:
        raise pa.ArrowInvalid("The footer counts other rows.")
    return rows


def _faults(read: Callable[[T], object], parts: Iterable[T]) -> list[str]:
    messages = []
    for part in parts:
        try:
            read(part)
        except UsageError as error:
            messages.append(str(error))
    return messages


@contextmanager
def _faults_as(damaged: UsageError) -> Iterator[None]:
    """Arrow calls bad data an OSError too, but without the number that a system's has."""
    try:
        yield
    except _NOT_OURS:
        raise damaged from None
    except OSError as error:
        if error.errno or "AWS Error" in str(error):
            raise
        raise damaged from None


def _parquet_writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(sink, schema, compression=COMPRESSION, write_page_checksum=True)


def _write(footer: Footer, rows: pa.Table, sink: pa.NativeFile) -> None:
    with _parquet_writer(sink, rows.schema) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata({FOOTER_KEY: footer.encode()})
