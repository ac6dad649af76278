"""What a plan will cost, from a short trial on a random sample of its rows."""

import logging
import math
import random
import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.annotator.annotator import Annotations, Annotator
from batchner.job.execute import OpenFile
from batchner.job.plan import Plan
from batchner.job.request import Job
from batchner.job.tasks import Todo
from batchner.output.footer import Footer
from batchner.output.store import COMPRESSION
from batchner.progress import OnBatch

log = logging.getLogger(__name__)
T = TypeVar("T")

_BYTES_READ = 32 << 20
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 2000
# A model may get through only a few documents in the trial, so it is given passages of many.
_PASSAGE = re.compile(r".{1,1000}+\Z|.{500,1000}\s|.{1,1000}", re.DOTALL)
_FIRST_PASSAGES = 4
_MOST_GROWTH = 8
_TRIAL_SECONDS = 10.0


@dataclass(frozen=True)
class Estimate:
    #: Those that the models will compute, as `annotate` counts them.
    tokens: int
    hours: float
    output_bytes: int


class _Trial(NamedTuple):
    characters: int
    tokens: int
    seconds: float
    stored_bytes: int


def estimate_of(job: Job, plan: Plan) -> Estimate:
    """For one process on this machine, from loading the model to the last part."""
    blocks = [block for task in plan.tasks for todo in task.todo for block in _blocks_of(todo)]
    if not blocks:
        return Estimate(0, 0, 0)
    log.info("Timing a random sample.")
    rng = random.Random(0)
    drawn = _evenly_drawn(blocks, rng)
    # The whole is so many times the sample.
    scale = _size(blocks) * (job.sample or 1) / _size(drawn)
    options = plan.settings.read_options()
    with closing(OpenFile()) as file:
        chunks = [chunk for todo in drawn for chunk in file.read(todo, plan.layout.inputs, options)]
    texts = (text for chunk in chunks for text in chunk.texts.to_pylist() if text)
    passages = [passage for text in texts for passage in _PASSAGE.findall(text)]
    rng.shuffle(passages)

    annotator, loading = _timed(lambda: Annotator.of(job.options))
    trial = _longest_trial(annotator, passages, job.options.words)
    trial_scale = scale * sum(map(len, passages)) / max(trial.characters, 1)

    rows = pa.concat_tables(chunk.table for chunk in chunks)
    # Each part is compressed alone.
    part_rows = math.ceil(len(rows) / max(len(plan.tasks) / scale, 1))
    rows_bytes, writing = _timed(lambda: _stored_bytes(rows, part_rows))
    footer = Footer(plan.layout, tuple(plan.tasks[0].segments))
    empty_part = _file_bytes(plan.layout.schema.empty_table()) + len(footer.encode())
    return Estimate(
        round(trial_scale * trial.tokens),
        (loading + trial_scale * trial.seconds + scale * writing) / 3600,
        round(scale * rows_bytes + trial_scale * trial.stored_bytes + len(plan.tasks) * empty_part),
    )


def _blocks_of(todo: Todo) -> list[Todo]:
    start, stop = todo.segment.start, todo.segment.stop
    edges = (block.first_row for block in todo.survey.blocks if start < block.first_row < stop)
    return [todo.between(*block) for block in pairwise([start, *edges, stop]) if start < stop]


def _size(blocks: Sequence[Todo]) -> int:
    return max(sum(block.segment.size for block in blocks), 1)


def _evenly_drawn(blocks: Sequence[Todo], rng: random.Random) -> list[Todo]:
    """One from each of some equal runs, since a corpus may change from its start to its end."""
    count = round(len(blocks) * _BYTES_READ / _size(blocks))
    count = min(max(count, _FEWEST_BLOCKS), _MOST_BLOCKS, len(blocks))
    edges = (index * len(blocks) // count for index in range(count + 1))
    return [blocks[rng.randrange(*run)] for run in pairwise(edges)]


def _longest_trial(annotator: Annotator, passages: Sequence[str], words: bool) -> _Trial:
    """The shorter ones before it warm the model up, and show how much fits in the time."""
    count = _FIRST_PASSAGES
    _try_out(annotator, passages[-count:], words)
    while True:
        trial = _try_out(annotator, passages[:count], words)
        if count >= len(passages) or trial.seconds >= _TRIAL_SECONDS / 2:
            return trial
        count = math.ceil(count * min(_TRIAL_SECONDS / trial.seconds, _MOST_GROWTH))


def _try_out(annotator: Annotator, passages: Sequence[str], words: bool) -> _Trial:
    def work(texts: pa.Array, _: object, on_batch: OnBatch) -> Annotations:
        return annotator.annotate_buffer(texts, on_batch, words)

    texts = pa.array(passages, pa.large_string())
    results, seconds = _timed(lambda: annotator.map_texts(work, texts))
    columns = ([each.entities for each in results], [each.words for each in results if words])
    tables = (pa.table({"spans": pa.chunked_array(column)}) for column in columns if column)
    return _Trial(
        sum(map(len, passages)),
        sum(each.counts["tokens"] for each in results),
        seconds,
        sum(_stored_bytes(table, len(table)) for table in tables),
    )


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _stored_bytes(rows: pa.Table, part_rows: int) -> int:
    """Without what a file has even when it is empty."""
    return _file_bytes(rows, part_rows) - _file_bytes(rows.slice(0, 0))


def _file_bytes(rows: pa.Table, part_rows: int = 1) -> int:
    sink = pa.MockOutputStream()
    pq.write_table(rows, sink, max(part_rows, 1), compression=COMPRESSION)
    return int(sink.size())
