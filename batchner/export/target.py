"""The file that an export becomes: its format, and whether it may be written."""

import hashlib
import lzma
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from batchner.corpus.input_file import CODECS, format_of
from batchner.errors import UsageError
from batchner.report.destination import check_destination, publish
from batchner.report.stored import Stored
from batchner.startup import cache_folder

STDOUT = "-"
#: The kinds of file that each format can be, the usual one first.
_CONTAINERS = {
    "entities": ("csv", "parquet", "jsonl"),
    "jsonl": ("jsonl", "json"),
    "conll": ("conll", "tsv"),
    "doccano": ("jsonl", "json"),
    "label-studio": ("json",),
}
_FORMAT_BY_SUFFIX = {"csv": "entities", "parquet": "entities", "jsonl": "jsonl", "conll": "conll"}
_SUFFIXES = {name: name for name in (*_FORMAT_BY_SUFFIX, "json", "tsv", "xlsx", "xls")}
_SUFFIXES["ndjson"] = "jsonl"


@dataclass(frozen=True)
class Target:
    #: None for standard output.
    path: Path | None
    format: str
    container: str

    @classmethod
    def check(cls, name: str, format: str | None, stored: Stored, overwrite: bool) -> "Target":
        suffix = format_of(Path(name).name, _SUFFIXES)
        if name == STDOUT and not format:
            raise UsageError("-o - does not say what to write. Choose with --format.")
        if not (format := format or _FORMAT_BY_SUFFIX.get(suffix or "")):
            raise UsageError(
                f"The name {name} does not say what to write. End it in .csv (for Excel too), "
                ".parquet, .jsonl or .conll, or choose with --format."
            )
        containers = _CONTAINERS[format]
        if suffix not in (None, *containers):
            raise UsageError(
                f"--format {format} is no .{suffix} file. "
                f"End the name in .{' or .'.join(containers)}."
            )
        if name == STDOUT:
            if sys.stdout.isatty():
                raise UsageError("-o - is for a pipe. To read the entities, use batchner show.")
            return cls(None, format, containers[0])
        path = check_destination(name, stored.output)
        if path.exists() and not (overwrite or _is_untouched_export(path)):
            raise UsageError(
                f"{name} exists, and is not an export as batchner left it: it may hold "
                "corrections. Choose another -o, or replace it with --overwrite."
            )
        return cls(path, format, suffix or containers[0])

    def publish(self, write: Callable[[pa.NativeFile], None], stored: Stored) -> None:
        if self.path is None:
            write(pa.PythonFile(sys.stdout.buffer, "w"))
            sys.stdout.flush()  # at exit, a failure would go unreported
            return
        codec = None if self.container == "parquet" else CODECS.get(self.path.suffix[1:].lower())

        def write_compressed(sink: pa.NativeFile) -> None:
            with _compressing(sink, codec) as compressed:
                write(compressed)

        publish(self.path, write_compressed if codec else write, stored.files)
        # Without the receipt, the next export to this name merely asks for --overwrite.
        with suppress(OSError):
            _receipt(self.path).parent.mkdir(parents=True, exist_ok=True)
            _receipt(self.path).write_text(_stamp(self.path))


def _compressing(sink: pa.NativeFile, codec: str | None) -> pa.NativeFile:
    if codec == "xz":  # which Arrow lacks
        return pa.PythonFile(lzma.LZMAFile(sink, "w"), "w")
    return pa.CompressedOutputStream(sink, codec)


def _is_untouched_export(path: Path) -> bool:
    with suppress(OSError):
        return _receipt(path).read_text() == _stamp(path)
    return False


def _receipt(path: Path) -> Path:
    """These formats have no room for a mark of our own, so it is kept elsewhere."""
    return cache_folder() / "exports" / hashlib.sha256(bytes(path)).hexdigest()


def _stamp(path: Path) -> str:
    found = path.stat()
    return f"{found.st_size} {found.st_mtime_ns}"
