"""The table of input formats, a file to be read, and the one place where its bytes are opened."""

import lzma
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from batchner.corpus.storage import is_url, storage_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class InputFormat(NamedTuple):
    suffixes: tuple[str, ...]
    #: A `FormatReader` in this package, as module.Class.
    reader: str
    #: Whether more bytes at the end mean more rows and the same earlier ones.
    can_grow: bool = False
    #: Whether its rows are named by the file, in the column `path`.
    is_document: bool = False


#: The keys are stored with a job's state, and so must stay.
INPUT_FORMATS = {
    "jsonl": InputFormat(("jsonl", "ndjson"), "json_reader.JsonReader", can_grow=True),
    "json": InputFormat(("json",), "json_reader.JsonReader", can_grow=True),
    "csv": InputFormat(("csv",), "csv_reader.CsvReader", can_grow=True),
    "tsv": InputFormat(("tsv",), "csv_reader.CsvReader", can_grow=True),
    "parquet": InputFormat(("parquet", "parq", "pq"), "columnar.ParquetReader"),
    "arrow": InputFormat(("arrow", "arrows", "feather", "ipc"), "columnar.ArrowReader"),
    "text": InputFormat(("txt",), "documents.TextReader", is_document=True),
    "markdown": InputFormat(("md", "markdown"), "documents.TextReader", is_document=True),
    "html": InputFormat(("html", "htm", "xhtml"), "documents.HtmlReader", is_document=True),
    "pdf": InputFormat(("pdf",), "documents.PdfReader", is_document=True),
    "word": InputFormat(("docx",), "documents.WordReader", is_document=True),
    "mail": InputFormat(("eml",), "mail.MailReader", is_document=True),
    "mailbox": InputFormat(("mbox",), "mail.MailboxReader", can_grow=True, is_document=True),
}
FORMAT_BY_SUFFIX = {end: name for name, each in INPUT_FORMATS.items() for end in each.suffixes}
CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
#: What reading bytes can raise.
READ_ERRORS = (OSError, EOFError, pa.ArrowException, zstd.ZstdError, lzma.LZMAError)

# The number or date that rotating a log adds: app.jsonl.1, app.jsonl-20300101.gz
_ROTATION = re.compile(r"[._-]\d[\d._:t-]*z?$")
# `zstd --long` needs a window of up to 2 GiB, and decoders stop at 128 MiB unless told.
_ANY_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
_REQUEST_BYTES = 4 << 20
_WRITERS_PAUSE_SECONDS = 0.25


def format_of(name: str, formats: Mapping[str, str] = FORMAT_BY_SUFFIX) -> str | None:
    """The format that a file's name announces, under any compression and rotation."""
    return formats.get(_suffix_and_codec(name)[0])


def _suffix_and_codec(name: str) -> tuple[str, str | None]:
    stem, dot, suffix = _ROTATION.sub("", name.lower()).rpartition(".")
    if codec := CODECS.get(suffix):
        stem, dot, suffix = _ROTATION.sub("", stem).rpartition(".")
    return suffix if dot else "", codec


class InputFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file as it was when it was listed. What is appended later is not part of it."""

    path: str
    name: str
    size: int
    mtime_ns: int
    format: str
    partition: tuple[tuple[str, str | None], ...] = ()
    #: The root of the Delta table that the file belongs to, and that table's packed schema.
    table: str = ""
    table_schema: str = ""

    @classmethod
    def at(cls, path: str, format: str = "") -> "InputFile":
        """Without a format, the file can only be read as bytes."""
        return cls(path, path, *storage_of(path).stamp(path), format)

    @property
    def stamp(self) -> tuple[int, int]:
        """While it stays the same, the file is taken to be unchanged."""
        return self.size, self.mtime_ns

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)

    @property
    def is_appendable(self) -> bool:
        return self.format in INPUT_FORMATS and INPUT_FORMATS[self.format].can_grow

    @property
    def is_document(self) -> bool:
        return self.format in INPUT_FORMATS and INPUT_FORMATS[self.format].is_document

    @property
    def is_columnar(self) -> bool:
        return self.format in ("parquet", "arrow")

    @property
    def compression(self) -> str | None:
        # In "part.gz.parquet" or "part.parquet.gzip" the codec is the one inside the file.
        if self.format == "parquet":
            return None
        return _suffix_and_codec(self.path.rpartition("/")[2])[1]

    @property
    def is_rotated(self) -> bool:
        """Whether its name is that of an older log, such as app.jsonl.1 or app.jsonl.2.gz."""
        name = self.path.rpartition("/")[2].lower()
        names = [name, name.rpartition(".")[0]] if self.compression else [name]
        return any(map(_ROTATION.search, names))

    def is_unchanged(self) -> bool:
        try:
            return InputFile.at(self.path).stamp == self.stamp
        except OSError:
            return False

    def is_growing(self) -> bool:
        """Whether it is longer than when listed. A writer that was just active gets a moment."""
        if self.is_remote:  # objects are replaced whole
            return False
        while Path(self.path).stat().st_size <= self.size:
            if not 0 <= time.time() - self.mtime_ns / 1e9 < _WRITERS_PAUSE_SECONDS:
                return False
            time.sleep(0.02)
        return True

    def open_raw(self) -> pa.NativeFile:
        """The stored bytes, seekable."""
        return storage_of(self.path).open(self.path)

    def open(self) -> pa.NativeFile:
        """The decompressed bytes, as a stream."""
        stored = self.open_raw().get_stream(0, self.size)
        if not (codec := self.compression) or not self.size:
            return stored
        # A codec asks for little at a time, and on S3 each ask would be a request.
        stored = pa.BufferedInputStream(stored, min(self.size + 1, _REQUEST_BYTES))
        if codec == "zstd":
            return pa.PythonFile(zstd.ZstdFile(stored, options=_ANY_WINDOW), "r")
        if codec == "xz":
            return pa.PythonFile(lzma.LZMAFile(stored), "r")
        return pa.CompressedInputStream(stored, codec)
