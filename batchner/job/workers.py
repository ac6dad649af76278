"""Who carries out the tasks: this process, a child for each device, or Ray's actors."""

import logging
import threading
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from batchner.concurrency import CONTEXT, follow_parent
from batchner.errors import UsageError
from batchner.job.execute import (
    CALLS_AT_ONCE,
    LANES,
    Call,
    OnProgress,
    Outcome,
    Worker,
    WorkerLostError,
)
from batchner.job.ray import ray_workers
from batchner.job.request import Job
from batchner.job.tasks import Task
from batchner.model.driver import warn_of_unused_gpu, why_no_gpu
from batchner.output.footer import Layout, Settings
from batchner.output.location import Output
from batchner.startup import tune_process

log = logging.getLogger(__name__)
_PROGRESS_SECONDS = 0.5


class Pool:
    """The workers of a run, which start only once there is a task for them."""

    def __init__(self, job: Job, output: Output) -> None:
        self._job, self._output = job, output
        self._running = ExitStack()
        self._workers: Worker | Crew | None = None
        #: Why the job runs on the CPU, on a machine that has a GPU.
        self.device_warning: str | None = None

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

    def _start(self, settings: Settings, tasks: int) -> "Worker | Crew":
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
            children = self._running.enter_context(_local_workers(job, output, devices))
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
                f"{why_no_gpu() or 'Check the driver.'} Or add --device cpu to go on without one."
            )
        if device is None and not gpus:
            self.device_warning = warn_of_unused_gpu()
        return gpus or (device or "cpu",)


class Crew:
    """Several workers, wherever they run: one set of settings, tasks, counts and progress."""

    def __init__(self, workers: Sequence[Call], settings: Settings, is_elastic: bool) -> None:
        """An elastic crew starts with its first worker, and goes on for as long as it has one."""
        self._workers, self._is_elastic = workers, is_elastic
        self._lost: set[Call] = set()
        #: What the threads have to tell: settings, outcomes and errors, each with its worker.
        self._news: SimpleQueue[tuple[Call, Any]] = SimpleQueue()
        self._loaded: dict[Call, Future[Settings]] = {worker: Future() for worker in workers}
        for worker in workers:
            self._in_thread(worker, self._load, settings)
        answers = [self._next_news() for _ in range(1 if is_elastic else len(workers))]
        self.settings: Settings
        self.settings, description = answers[0]
        log.info("%s", "; ".join(filter(None, [description, f"{len(workers)} workers"])))

    def run(self, tasks: Sequence[Task], layout: Layout, on_progress: OnProgress) -> Outcome:
        queue, total, is_over = _TaskQueue(tasks), Outcome(), threading.Event()

        def work(worker: Call, lane: int) -> None:
            # Near the end, a second task would wait here while another worker stands idle.
            while task := queue.take((worker, lane), leave=lane * len(self._workers)):
                try:
                    self._news.put((worker, worker("run_in_lane", lane, task, layout)))
                except WorkerLostError:
                    queue.give_back(task)
                    raise
                queue.finish_one()

        def oversee(worker: Call) -> None:
            # Hubs change between two downloads, and a probe may come out otherwise elsewhere.
            if _choices(self._loaded[worker].result()) != _choices(self.settings):
                worker("load", self.settings)
            for lane in range(LANES):
                self._in_thread(worker, work, lane)
            while not is_over.wait(_PROGRESS_SECONDS):
                size, documents, tokens = worker("take_progress")
                on_progress(size, documents, round(tokens))

        try:
            for worker in self._workers:
                self._in_thread(worker, oversee)
            finished = 0
            while finished < len(tasks):
                if isinstance(outcome := self._next_news(), Outcome):
                    total.counts.update(outcome.counts)
                    total.failures.update(outcome.failures)
                    finished += 1
        finally:
            is_over.set()
            queue.abandon()
        return total

    def _load(self, worker: Call, settings: Settings) -> None:
        answer = worker("load", settings)
        self._loaded[worker].set_result(answer[0])
        self._news.put((worker, answer))

    def _in_thread(self, worker: Call, function: Callable[..., None], *arguments: Any) -> None:
        def report_errors() -> None:
            try:
                function(worker, *arguments)
            except BaseException as error:
                self._news.put((worker, error))

        threading.Thread(target=report_errors, daemon=True).start()

    def _next_news(self) -> Any:
        while True:
            worker, news = self._news.get()
            if not isinstance(news, BaseException):
                return news
            if not (self._is_elastic and isinstance(news, WorkerLostError)):
                raise news
            if len(self._lost | {worker}) == len(self._workers):
                raise news
            if worker not in self._lost:
                log.warning("A worker was lost. The others take over its tasks.")
                self._lost.add(worker)


