"""A file to be read, and the one place where its bytes are opened."""

from dataclasses import dataclass

import pyarrow as pa
from pyarrow.fs import LocalFileSystem

FORMATS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "json",
    "csv": "csv",
    "tsv": "tsv",
    "parquet": "parquet",
    "parq": "parquet",
    "pq": "parquet",
    "txt": "text",
}
CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2"}

_FILESYSTEM = LocalFileSystem()


def format_of(name: str) -> str | None:
    """The format that a file's name announces, under any compression suffix."""
    suffixes = name.lower().split(".")[1:]
    if suffixes and suffixes[-1] in CODECS:
        suffixes.pop()
    return FORMATS.get(suffixes[-1]) if suffixes else None


@dataclass(frozen=True)
class InputFile:
    path: str
    name: str
    size: int
    mtime_ns: int
    format: str
    partition: tuple[tuple[str, str | None], ...] = ()

    @property
    def compression(self) -> str | None:
        # In "part.gz.parquet" or "part.parquet.gzip" the codec is the one inside the file.
        if self.format == "parquet":
            return None
        return CODECS.get(self.path.rpartition(".")[2].lower())

    def open_raw(self) -> pa.NativeFile:
        """The stored bytes, seekable."""
        return _FILESYSTEM.open_input_file(self.path)

    def open(self) -> pa.NativeFile:
        """The decompressed bytes, seekable only where the file is not compressed."""
        raw = self.open_raw()
        return pa.CompressedInputStream(raw, self.compression) if self.compression else raw
