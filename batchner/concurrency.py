"""Bounded, ordered parallelism on threads: the heavy calls all release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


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
