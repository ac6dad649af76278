"""From an output to one file, a part at a time."""

import logging
import lzma
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchner.concurrency import ordered_map
from batchner.corpus.input_file import CODECS, format_of
from batchner.errors import UsageError
from batchner.results import formats
from batchner.results.documents import Documents
from batchner.results.reader import Results
from batchner.results.selection import Selection
from batchner.results.target import Target

T = TypeVar("T")
log = logging.getLogger(__name__)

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
_SPREADSHEET_ROWS = 1_048_576
_THREADS = 2


class Export:
    def __init__(self, results: Results, name: str, format: str | None, overwrite: bool) -> None:
        self._results = results
        self.format, self._container = _format_and_container(name, format)
        #: The `documents` and `entities` that have been written.
        self.counts = Counter(documents=0, entities=0)

        self._target = target = None if name == STDOUT else Target(name, results.output)
        if not target and sys.stdout.isatty():
            raise UsageError("-o - is for a pipe. To read the entities, use batchner show.")
        if target and target.path.exists() and not (overwrite or target.matches_receipt()):
            raise UsageError(
                f"{name} exists, and is not an export as batchner left it: it may hold "
                "corrections. Choose another -o, or replace it with --overwrite."
            )
        if self.format != "jsonl":
            results.require_entities()
        has_text = any(column.path for column in results.text_columns)
        if self.format not in ("entities", "jsonl") and not has_text:
            raise UsageError(
                f"--format {self.format} needs the text, which --keep-columns left out of "
                f"{results.name}. Use --format entities, or annotate again with the text kept."
            )

    def run(self, selection: Selection, least_sure: int | None = None) -> None:
        batches = selection.documents(self._results, least_sure)
        # A text that lacked the entities beside a match would teach a model to miss them.
        if self.format != "entities":
            selection = replace(selection, matches=(), max_score=1.0)
        if not least_sure:
            batches = map(selection.narrowed, batches)

        if self._target is None:
            self._write(batches, pa.PythonFile(sys.stdout.buffer, "w"))
            sys.stdout.flush()  # at exit, a failure would go unreported
            return
        codec = CODECS.get(self._target.path.suffix[1:].lower())

        def write(sink: pa.NativeFile) -> None:
            if not codec or self._container == "parquet":
                return self._write(batches, sink)
            with _compressing(sink, codec) as compressed:
                return self._write(batches, compressed)

        self._target.write(write, self._results.files)
        self._target.keep_receipt()

    def _write(self, batches: Iterator[Documents], sink: pa.NativeFile) -> None:
        if self.format == "entities":
            self._write_entities(batches, sink)
        elif self.format == "label-studio":
            items = self._rendered(formats.LabelStudioTasks(self._results), batches)
            sink.write(b"[")
            for number, content in enumerate(filter(len, items)):
                sink.write(content if number else content[1:])  # the first needs no comma
            sink.write(b"\n]\n")
        elif self.format == "doccano":
            sink.writelines(self._rendered(formats.DoccanoTasks(self._results), batches))
        else:
            render = formats.conll_lines if self.format == "conll" else formats.document_lines
            sink.writelines(self._rendered(render, batches))

    def _write_entities(self, batches: Iterator[Documents], sink: pa.NativeFile) -> None:
        table_of = formats.EntityTable(self._results)
        schema = table_of(self._results.no_documents()).schema
        if self._container == "parquet":
            with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
                for table in self._rendered(table_of, batches):
                    writer.write_table(table)
        elif self._container == "jsonl":
            sink.writelines(self._rendered(lambda d: formats.json_lines(table_of(d)), batches))
        else:
            sink.write(formats.csv_header(schema))
            sink.writelines(self._rendered(lambda d: formats.csv_rows(table_of(d)), batches))
            if self.counts["entities"] >= _SPREADSHEET_ROWS:
                log.warning(
                    f"Excel opens only the first {_SPREADSHEET_ROWS:,} rows of a file. "
                    "Choose fewer entities, as with --types, or export to .parquet."
                )

    def _rendered(
        self, render: Callable[[Documents], T], batches: Iterator[Documents]
    ) -> Iterator[T]:
        def work(documents: Documents) -> tuple[T, int, int]:
            return render(documents), self._count_written(documents), len(documents.texts.spans)

        with closing(ordered_map(work, batches, _THREADS)) as done:
            for rendered, documents, entities in done:
                self.counts.update(documents=documents, entities=entities)
                yield rendered

    def _count_written(self, documents: Documents) -> int:
        """Only JSONL has a line for a document without entities and text."""
        if self.format == "jsonl":
            return len(documents)
        texts = documents.texts
        written = texts.counts > 0 if self.format == "entities" else texts.labelled
        return len(np.unique(texts.rows[written]))


def _format_and_container(name: str, format: str | None) -> tuple[str, str]:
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
            f"--format {format} is no .{suffix} file. End the name in .{' or .'.join(containers)}."
        )
    return format, suffix or containers[0]


def _compressing(sink: pa.NativeFile, codec: str) -> pa.NativeFile:
    if codec == "xz":  # which Arrow lacks
        return pa.PythonFile(lzma.LZMAFile(sink, "w"), "w")
    return pa.CompressedOutputStream(sink, codec)
