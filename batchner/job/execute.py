"""Carrying out tasks with one loaded model: reading, annotating and writing, all at once."""

import math
import os
import random
import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from batchner.concurrency import ordered_map
from batchner.corpus.nested import rows_at
from batchner.corpus.read import RowReader
from batchner.corpus.records import Chunk, ReadOptions
from batchner.errors import BatchnerError
from batchner.job import audit
from batchner.job.product import Made, with_results
from batchner.job.request import Job
from batchner.job.settings import pinned_revisions, settled_by
from batchner.job.tasks import Task, Todo
from batchner.options import BUFFER_BYTES
from batchner.output.contents import check_content
from batchner.output.footer import Footer, Layout, Part, Segment, Settings
from batchner.output.location import Output
from batchner.output.store import Store
from batchner.progress import OnBatch
from batchner.text.language import unread_of

#: Hears of progress in input bytes, documents and computed tokens. Called from several threads.
OnProgress = Callable[[float, float, int], None]
#: Calls a method of a `Worker` by name. Up to `CALLS_AT_ONCE` threads may be in it.
Call = Callable[..., Any]
# One task is read and tokenized, or written, while the other has the model.
LANES = 2
CALLS_AT_ONCE = LANES + 1
#: Segments, each with the tables of its rows.
_Rows = list[tuple[Segment, list[pa.Table]]]
_WRITERS = 2
_MEMORY_PER_BYTE = 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class WorkerLostError(BatchnerError):
    """A worker's process or machine is gone."""


@dataclass
class Outcome:
    """Counts of what was published, and by path the files that failed."""

    counts: Counter[str] = field(default_factory=Counter)
    failures: dict[str, BatchnerError] = field(default_factory=dict)


class Worker:
    """The model on one device: in this process, in a child, or in a Ray actor."""

    def __init__(self, job: Job, output: Output, device: str, cpu_workers: int = 1) -> None:
        """`cpu_workers` split this machine's cores."""
        self._job, self._output = job, output
        self._device, self._cpu_workers = device, cpu_workers
        self._files: dict[int, OpenFile] = defaultdict(OpenFile)
        self._progress = [0.0, 0.0, 0.0]
        self._progress_lock = threading.Lock()

    def load(self, settings: Settings) -> tuple[Settings, str]:
        """Returns the settings with nothing left open, and a line about them for the log."""
        from batchner.annotator.annotator import Annotator

        options = replace(self._job.options, device=self._device)
        if self._cpu_workers > 1 and options.models:
            from batchner.model.hardware import usable_cores

            threads = (options.threads or usable_cores()) // self._cpu_workers
            options = replace(options, threads=max(threads, 1))
        known = [model.defaults for model in settings.models if model.defaults]
        defaults = known if len(known) == len(settings.models) else []
        self.annotator: Annotator = Annotator.of(options, defaults, pinned_revisions(settings))
        self.settings = settled_by(self.annotator, self._job, settings)
        descriptions = [model.description for model in self.annotator.models]
        return self.settings, "; ".join(descriptions)

    def run(self, tasks: Sequence[Task], layout: Layout, on_progress: OnProgress) -> Outcome:
        with closing(OpenFile()) as file:
            return _Stages(self._job, self._output, self, layout, file).run(tasks, on_progress)

    def run_in_lane(self, lane: int, task: Task, layout: Layout) -> Outcome:
        """A lane keeps its file open from task to task, so that it is decompressed once."""
        stages = _Stages(self._job, self._output, self, layout, self._files[lane])
        return stages.run([task], self._note_progress)

    def take_progress(self) -> list[float]:
        with self._progress_lock:
            progress, self._progress = self._progress, [0.0, 0.0, 0.0]
        return progress

    def _note_progress(self, *steps: float) -> None:
        with self._progress_lock:
            self._progress = [sum(pair) for pair in zip(self._progress, steps, strict=True)]


