"""The command in a process of its own, forked from one that has already imported torch."""

import multiprocessing
import os
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "batchner.annotator",
        "batchner.job.run",
        "batchner.cli.main",
        "transformers.models.bert.modeling_bert",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
    ]
)


def start(arguments, prepare=None, stderr="stderr.log"):
    """`prepare` runs in the child before the command."""
    process = _CONTEXT.Process(target=_run, args=(arguments, prepare, stderr), daemon=True)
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


def limit_file_size(size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
