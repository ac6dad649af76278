"""The `batchner` command."""

import atexit
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType

import click

from batchner.cli.distill import distill
from batchner.cli.evaluate import evaluate
from batchner.cli.jobs import annotate, plan, status
from batchner.cli.redact import redact
from batchner.cli.results import export, report, show
from batchner.cli.terminal import StderrHandler, guard_streams
from batchner.cli.train import train
from batchner.errors import BatchnerError
from batchner.startup import tune_process

log = logging.getLogger("batchner")

_SECONDS_TO_STOP = 3


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="batchner")
def commands() -> None:
    """Named-entity recognition over document corpora.

    Exit codes: 0 done; 1 failed, worth a retry; 2 wrong call or unusable input; 3 finished, with
    more rejects than allowed.
    """


for command in (annotate, redact, plan, status, show, report, export, evaluate, train, distill):
    commands.add_command(command)


class Stopped(BaseException):
    """Not an `Exception`, so that no library on the way up swallows it."""


def run_as_program() -> None:
    """`main`, without the second that the interpreter would spend on taking torch apart."""
    tune_process()
    guard_streams()
    code = 1

    def leave() -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(code)

    # Registered before any library's own handler, so it runs after them.
    atexit.register(leave)
    try:
        main()
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        raise


def main() -> None:
    log.addHandler(StderrHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        commands()
    except BatchnerError as error:
        log.error("%s", error)
        sys.exit(error.exit_code)
    except MemoryError:
        log.error("Out of memory. Finished work is kept; run again with more memory.")
        sys.exit(1)
    except OSError as error:  # such as a full disk behind stdout
        log.error("%s. Remove the cause, and run again.", error)
        sys.exit(1)
    except Stopped:
        sys.exit(1)


def _stop(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_IGN)
    name = signal.Signals(number).name
    with suppress(OSError):
        os.write(2, f"\nStopped by {name}. Finished work is kept; run again to go on.\n".encode())
    # Nothing on disk depends on a clean exit, so a thread deep in a long call need not be awaited.
    deadline = threading.Timer(_SECONDS_TO_STOP, os._exit, [1])
    deadline.daemon = True
    deadline.start()
    raise Stopped
