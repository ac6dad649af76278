"""Carrying out tasks with one loaded model: reading, annotating and writing, all at once."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
from msgspec import structs

from batchner.concurrency import ordered_map
from batchner.corpus.read import RowReader
from batchner.corpus.records import Chunk, ReadOptions
from batchner.errors import BatchnerError
from batchner.job.fingerprints import check_content
from batchner.job.memory import long_document
from batchner.job.request import Job
from batchner.job.sampling import drawn
from batchner.job.settings import pinned_revisions, read_options, settled_by
from batchner.job.tasks import Task, Todo
from batchner.output.footer import Footer, Part, Segment, Settings
from batchner.output.layout import Layout
from batchner.output.location import Output
from batchner.progress import OnBatch

#: Hears of progress in input bytes, documents and computed tokens. Called from several threads.
OnProgress = Callable[[float, float, int], None]

_WRITERS = 2
_STORED_COUNTS = ("source_tokens", "unknown_tokens")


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
    #: Once it is annotated, the rows to write for each chunk.
    tables: list[pa.Table] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class _Stages:
    """Read, annotate and write. A file that fails in one of them is left out from there on."""

    def __init__(
        self, job: Job, output: Output, worker: Worker, layout: Layout, file: OpenFile
    ) -> None:
        self._job, self._output, self._layout, self._file = job, output, layout, file
        self._annotator, self._settings = worker.annotator, worker.settings
        self._read_options = read_options(job, worker.settings)
        self._failures: dict[str, BatchnerError] = {}
        self._long_text_lock = threading.Lock()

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
        most_bytes = 1.5 * self._annotator.finders.buffer_bytes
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
            too_long = long_document(chunk, row, todo.input.file.path)
            if segment.sample is not None:
                chunk = drawn(chunk, records, segment.source.number, segment.sample)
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
            buffer.tables, buffer.counts = made
        except MemoryError:
            if buffer.too_long is None:
                raise
            self._fail(buffer, buffer.chunks.pop()[0], buffer.too_long)
        if self._annotator.models and not buffer.counts["tokens"]:
            on_batch(0, 1)
        return buffer

    def _fail(self, buffer: _Buffer, index: int, error: BatchnerError) -> None:
        buffer.failed.add(index)
        self._failures[buffer.task.todo[index].input.path] = error

    def _write(self, buffers: Sequence[_Buffer]) -> Counter[str]:
        task, counts = buffers[0].task, Counter[str]()
        failed = {index for buffer in buffers for index in buffer.failed}
        chunks: list[list[Chunk]] = [[] for _ in task.todo]
        tables: list[list[pa.Table]] = [[] for _ in task.todo]
        for buffer in buffers:
            counts.update(buffer.counts)
            for (index, chunk), table in zip(buffer.chunks, buffer.tables, strict=True):
                chunks[index].append(chunk)
                tables[index].append(table)

        stored = self._output.store.find(task.name)
        rows = self._kept_rows(task, stored)
        for index, todo in enumerate(task.todo):
            if index not in failed and self._is_unchanged(todo):
                rows.append((self._record(todo, chunks[index], counts), tables[index]))
            elif stored is not None:
                # Old annotations go only when new ones take their place.
                return Counter()
        if rows:
            rows.sort(key=lambda pair: pair[0].position)
            earlier = stored.footer.counts if stored and task.kept else {}
            tokens = {name: counts[name] + earlier.get(name, 0) for name in _STORED_COUNTS}
            footer = Footer(self._layout, tuple(segment for segment, _ in rows), tokens)
            table = pa.concat_tables(table for _, tables in rows for table in tables)
            self._output.store.publish([(Part(task.name, footer), table)])
        return counts

    def _kept_rows(self, task: Task, stored: Part | None) -> list[tuple[Segment, list[pa.Table]]]:
        if not task.kept:
            return []
        if stored is None:
            raise BatchnerError(f"Another run removed the part {task.name}. Run again.")
        table = self._layout.adopt(self._output.store.read(stored), stored.footer.layout)
        tables = stored.cut(table, task.kept)
        return [(segment, [rows]) for segment, rows in zip(task.kept, tables, strict=True)]

    def _is_unchanged(self, todo: Todo) -> bool:
        """Whether the segment was read from the content that the scan found."""
        try:
            check_content(todo.input.file, todo.input.content, self._job.salt)
        except BatchnerError as error:
            self._failures[todo.input.path] = error
            return False
        return True

    def _record(self, todo: Todo, chunks: Sequence[Chunk], counts: Counter[str]) -> Segment:
        rejects = [reject for chunk in chunks for reject in chunk.rejects]
        rejected = tuple(reject.row for reject in rejects)
        left_out = todo.segment.stop - todo.segment.start - sum(chunk.rows for chunk in chunks)
        segment = structs.replace(
            todo.segment, settings=self._settings, rejected=rejected, left_out=left_out
        )
        if rejects:
            self._output.rejects.write(segment, rejects, not self._job.product.is_private)
        for chunk in chunks:
            counts["documents"] += len(chunk.table)
            counts["null_text"] += chunk.texts.null_count
            counts["repaired"] += chunk.repaired
        return segment


def _by_task(buffers: Iterable[_Buffer]) -> Iterator[list[_Buffer]]:
    gathered = []
    for buffer in buffers:
        gathered.append(buffer)
        if buffer.is_last:
            yield gathered
            gathered = []
