"""Choosing what carries out the tasks: this process, a process for each device, or Ray."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from batchner.errors import BatchnerError, UsageError
from batchner.job.planning.tasks import Task
from batchner.job.request import Job
from batchner.job.running.worker import Worker
from batchner.job.summary import Summary
from batchner.job.workers.crew import Crew
from batchner.job.workers.local_workers import local_workers
from batchner.job.workers.ray_workers import ray_workers
from batchner.output.footer import Footer, Settings
from batchner.output.location import Output
from batchner.progress import Progress
from batchner.startup import collection_paused

log = logging.getLogger(__name__)

Runner = Worker | Crew


@contextmanager
def start_runner(job: Job, settings: Settings, output: Output, tasks: int) -> Iterator[Runner]:
    """The model is loaded, and the runner's `settings` leave nothing open."""
    if job.ray is not None:
        with ray_workers(job.ray, output, settings.device, tasks) as workers:
            yield Crew(workers, settings, is_elastic=True)
        return
    devices = job.devices or _devices(job, settings)
    if tasks < len(devices):
        log.info("Using %d of %d devices, one a part. See --part-rows.", tasks, len(devices))
    if len(devices := devices[:tasks]) > 1:
        with local_workers(output, devices) as workers:
            yield Crew(workers, settings, is_elastic=False)
    else:
        worker = Worker(output, devices[0])
        log.info("%s", worker.load(settings)[1])
        yield worker


def carry_out(
    runner: Runner, tasks: Sequence[Task], layout: Footer, summary: Summary
) -> dict[str, BatchnerError]:
    """Returns, by path, the files that failed."""
    pieces = [piece for task in tasks for piece in task.pieces]
    progress = Progress(sum(p.size for p in pieces), sum(p.stop - p.start for p in pieces))
    with closing(progress):
        outcome = runner.run(tasks, layout, progress.advance)
    summary.note_counts(outcome.counts)
    return outcome.failures


def _devices(job: Job, settings: Settings) -> tuple[str, ...]:
    if settings.device not in (None, "cuda"):
        return (str(settings.device),)
    with collection_paused():
        from batchner.model.hardware import gpu_count

    gpus = tuple(f"cuda:{index}" for index in range(gpu_count()))
    if settings.device == "cuda" and job.options.device == "auto" and not gpus:
        raise UsageError(
            f"The output {job.output} was begun on a GPU, and torch finds none now. "
            "Check the driver, or add --device cpu to go on without one."
        )
    return gpus or (settings.device or "cpu",)
