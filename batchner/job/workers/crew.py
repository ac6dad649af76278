"""Driving several workers, wherever they run: one set of settings, tasks, counts and progress."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from batchner.errors import BatchnerError
from batchner.job.planning.settings import differences
from batchner.job.planning.tasks import Task
from batchner.job.running.shard import OnProgress, Outcome
from batchner.job.workers.task_queue import TaskQueue
from batchner.output.footer import Footer, Settings

log = logging.getLogger(__name__)

#: Calls a method of a `Worker` by name. Up to `CALLS_AT_ONCE` threads may be in it.
Call = Callable[..., Any]
# One task is read and tokenized, or written, while the other has the model.
_LANES = 2
CALLS_AT_ONCE = _LANES + 1
_PROGRESS_SECONDS = 0.5


class WorkerLostError(BatchnerError):
    """A worker's process or machine is gone."""


class Crew:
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
        self.settings: Settings = answers[0][0]
        log.info("%s; %d workers", answers[0][1], len(workers))

    def run(self, tasks: Sequence[Task], layout: Footer, on_progress: OnProgress) -> Outcome:
        queue, total, is_over = TaskQueue(tasks), Outcome(), threading.Event()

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
            # Machines differ in their best precision, and hubs change between two downloads.
            if differences(self.settings, self._loaded[worker].result()):
                worker("load", self.settings)
            for lane in range(_LANES):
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
