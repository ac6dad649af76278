"""From an output to one file, a part at a time."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchner.concurrency import ordered_map
from batchner.errors import UsageError
from batchner.export.conll import conll_lines
from batchner.export.json_lines import LabellingTasks, document_lines, json_lines
from batchner.export.least_sure import least_sure
from batchner.export.table import SPREADSHEET_ROWS, EntityTable, csv_header, csv_rows
from batchner.export.target import Target
from batchner.report.documents import Documents
from batchner.report.selection import Selection
from batchner.report.stored import Stored

T = TypeVar("T")
log = logging.getLogger(__name__)

_THREADS = 2


class Export:
    def __init__(
        self, stored: Stored, target: Target, selection: Selection, least_sure: int | None = None
    ) -> None:
        self._stored, self._target = stored, target
        self._selection, self._least_sure = selection, least_sure
        #: The `documents` and `entities` that have been written.
        self.counts = Counter(documents=0, entities=0)

        if target.format != "jsonl" or least_sure:
            stored.require_entities()
        stored.check(selection)
        has_text = any(column.path for column in stored.text_columns)
        if target.format not in ("entities", "jsonl") and not has_text:
            raise UsageError(
                f"--format {target.format} needs the text, which --keep-columns left out of "
                f"{stored.name}. Use --format entities, or annotate again with the text kept."
            )

    def write(self, sink: pa.NativeFile) -> None:
        match self._target.format:
            case "entities":
                self._write_entities(sink)
            case "jsonl":
                _write_lines(sink, self._rendered(document_lines))
            case "conll":
                _write_lines(sink, self._rendered(conll_lines))
            case "doccano":
                _write_lines(sink, self._rendered(LabellingTasks(self._stored).doccano))
            case "label-studio":
                _write_array(sink, self._rendered(LabellingTasks(self._stored).label_studio))

    def _write_entities(self, sink: pa.NativeFile) -> None:
        table_of = EntityTable(self._stored)
        schema = table_of(self._stored.no_documents(self._stored.parts[0])).schema
        if self._target.container == "parquet":
            with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
                for table in self._rendered(table_of):
                    writer.write_table(table)
        elif self._target.container == "jsonl":
            _write_lines(sink, self._rendered(lambda documents: json_lines(table_of(documents))))
        else:
            sink.write(csv_header(schema))
            for rows in self._rendered(lambda documents: csv_rows(table_of(documents))):
                sink.write(rows)
            if self.counts["entities"] >= SPREADSHEET_ROWS:
                log.warning(
                    f"Excel opens only the first {SPREADSHEET_ROWS:,} rows of a file. "
                    "Choose fewer entities, as with --types, or export to .parquet."
                )

    def _rendered(self, render: Callable[[Documents], T]) -> Iterator[T]:
        def work(documents: Documents) -> tuple[T, int, int]:
            return render(documents), self._count_written(documents), len(documents.texts.spans)

        with closing(ordered_map(work, self._documents(), _THREADS)) as results:
            for rendered, documents, entities in results:
                self.counts.update(documents=documents, entities=entities)
                yield rendered

    def _count_written(self, documents: Documents) -> int:
        """Only JSONL has a line for a document without entities and text."""
        if self._target.format == "jsonl":
            return len(documents)
        texts = documents.texts
        written = texts.counts > 0 if self._target.format == "entities" else texts.inked
        return len(np.unique(texts.rows[written]))

    def _documents(self) -> Iterator[Documents]:
        stored, selection = self._stored, self._selection
        if self._least_sure:
            return stored.at(least_sure(stored, selection, self._least_sure))
        # A text that lacked the entities beside a match would teach a model to miss them.
        kept = selection
        if self._target.format != "entities":
            kept = replace(selection, match=None, max_score=1.0)
        chosen = (documents.matching(selection) for documents in stored.documents())
        return (documents.narrowed(kept) for documents in chosen if len(documents))


def _write_lines(sink: pa.NativeFile, batches: Iterable[pa.Array]) -> None:
    for lines in batches:
        sink.write(_content(lines))


def _write_array(sink: pa.NativeFile, batches: Iterable[pa.Array]) -> None:
    """Each item begins with a comma, which the first must lose."""
    sink.write(b"[")
    for number, items in enumerate(filter(len, batches)):
        sink.write(_content(items)[0 if number else 1 :])
    sink.write(b"\n]\n")


def _content(strings: pa.LargeStringArray) -> pa.Buffer:
    _, offsets, data = strings.buffers()
    edges = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return data[edges[0] : edges[-1]]
