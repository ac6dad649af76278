"""Output as one Parquet file. Parts wait in the state folder, then become its row groups."""

import json
from collections.abc import Iterable
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.errors import UsageError
from batchner.output.folder import Folder
from batchner.output.footer import FOOTER_KEY, FORMAT_VERSION, Footer, read_versioned
from batchner.output.layout import output_schema
from batchner.output.parts import COMPRESSION, Part, PartFolder


class SingleFile:
    """Has the methods of `PartFolder`. A waiting part hides the merged one of the same name."""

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
        return [part for _, part in sorted(parts.items()) if not _is_deletion(part)]

    def find(self, name: str) -> Part | None:
        part = self._waiting.find(name) or self._merged.get(name)
        return None if part is None or _is_deletion(part) else part

    def read(self, part: Part) -> pa.Table:
        if self._waiting.folder.exists(part.name):
            return self._waiting.read(part)
        with self._folder.open(self._name) as stream:
            file = pq.ParquetFile(stream, metadata=self._metadata)
            return file.read_row_group(self._row_groups[part.name])

    def publish(self, parts: Iterable[tuple[Part, pa.Table]]) -> None:
        self._waiting.publish(parts)

    def delete(self, part: Part) -> None:
        deletion = Part(part.name, Footer(pa.schema([]), "", False, ()))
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
        schema = output_schema(parts[0].footer)
        with pq.ParquetWriter(sink, schema, compression=COMPRESSION) as writer:
            for part in parts:
                writer.write_table(self.read(part).cast(schema), max(part.footer.rows, 1))
            names = [part.name for part in parts]
            index = {"format_version": FORMAT_VERSION, "complete": is_complete, "parts": names}
            # A key for each part, because readers limit the length of one value.
            footers = {part.name: part.footer.encode() for part in parts}
            writer.add_key_value_metadata({FOOTER_KEY.decode(): json.dumps(index), **footers})

    def _load_merged(self) -> None:
        if not self._folder.exists(self._name):
            return
        where = f"{self._folder}/{self._name}"
        try:
            with self._folder.open(self._name) as stream:
                self._metadata = pq.read_metadata(stream)
            notes = self._metadata.metadata
            index = read_versioned(notes[FOOTER_KEY], where)
            footers = {name: Footer.decode(notes[name.encode()], where) for name in index["parts"]}
            rows = [self._metadata.row_group(i).num_rows for i in range(len(footers))]
            if rows != [footer.rows for footer in footers.values()]:
                raise KeyError("rows")
        except (pa.ArrowInvalid, LookupError, TypeError):
            raise UsageError(
                f"The output {where} exists, and batchner did not write it. "
                "Move it away, or choose another name."
            ) from None
        self._merged = {name: Part(name, footer) for name, footer in footers.items()}
        self._row_groups = {name: row_group for row_group, name in enumerate(footers)}
        self._is_marked_complete = index["complete"]


def _is_deletion(part: Part) -> bool:
    return not part.footer.output_column
