"""The usual output: a folder of Parquet parts, each its own proof of work done."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.s3 import map_requests
from batchner.errors import BatchnerError, UsageError
from batchner.output.folder import Folder
from batchner.output.footer import FOOTER_KEY, Footer, Segment, Source
from batchner.output.prefix import Prefix

SUCCESS = "_SUCCESS"
EMPTY_PART = "part-00000000-000000000000-0.parquet"
COMPRESSION = "zstd"
_PART_NAME = re.compile(r"part-\d{8,}-\d{12,}-[0-9a-f]+(_\d+)?\.parquet")


@dataclass(frozen=True)
class Part:
    name: str
    footer: Footer


def segments_of(parts: Iterable[Part]) -> list[Segment]:
    return [segment for part in parts for segment in part.footer.segments]


def part_name(source: Source, start: int, taken: set[str]) -> str:
    """Sorts by input order, and is the same for whoever annotates these rows."""
    stem = f"part-{source.number:08d}-{start:012d}-{source.id}"
    name, attempt = f"{stem}.parquet", 0
    while name in taken:
        attempt += 1
        name = f"{stem}_{attempt}.parquet"
    return name


class PartFolder:
    def __init__(self, folder: Folder | Prefix) -> None:
        self.folder = folder

    def parts(self) -> list[Part]:
        return self.load(self.names())

    def load(self, names: Sequence[str]) -> list[Part]:
        footers = map_requests(self._footer, names, isinstance(self.folder, Prefix))
        return list(map(Part, names, footers))

    def names(self) -> list[str]:
        names = [name for name in self.folder.names() if name != SUCCESS and name[0] != "."]
        if foreign := [name for name in names if not _PART_NAME.fullmatch(name)]:
            raise UsageError(
                f"The output {self.folder} holds files that batchner did not write "
                f"({', '.join(foreign[:3])}). Move them away, or choose a new or empty folder."
            )
        return names

    def find(self, name: str) -> Part | None:
        return Part(name, self._footer(name)) if self.folder.exists(name) else None

    def read(self, part: Part) -> pa.Table:
        with self.folder.open(part.name) as stream:
            file = pq.ParquetFile(stream)
            if Footer.decode(file.metadata.metadata[FOOTER_KEY], part.name) != part.footer:
                raise BatchnerError(f"Another run changed {self.folder}/{part.name}. Run again.")
            return file.read()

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

    def _footer(self, name: str) -> Footer:
        where = f"{self.folder}/{name}"
        with self.folder.open(name) as stream:
            try:
                text = pq.read_metadata(stream).metadata[FOOTER_KEY]
            except (pa.ArrowInvalid, KeyError, TypeError):
                raise UsageError(
                    f"{where} is damaged or was rewritten by another program. "
                    "Delete it, and its rows will be annotated again."
                ) from None
        return Footer.decode(text, where)


def _write(footer: Footer, rows: pa.Table, sink: pa.NativeFile) -> None:
    with pq.ParquetWriter(sink, rows.schema, compression=COMPRESSION) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata({FOOTER_KEY: footer.encode()})
