"""Threads, child processes, forks and cores. The heavy calls all release the GIL."""

import math
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# A fork would copy the parent's locks, threads and CUDA state.
CONTEXT = multiprocessing.get_context("spawn")


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    workers: int,
    on_exit: Callable[[], None] = lambda: None,
) -> Generator[R, None, None]:
    """`map` with at most `workers` items in flight. A worker's exception reaches the caller.

    `on_exit` runs before the workers are joined, so that it can tell them to stop early.
    """
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers, "batchner") as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                while pending and (len(pending) >= workers or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            on_exit()


def follow_parent() -> None:
    """Call this first in a child, which then ends with its parent, however that ends."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    # Ctrl-C reaches the whole group, and the parent speaks for it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def fork_detector() -> Callable[[], bool]:
    """Tells whether its caller is a fork of the process that made it, and so lacks its threads."""
    process = os.getpid()
    return lambda: os.getpid() != process


_is_forked_since_import = fork_detector()


def safely_after_fork(compute: Callable[[], T]) -> T:
    """The thread that forked would wait for ever on its OpenMP team, which stayed behind."""
    if not _is_forked_since_import():
        return compute()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(compute).result()


def cpu_limit(root: Path = Path("/")) -> int:
    """The least of the process's affinity and of its control groups' quotas, rounded up."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota) for quota in _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    for group in _control_groups(root):
        # Version 2 has quota and period in one file, and version 1 in two.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError):
                quota, period = " ".join((group / name).read_text() for name in names).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)


def _control_groups(root: Path) -> Iterator[Path]:
    """The process's own and all above them. A container may see its own group as the topmost."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            own = Path(path.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))
