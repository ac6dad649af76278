"""Choosing what carries out the tasks: this process, a process for each device, or Ray."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

from batchner.errors import UsageError
from batchner.job.execute import OnProgress, Outcome, Worker
from batchner.job.request import Job
from batchner.job.tasks import Task
from batchner.job.workers.crew import Crew
from batchner.job.workers.local_workers import local_workers
from batchner.job.workers.ray_workers import ray_workers
from batchner.output.footer import Settings
from batchner.output.layout import Layout
from batchner.output.location import Output

log = logging.getLogger(__name__)


class Pool:
    """The workers of a run, which start only once there is a task for them."""

    def __init__(self, job: Job, output: Output) -> None:
        self._job, self._output = job, output
        self._running = ExitStack()
        self._workers: Worker | Crew | None = None

    def start(self, settings: Settings, tasks: int) -> Settings:
        """Load the models, unless they are loaded. Returns the settings in force."""
        if tasks and self._workers is None:
            self._workers = self._start(settings, tasks)
        return self._workers.settings if self._workers else settings

    def run(self, tasks: Sequence[Task], layout: Layout, on_progress: OnProgress) -> Outcome:
        assert self._workers is not None
        return self._workers.run(tasks, layout, on_progress)

    def close(self) -> None:
        self._running.close()

    def _start(self, settings: Settings, tasks: int) -> Worker | Crew:
        if names := [model.name for model in settings.models]:
            log.info("Loading %s.", " and ".join(names))
        job, output, device = self._job, self._output, self._device(settings)
        if job.ray is not None:
            actors = self._running.enter_context(ray_workers(job.ray, job, output, device, tasks))
            return Crew(actors, settings, is_elastic=True)
        devices = job.devices or self._local_devices(device)
        if tasks < len(devices):
            log.info("Using %d of %d devices, one a part. See --part-rows.", tasks, len(devices))
        if len(devices := devices[:tasks]) > 1:
            children = self._running.enter_context(local_workers(job, output, devices))
            return Crew(children, settings, is_elastic=False)
        worker = Worker(job, output, devices[0])
        _, description = worker.load(settings)
        if description:
            log.info("%s", description)
        return worker

    def _device(self, settings: Settings) -> str | None:
        """None where any will do."""
        if not settings.models:
            return "cpu"
        if self._job.options.device != "auto":
            return self._job.options.device
        # A job that began on a GPU must not crawl on unnoticed on a CPU.
        return "cuda" if settings.models[0].settled.get("device") == "cuda" else None

    def _local_devices(self, device: str | None) -> tuple[str, ...]:
        if device not in (None, "cuda"):
            return (str(device),)
        from batchner.model.hardware import gpu_count

        gpus = tuple(f"cuda:{index}" for index in range(gpu_count()))
        if device == "cuda" and self._job.options.device == "auto" and not gpus:
            raise UsageError(
                f"The output {self._job.output} was begun on a GPU, and torch finds none now. "
                "Check the driver, or add --device cpu to go on without one."
            )
        return gpus or (device or "cpu",)