class OpenFile:
    """Keeps the last file open, so that segments in rising order decode it once."""

    def __init__(self) -> None:
        self._opened = ExitStack()
        self._path: str | None = None

    def read(self, todo: Todo, schema: pa.Schema, options: ReadOptions) -> Iterator[Chunk]:
        if todo.input.path != self._path:
            self.close()
            self._rows = RowReader(todo.input.file, todo.survey, schema, options)
            self._opened.enter_context(self._rows)
            self._path = todo.input.path
        self._rows.follow(todo.survey)
        return self._rows.read(todo.segment.start, todo.segment.stop)

    def close(self) -> None:
        self._path = None
        self._opened.close()


class _Done(NamedTuple):
    chunk: Chunk
    #: The rows to write, to the output and to the audit.
    rows: pa.Table
    audit_rows: pa.Table | None
    unread: Counter[str]


@dataclass
class _Buffer:
    """As much of one task as suits the model at once."""

    task: Task
    #: Each with the index of its segment in `task.todo`.
    chunks: list[tuple[int, Chunk]] = field(default_factory=list)
    #: The share of the input's bytes that these rows stand for.
    size: float = 0.0
    is_last: bool = False
    #: The indices of the segments that could not be done.
    failed: set[int] = field(default_factory=set)
    #: If it is one chunk with a long text, what to say should memory run out.
    too_long: BatchnerError | None = None
    #: Once it is annotated, what has become of each chunk.
    done: list[_Done] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class _Stages:
    """Read, annotate and write. A file that fails in one of them is left out from there on."""

    def __init__(
        self, job: Job, output: Output, worker: Worker, layout: Layout, file: OpenFile
    ) -> None:
        self._job, self._output, self._layout, self._file = job, output, layout, file
        self._annotator, self._settings = worker.annotator, worker.settings
        self._read_options = worker.settings.read_options()
        self._failures: dict[str, BatchnerError] = {}
        self._long_text_lock = threading.Lock()
        self._audit = output.audit.store if output.audit else None
        if self._audit:
            self._audit_layout = audit.layout_of(layout, self._settings)

    def run(self, tasks: Iterable[Task], on_progress: OnProgress) -> Outcome:
        def annotate(buffer: _Buffer, check: Callable[[], None]) -> _Buffer:
            rows = sum(len(chunk.table) for _, chunk in buffer.chunks)

            def on_batch(tokens: int, share: float) -> None:
                check()
                on_progress(share * buffer.size, share * rows, tokens)

            return self._annotate(buffer, on_batch)

        buffers = (buffer for task in tasks for buffer in self._read(task))
        total: Counter[str] = Counter()
        with closing(self._annotator.map_buffers(annotate, buffers)) as annotated:
            for counts in ordered_map(self._write, _by_task(annotated), _WRITERS):
                total.update(counts)
        return Outcome(total, self._failures)

    def _read(self, task: Task) -> Iterator[_Buffer]:
        most_bytes = 1.5 * self._annotator.buffer_bytes
        buffer, text_bytes = _Buffer(task), 0
        for index, todo in enumerate(task.todo):
            try:
                for chunk, size, too_long in self._chunks(todo):
                    text_bytes += chunk.texts.nbytes
                    if buffer.chunks and (text_bytes > most_bytes or too_long or buffer.too_long):
                        yield buffer
                        buffer, text_bytes = _Buffer(task), chunk.texts.nbytes
                    buffer.chunks.append((index, chunk))
                    buffer.size += size
                    buffer.too_long = too_long
            except BatchnerError as error:
                self._fail(buffer, index, error)
                self._file.close()
        buffer.is_last = True
        yield buffer

    def _chunks(self, todo: Todo) -> Iterator[tuple[Chunk, float, BatchnerError | None]]:
        """Each with its share of the input's bytes, and the error should it not fit in memory."""
        if error := self._failures.get(todo.input.path):
            raise error
        segment, row = todo.segment, todo.segment.start
        for chunk in self._file.read(todo, self._layout.inputs, self._read_options):
            records = range(row, row + chunk.rows)
            too_long = _long_document(chunk, row, todo.input.file.path)
            if segment.sample is not None:
                chunk = _drawn(chunk, records, segment.source.number, segment.sample)
            yield chunk, segment.size * len(records) / (segment.stop - segment.start), too_long
            row = records.stop

    def _annotate(self, buffer: _Buffer, on_batch: OnBatch) -> _Buffer:
        chunks = [chunk for _, chunk in buffer.chunks]
        make = partial(self._job.product.make, self._annotator, chunks, self._layout, on_batch)
        made = None
        if buffer.too_long is None:
            with suppress(MemoryError):  # a long text in another thread may have taken it all
                made = make()
        try:
            if made is None:
                with self._long_text_lock:
                    made = make()
            buffer.done, buffer.counts = self._by_chunk(chunks, made), made.counts
        except MemoryError:
            if buffer.too_long is None:
                raise
            self._fail(buffer, buffer.chunks.pop()[0], buffer.too_long)
        if self._annotator.models and not buffer.counts["tokens"]:
            on_batch(0, 1)
        return buffer

    def _by_chunk(self, chunks: Sequence[Chunk], made: Made) -> list[_Done]:
        audit_rows: Sequence[pa.Table | None] = [None] * len(chunks)
        if self._audit:
            audit_rows = with_results(chunks, self._audit_layout, [made.spans])
        unread = [Counter[str]() for _ in chunks]
        if unread_of(made.counts):
            # Each file's own count goes with its rows, when those are replaced in a shared part.
            unread = [self._annotator.route(c.texts, c.row_texts.rows).counts for c in chunks]
        return list(map(_Done, chunks, made.tables, audit_rows, unread))

    def _fail(self, buffer: _Buffer, index: int, error: BatchnerError) -> None:
        buffer.failed.add(index)
        self._failures[buffer.task.todo[index].input.path] = error

    def _write(self, buffers: Sequence[_Buffer]) -> Counter[str]:
        task, counts = buffers[0].task, Counter[str]()
        failed = {index for buffer in buffers for index in buffer.failed}
        done: list[list[_Done]] = [[] for _ in task.todo]
        for buffer in buffers:
            counts.update(buffer.counts)
            for (index, _), each in zip(buffer.chunks, buffer.done, strict=True):
                done[index].append(each)

        stored = self._output.store.find(task.name)
        if task.kept and stored is None:
            raise BatchnerError(f"Another run removed the part {task.name}. Run again.")
        rows, audit_rows = [], []
        for index, (todo, own) in enumerate(zip(task.todo, done, strict=True)):
            if index not in failed and self._is_unchanged(todo):
                segment = self._record(todo, own, counts)
                rows.append((segment, [each.rows for each in own]))
                named = audit.with_real_names(segment, todo.input.file)
                audit_rows.append((named, [each.audit_rows for each in own]))
            elif stored is not None:
                # Old annotations go only when new ones take their place.
                return Counter()
        if self._audit:
            old = self._audit.find(task.name)
            audit_rows += _kept_rows(
                self._audit, old, audit.held_in(old, task.kept), self._audit_layout
            )
            _publish(
                self._audit, task.name, self._audit_layout, audit_rows, counts["source_tokens"]
            )
        rows += _kept_rows(self._output.store, stored, task.kept, self._layout)
        earlier = stored.footer.counts.get("source_tokens", 0) if stored and task.kept else 0
        _publish(
            self._output.store, task.name, self._layout, rows, counts["source_tokens"] + earlier
        )
        return counts

    def _is_unchanged(self, todo: Todo) -> bool:
        """Whether the segment was read from the content that the scan found."""
        try:
            check_content(todo.input.file, todo.input.content, self._job.privacy.salt)
        except BatchnerError as error:
            self._failures[todo.input.path] = error
            return False
        return True

    def _record(self, todo: Todo, done: Sequence[_Done], counts: Counter[str]) -> Segment:
        chunks = [each.chunk for each in done]
        rejects = [reject for chunk in chunks for reject in chunk.rejects]
        rejected = tuple(reject.row for reject in rejects)
        left_out = todo.segment.stop - todo.segment.start - sum(chunk.rows for chunk in chunks)
        segment = structs.replace(
            todo.segment,
            settings=self._settings,
            rejected=rejected,
            left_out=left_out,
            unread=dict(sum((each.unread for each in done), Counter[str]())),
            partly_read=sum(chunk.partly_read for chunk in chunks),
        )
        if rejects:
            with_bytes = self._job.privacy.keeps_rejected_bytes
            self._output.rejects.write(segment, todo.input.file, rejects, with_bytes)
        for chunk in chunks:
            counts["documents"] += len(chunk.table)
            counts["null_text"] += chunk.texts.null_count
            counts["repaired"] += chunk.repaired
            counts["partly_read"] += chunk.partly_read
        return segment


