"""`- -o -`: JSON lines in, and the same lines out, with their entities or redacted."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import BinaryIO

from batchner.annotator.annotator import Annotator
from batchner.corpus.column_paths import or_default
from batchner.corpus.json_pipe import JsonPipe
from batchner.corpus.json_records import JsonRecord
from batchner.corpus.records import ReadOptions
from batchner.errors import TooManyRejectsError, UsageError
from batchner.job.plan import clash_with
from batchner.job.request import Job
from batchner.job.summary import Summary, UnfinishedError
from batchner.output.footer import Layout

log = logging.getLogger(__name__)

STREAM = "-"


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
        "--audit": job.audit,
        "--state-dir": job.state_dir,
        "--shard": job.shard,
        "--ray": job.ray,
        "A list of devices": job.devices,
    }
    if given := next(filter(unusable.get, unusable), None):
        raise UsageError(f"{given} cannot be used in a pipe. Drop it, or annotate files.")
    return True


def run_pipe(job: Job, source: int, sink: BinaryIO, started: float) -> Summary:
    """Answer what the file descriptor `source` gives, until it ends."""
    options = ReadOptions(job.text_columns, job.keep_columns, job.encoding, job.product.is_private)
    added = tuple(job.product.columns(job.options, or_default(job.text_columns)))
    if added and options.reads_every_string:
        raise UsageError("In a pipe, annotate cannot take --text-column '*'. Name the columns.")
    log.info("Reading JSON lines from stdin.")
    pipe = JsonPipe(source, options, job.limit)
    layout, annotator = Layout(pipe.schema, added), Annotator.of(job.options)
    for model in annotator.models:
        log.info("%s", model.description)
    summary, counts = Summary(startup_seconds=time.monotonic() - started), Counter[str]()

    def answer(good: list[JsonRecord], check: Callable[[], None]) -> tuple[bytes, Counter[str]]:
        chunk = pipe.chunk_of(good)
        [table], own = job.product.make(annotator, [chunk], layout, lambda *_: check())[:2]
        own.update(documents=len(good), null_text=chunk.texts.null_count, repaired=chunk.repaired)
        return pipe.lines_of(good, table), own

    while not pipe.is_finished:
        # Each burst is finished before more is awaited, so no answer waits for a later line.
        with closing(annotator.map_buffers(answer, _burst(pipe, layout))) as answers:
            for lines, own_counts in answers:
                sink.write(lines)
                sink.flush()
                counts.update(own_counts)
    summary.note_counts(counts)
    summary.rejected = summary.rejected_total = pipe.records - counts["documents"]
    summary.seconds = time.monotonic() - started
    if not job.allows(summary.rejected, pipe.records):
        error = TooManyRejectsError(
            f"Rejected lines: {summary.rejected:,}, more than --max-rejects {job.max_rejects} "
            "allows. They are named above, and missing from the output. Mend them, or allow more."
        )
        raise UnfinishedError(error, summary)
    return summary


def _burst(pipe: JsonPipe, layout: Layout) -> Iterator[list[JsonRecord]]:
    """The good records, a buffer at a time, until the input pauses."""
    while True:
        records = pipe.read()
        for record in records:
            if record.problem:
                log.warning("Rejected line %d of stdin: %s", record.line, record.problem)
        if good := [record for record in records if not record.problem]:
            if clash := clash_with(pipe.kept_keys(good), layout):
                raise UsageError(f"stdin: {clash}")
            yield good
        if pipe.is_pausing():
            return
