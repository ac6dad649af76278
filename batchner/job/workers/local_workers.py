"""A child process for each device of this machine."""

import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from batchner.job.children import CONTEXT, follow_parent
from batchner.job.execute import Worker
from batchner.job.request import Job
from batchner.job.workers.crew import CALLS_AT_ONCE, Call, WorkerLostError
from batchner.output.location import Output
from batchner.startup import tune_process


@contextmanager
def local_workers(job: Job, output: Output, devices: Sequence[str]) -> Iterator[list[Call]]:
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