def _choices(settings: Settings) -> list[object]:
    return [(model.revision, model.defaults) for model in settings.models]


class _TaskQueue:
    """A lane stays with parts that are decoded together, and others join it only at the end."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._unclaimed: deque[deque[Task]] = deque()
        for task in tasks:
            if task.todo[0].segment.is_seekable or not self._unclaimed:
                self._unclaimed.append(deque())
            self._unclaimed[-1].append(task)
        self._claimed: dict[Hashable, deque[Task]] = {}
        self._waiting = self._unfinished = len(tasks)
        self._changed = threading.Condition()

    def take(self, lane: Hashable, leave: int) -> Task | None:
        """Wait until more than `leave` tasks are waiting. None means that all are finished."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting > leave or not self._unfinished)
            if not self._unfinished:
                return None
            if not self._claimed.get(lane):
                self._claimed[lane] = (
                    self._unclaimed.popleft()
                    if self._unclaimed
                    else max(self._claimed.values(), key=len)
                )
            self._waiting -= 1
            return self._claimed[lane].popleft()

    def give_back(self, task: Task) -> None:
        with self._changed:
            self._unclaimed.appendleft(deque([task]))
            self._waiting += 1
            self._changed.notify_all()

    def finish_one(self) -> None:
        with self._changed:
            if self._unfinished:
                self._unfinished -= 1
            if not self._unfinished:
                self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._unfinished = 0
            self._changed.notify_all()


@contextmanager
def _local_workers(job: Job, output: Output, devices: Sequence[str]) -> Iterator[list[Call]]:
    with ExitStack() as running:
        yield [
            running.enter_context(
                _child(job, output, name, devices.count(name) if name == "cpu" else 1)
            )
            for name in devices
        ]


@contextmanager
def _child(job: Job, output: Output, device: str, cpu_workers: int) -> Iterator[Call]:
    near_ends, far_ends = zip(*(CONTEXT.Pipe() for _ in range(CALLS_AT_ONCE)), strict=True)
    process = CONTEXT.Process(target=_serve, args=(far_ends, job, output, device, cpu_workers))
    free: SimpleQueue[Connection] = SimpleQueue()

    def call(*request: Any) -> Any:
        line = free.get()
        try:
            line.send(request)
            answer = line.recv()
        except (EOFError, OSError):
            raise WorkerLostError(
                f"The worker on {device} died. Finished parts are kept: run again, with more "
                "memory if the system killed it."
            ) from None
        finally:
            free.put(line)
        if isinstance(answer, Exception):
            raise answer
        return answer

    process.start()
    try:
        for near, far in zip(near_ends, far_ends, strict=True):
            far.close()  # so that the child's death reads as the end of the pipe
            free.put(near)
        yield call
    finally:
        # Nothing on disk depends on a clean exit.
        process.kill()
        process.join()


def _serve(
    lines: Sequence[Connection], job: Job, output: Output, device: str, cpu_workers: int
) -> None:
    follow_parent()
    tune_process()
    worker = Worker(job, output, device, cpu_workers)

    def answer_calls(line: Connection) -> None:
        # Closing the line tells the parent even of an error that cannot be sent.
        with line, suppress(EOFError, ConnectionError):
            while True:
                method, *arguments = line.recv()
                try:
                    answer = getattr(worker, method)(*arguments)
                except Exception as error:
                    error.add_note(traceback.format_exc())
                    answer = error
                line.send(answer)

    for line in lines[1:]:
        threading.Thread(target=answer_calls, args=(line,), daemon=True).start()
    answer_calls(lines[0])
