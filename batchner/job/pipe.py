"""`annotate - -o -`: JSON lines in, and the same lines with their entities out."""

import codecs
import logging
import os
import select
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa

from batchner.annotator.annotator import Annotator
from batchner.corpus.columns import find_text_paths, fold, in_lists, is_kept, or_default
from batchner.corpus.formats.json_records import (
    JsonRecord,
    JsonTextColumn,
    with_texts,
    without_escaped_surrogates,
)
from batchner.corpus.formats.json_types import infer_fields
from batchner.corpus.formats.json_values import split_members
from batchner.corpus.formats.reader import ENCODING_REMEDY, too_long
from batchner.corpus.formats.stream import RawBlock, split_lines
from batchner.corpus.records import MAX_DOCUMENT_BYTES, Chunk, is_utf8
from batchner.corpus.row_texts import RowTexts
from batchner.errors import TooManyRejectsError, UsageError
from batchner.job.request import Job
from batchner.job.summary import Summary, UnfinishedError
from batchner.options import BUFFER_BYTES
from batchner.output.layout import Layout

log = logging.getLogger(__name__)

STREAM = "-"
# Lines that follow each other this closely share a batch.
_PAUSE_SECONDS = 0.05
# A record may lack the text. So many that do mean a wrong --text-column.
_MOST_RECORDS_WITHOUT_TEXT = 1000

#: Good records, each with the texts of each text column.
Records = list[tuple[JsonRecord, list[Any]]]


def is_pipe(job: Job) -> bool:
    """Refuses half a pipe, and the options that only a stored output has a use for."""
    if STREAM not in (*job.inputs, job.output):
        return False
    if (job.inputs, job.output) != ((STREAM,), STREAM):
        raise UsageError(
            "A pipe takes - as both the only input and the output: batchner annotate - -o -. "
            "To annotate a stream into Parquet, save it as a file first. For JSONL from files, "
            "annotate them and run batchner export."
        )
    unusable = {
        "--overwrite": job.overwrite,
        "--append": job.append,
        "--accept-missing": job.accept_missing,
        "--sample": job.sample,
        "--state-dir": job.state_dir,
        "--shard": job.shard,
        "--ray": job.ray,
        "A list of devices": job.devices,
    }
    if given := next(filter(unusable.get, unusable), None):
        raise UsageError(f"{given} cannot be used in a pipe. Drop it, or annotate files.")
    return True


def run_pipe(job: Job, source: int, sink: BinaryIO, started: float) -> Summary:
    """Annotate what the file descriptor `source` gives, until it ends."""
    log.info("Annotating JSON lines from stdin.")
    pipe, summary = _Pipe(job, _Lines(source, job.encoding)), Summary()
    summary.startup_seconds = time.monotonic() - started
    counts = Counter[str]()
    while not pipe.is_finished:
        # Each burst is finished before more is awaited, so no answer waits for a later line.
        with closing(pipe.annotator.map_buffers(pipe.annotate, pipe.burst())) as annotated:
            for lines, own_counts in annotated:
                sink.write(lines)
                sink.flush()
                counts.update(own_counts)
    summary.note_counts(counts)
    summary.rejected = summary.rejected_total = pipe.rejected
    summary.seconds = time.monotonic() - started
    if not job.allows(pipe.rejected, pipe.records):
        error = TooManyRejectsError(
            f"Rejected lines: {pipe.rejected:,}, more than --max-rejects {job.max_rejects} allows. "
            "They are named above, and missing from the output. Mend them, or allow more."
        )
        raise UnfinishedError(error, summary)
    return summary


class _Lines:
    """Whole lines in UTF-8, as they arrive."""

    def __init__(self, source: int, encoding: str) -> None:
        self._source, self._line, self._unended = source, 1, bytearray()
        self._decoder = None if is_utf8(encoding) else codecs.getincrementaldecoder(encoding)()
        self.has_ended = False

    def are_waiting(self) -> bool:
        return bool(select.select([self._source], [], [], _PAUSE_SECONDS)[0])

    def read(self) -> RawBlock:
        """Waits for some bytes, which may not end a line."""
        data, known = self._unended, len(self._unended)
        deadline = None
        while deadline is None or (time.monotonic() < deadline and self.are_waiting()):
            data += self._read_once()
            deadline = deadline or time.monotonic() + 10 * _PAUSE_SECONDS
            if self.has_ended or len(data) - known >= BUFFER_BYTES:
                break
        end = len(data) if self.has_ended else data.rfind(b"\n", known) + 1
        if not end and len(data) > MAX_DOCUMENT_BYTES:
            raise too_long(f"stdin: Line {self._line}")
        block = split_lines(bytes(data[:end]), self._line)
        del data[:end]
        self._line += len(block.items)
        return block

    def _read_once(self) -> bytes:
        data = os.read(self._source, BUFFER_BYTES)
        self.has_ended = not data
        try:
            return self._decoder.decode(data, self.has_ended).encode() if self._decoder else data
        except UnicodeError:
            raise UsageError(f"stdin: Not in the given encoding. {ENCODING_REMEDY}") from None