def _kept_rows(store: Store, part: Part | None, kept: Sequence[Segment], layout: Layout) -> _Rows:
    if not (part and kept):
        return []
    tables = part.cut(layout.adopt(store.read(part), part.footer.layout), kept)
    return [(segment, [rows]) for segment, rows in zip(kept, tables, strict=True)]


def _publish(store: Store, name: str, layout: Layout, rows: _Rows, source_tokens: int) -> None:
    if rows := sorted(rows, key=lambda pair: pair[0].position):
        footer = Footer(
            layout, tuple(segment for segment, _ in rows), {"source_tokens": source_tokens}
        )
        table = pa.concat_tables(table for _, tables in rows for table in tables)
        store.publish([(Part(name, footer), table)])


def _by_task(buffers: Iterable[_Buffer]) -> Iterator[list[_Buffer]]:
    gathered = []
    for buffer in buffers:
        gathered.append(buffer)
        if buffer.is_last:
            yield gathered
            gathered = []


def _drawn(chunk: Chunk, records: range, file_number: int, share: float) -> Chunk:
    """The chunk, which holds these `records` of a file, with only a share of its good rows.

    They are drawn at random, and are the same on every run and however parts are cut.
    """
    # One from each run of 1/share records, which keeps the count close to the share.
    runs = range(math.floor(records.start * share), math.ceil(records.stop * share))
    chosen = {int((run + random.Random(f"{file_number} {run}").random()) / share) for run in runs}
    rejected = [reject.row for reject in chunk.rejects]
    good = sorted(record for record in chosen.difference(rejected) if record in records)
    rows = np.array(
        [record - records.start - bisect_left(rejected, record) for record in good], int
    )
    repaired = tuple(chosen.intersection(chunk.repaired_rows))
    partly_read = tuple(chosen.intersection(chunk.partly_read_rows))
    # The copy lets go of the rest of the chunk.
    table = rows_at(chunk.table, rows).combine_chunks()
    return Chunk(table, chunk.row_texts.take(rows), chunk.rejects, repaired, partly_read)


