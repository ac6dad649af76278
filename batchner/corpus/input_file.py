"""A file to be read, and the one place where its bytes are opened."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow.fs import LocalFileSystem

from batchner.corpus import s3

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
_REQUEST_BYTES = 4 << 20


def format_of(name: str, formats: Mapping[str, str] = FORMATS) -> str | None:
    """The format that a file's name announces, under any compression suffix."""
    suffixes = name.lower().split(".")[1:]
    if suffixes and suffixes[-1] in CODECS:
        suffixes.pop()
    return formats.get(suffixes[-1]) if suffixes else None


@dataclass(frozen=True)
class InputFile:
    path: str
    name: str
    size: int
    mtime_ns: int
    format: str
    partition: tuple[tuple[str, str | None], ...] = ()

    @classmethod
    def at(cls, path: str) -> "InputFile":
        """A file of any kind, to be read as bytes."""
        if s3.is_url(path):
            return cls(path, path, *s3.stamp(s3.info(path)), "")
        stat = Path(path).stat()
        return cls(path, path, stat.st_size, stat.st_mtime_ns, "")

    @property
    def is_remote(self) -> bool:
        return s3.is_url(self.path)

    @property
    def is_appendable(self) -> bool:
        """Whether more bytes at the end mean more rows and the same earlier ones."""
        return self.format in ("jsonl", "json", "csv", "tsv")

    def is_unchanged(self) -> bool:
        """Whether size and time are still those of the listing."""
        try:
            now = InputFile.at(self.path)
        except OSError:
            return False
        return (now.size, now.mtime_ns) == (self.size, self.mtime_ns)

    @property
    def compression(self) -> str | None:
        # In "part.gz.parquet" or "part.parquet.gzip" the codec is the one inside the file.
        if self.format == "parquet":
            return None
        return CODECS.get(self.path.rpartition(".")[2].lower())

    def open_raw(self) -> pa.NativeFile:
        """The stored bytes, seekable."""
        return (s3.open_object if self.is_remote else _FILESYSTEM.open_input_file)(self.path)

    def open(self, stored_bytes: int | None = None) -> pa.NativeFile:
        """The decompressed bytes, or those that the first `stored_bytes` of the file hold.

        Seekable only where the file is whole and not compressed.
        """
        raw = self.open_raw()
        if stored_bytes is not None:
            raw = raw.get_stream(0, stored_bytes)
        if self.compression and self.is_remote:
            # The codec asks for 64 KiB at a time, and each ask would be a request.
            raw = pa.BufferedInputStream(raw, min(self.size + 1, _REQUEST_BYTES))
        return pa.CompressedInputStream(raw, self.compression) if self.compression else raw
