"""Handing tasks to whichever lane comes free."""

import threading
from collections import deque
from collections.abc import Hashable, Sequence
from itertools import groupby

from batchner.job.planning.tasks import Task, compressed_source


class TaskQueue:
    """A lane stays with a compressed file, which others join only when nothing else is left."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        runs = groupby(tasks, key=lambda task: compressed_source(task.content) or task.name)
        self._unclaimed = deque(deque(run) for _, run in runs)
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