class _Pipe:
    def __init__(self, job: Job, lines: _Lines) -> None:
        self._job, self._lines = job, lines
        names = or_default(job.text_columns)
        self._columns = list(map(JsonTextColumn, names))
        self._layout = Layout(pa.schema([]), tuple(job.product.columns(job.options, names)))
        self._added = {fold(column.name) for column in self._layout.added}
        self._has_text_columns = False
        self._absence: UsageError | None = None
        self.records = self.rejected = 0
        self.annotator = Annotator.of(job.options)
        for model in self.annotator.models:
            log.info("%s", model.description)

    @property
    def is_finished(self) -> bool:
        return self._lines.has_ended or self.records == self._job.limit

    def burst(self) -> Iterator[Records]:
        """Buffers, until the input pauses."""
        while True:
            if records := self._good_records(self._lines.read()):
                yield records
            if self.is_finished or not self._lines.are_waiting():
                return

    def _good_records(self, block: RawBlock) -> Records:
        good: Records = []
        for record, texts in with_texts(block, self._columns):
            if self.records == self._job.limit:
                break
            self.records += 1
            if record.problem:
                self.rejected += 1
                log.warning("Rejected line %d of stdin: %s", record.line, record.problem)
            else:
                good.append((record, texts))
        self._check_columns([record.value for record, _ in good])
        return good

    def _check_columns(self, values: list[dict[str, Any]]) -> None:
        for key in set().union(*values):
            if fold(key) in self._added and is_kept(key, self._job.keep_columns):
                raise UsageError(
                    f"stdin: It already has a key {key!r}. Name the new one with --output-column, "
                    "or leave it out with --keep-columns."
                )
        if values and not self._has_text_columns:
            try:
                find_text_paths(pa.schema(infer_fields(values)), self._job.text_columns)
                self._has_text_columns = True
                self._absence = None
            except UsageError as error:
                self._absence = UsageError(f"stdin: {error}")
        if self._absence and (self.is_finished or self.records >= _MOST_RECORDS_WITHOUT_TEXT):
            raise self._absence

    def annotate(self, records: Records, check: Callable[[], None]) -> tuple[bytes, Counter[str]]:
        by_column = zip(*(texts for _, texts in records), strict=True)
        arrays = tuple(
            pa.array(values, in_lists(pa.large_string(), column.name))
            for column, values in zip(self._columns, by_column, strict=True)
        )
        texts = RowTexts(tuple(column.paths[0] for column in self._columns), arrays)
        chunk = Chunk(pa.table({"rows": pa.nulls(len(records))}).select([]), texts)
        make = self._job.product.make
        [table], counts = make(self.annotator, [chunk], self._layout, lambda *_: check())
        counts.update(
            documents=len(records),
            null_text=texts.flat.null_count,
            repaired=sum(record.repaired for record, _ in records),
        )
        lines = map(self._line, (record for record, _ in records), table.to_pylist())
        return b"".join(lines), counts

    def _line(self, record: JsonRecord, added: dict[str, Any]) -> bytes:
        """The record's own bytes stay, so that every number keeps its digits."""
        own, keep = record.raw, self._job.keep_columns
        if record.repaired:
            own = without_escaped_surrogates(own.decode()).encode()
        if keep is not None:
            written = split_members(own.decode())
            kept = (member for key, member in written.items() if is_kept(key, keep))
            own = b"{%b}" % ", ".join(kept).encode()
        members = own[own.index(b"{") + 1 : own.rindex(b"}")].strip()
        return b"{%b%b%b\n" % (members, b"," if members else b"", msgspec.json.encode(added)[1:])
