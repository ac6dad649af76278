"""The command in a process of its own, forked from one that has already imported torch."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "batchner.annotator.annotator",
        "batchner.finders.model.tagger",
        "batchner.job.run",
        "batchner.job.pipe",
        "batchner.cli.main",
        # Arrow imports these at its first conversion.
        "pandas",
        "pyarrow.pandas_compat",
        "transformers.models.bert.modeling_bert",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
    ]
)


def start(arguments, prepare=None, stderr="stderr.log"):
    """`prepare` runs in the child before the command."""
    process = CONTEXT.Process(target=_run, args=(arguments, prepare, stderr))
    process.start()
    return process


def finish(process):
    process.join(120)
    return process.exitcode


def _run(arguments, prepare, stderr):
    from batchner.cli.main import main

    os.dup2(os.open(stderr, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOCTTY), 2)
    sys.argv = ["batchner", *map(str, arguments)]
    if prepare:
        prepare()
    main()


def signal_at_step(number, step):
    """Signal this process at its `step`th opening, renaming or deleting of an output file."""
    here = str(Path.cwd() / "out")

    def count(event, arguments):
        nonlocal step
        if event in ("open", "os.rename", "os.remove") and str(arguments[0]).startswith(here):
            step -= 1
            if step == 0:
                os.kill(os.getpid(), number)

    sys.addaudithook(count)


def kill_after(seconds):
    """SIGKILL this process by the clock, counted from when it has made its first part."""
    parts = set(Path().glob("out*/**/part-*"))

    def kill():
        wait_until(lambda: set(Path().glob("out*/**/part-*")) - parts)
        time.sleep(seconds)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()


def set_variables(variables):
    os.environ.update(variables)


def limit_file_size(size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def descendants(pid):
    pids = [int(entry.name) for entry in Path("/proc").glob("[0-9]*")]
    children = [each for each in pids if _state_and_parent(each)[1] == str(pid)]
    return [*children, *(below for child in children for below in descendants(child))]


def is_running(pid):
    return _state_and_parent(pid)[0] != "Z"


def _state_and_parent(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
    return "Z", None