def _long_document(chunk: Chunk, first_record: int, path: str) -> BatchnerError | None:
    """If the chunk has a text that may not fit, the error for that case.

    It is raised at once where the text cannot fit, since the system would kill the whole job.
    """
    if chunk.texts.nbytes < 2 * BUFFER_BYTES:
        return None
    sizes = pc.binary_length(chunk.texts).fill_null(0).to_numpy()
    size = int(sizes.max())
    if size < BUFFER_BYTES:
        return None
    records = np.arange(first_record, first_record + chunk.rows)
    good = np.setdiff1d(records, [reject.row for reject in chunk.rejects])
    error = BatchnerError(
        f"{path}: Record {good[chunk.row_texts.rows[sizes.argmax()]] + 1:,} has a text of "
        f"{size / 1e6:,.0f} MB, which does not fit in memory. Run again with "
        f"{_MEMORY_PER_BYTE * size / 1e9:.1f} GB more, or split the text."
    )
    if _MEMORY_PER_BYTE * size > spare_memory():
        raise error
    return error


def spare_memory() -> int:
    """What this process may yet take, of the machine's or of its container's."""
    page = os.sysconf("SC_PAGE_SIZE")
    limits, used = [page * os.sysconf("SC_PHYS_PAGES")], 0
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with suppress(OSError):
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
        used = page * (resident - shared)
    return min(limits) - used
