"""Carrying out tasks: reading, annotating and writing, all at the same time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from batchner.concurrency import ordered_map
from batchner.errors import BatchnerError
from batchner.job.planning.settings import read_options
from batchner.job.planning.tasks import Task
from batchner.job.running.assembly import Annotated, PartWriter
from batchner.job.running.buffers import Buffer, PieceReader, read_buffers
from batchner.output.footer import Footer, Settings
from batchner.output.location import Output

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotator

#: Hears of progress in input bytes, documents and computed tokens. Called from several threads.
OnProgress = Callable[[float, float, int], None]

_WRITERS = 2


@dataclass
class Outcome:
    """Counts of what was published, and by path the files that failed."""

    counts: Counter[str] = field(default_factory=Counter)
    failures: dict[str, BatchnerError] = field(default_factory=dict)


def run_shard(
    tasks: Iterable[Task],
    layout: Footer,
    settings: Settings,
    annotator: "Annotator",
    output: Output,
    reader: PieceReader,
    on_progress: OnProgress,
) -> Outcome:
    outcome = Outcome()

    def annotate(buffer: Buffer, check: Callable[[], None]) -> Annotated:
        texts = buffer.texts()

        def on_batch(tokens: int, share: float) -> None:
            check()
            on_progress(share * buffer.size, share * len(texts), tokens)

        annotations = annotator.annotate_buffer(texts, on_batch, settings.words)
        if not annotations.counts["tokens"]:
            on_batch(0, 1)
        return buffer, annotations

    writer = PartWriter(layout, settings, output, outcome.failures)
    options = read_options(settings)
    buffers = read_buffers(tasks, reader, layout.input_schema, options, outcome.failures)
    with closing(annotator.map_buffers(annotate, buffers)) as annotated:
        for counts in ordered_map(writer.write, _by_task(annotated), _WRITERS):
            outcome.counts.update(counts)
    return outcome


def _by_task(annotated: Iterable[Annotated]) -> Iterator[list[Annotated]]:
    gathered = []
    for buffer, annotations in annotated:
        gathered.append((buffer, annotations))
        if buffer.is_last:
            yield gathered
            gathered = []
