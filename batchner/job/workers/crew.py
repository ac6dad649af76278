"""Driving several workers, wherever they run: one set of settings, tasks, counts and progress."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from batchner.errors import BatchnerError
from batchner.job.execute import OnProgress, Outcome
from batchner.job.tasks import Task
from batchner.output.footer import Settings
from batchner.output.layout import Layout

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
