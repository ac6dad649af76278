"""Printing, with names and text from users' files kept from acting on the terminal."""

import io
import json
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click

from batchner.printable import printable


def say(text: str = "") -> None:
    click.echo(printable(text))


def say_json(content: Mapping[str, Any]) -> None:
    click.echo(json.dumps(content))


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        level = f"{record.levelname.title()}: " if record.levelno > logging.INFO else ""
        tqdm.write(printable(level + record.getMessage()), sys.stderr)


def guard_streams() -> None:
    """Let no log that is closed, broken or full stop the work, and no result be cut unnoticed."""
    # A closed stream's number would go to the next file opened, and take what is written to it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    encoding = getattr(sys.stderr, "encoding", None)
    log = _ForgivingFile(2, "w", closefd=False)
    sys.stderr = io.TextIOWrapper(log, encoding, "backslashreplace", write_through=True)
    sys.stdin = sys.stdin or os.fdopen(0)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, a write that a full disk cuts short would pass unnoticed.
        sys.stdout = os.fdopen(1, "w", 1, sys.stdout.encoding, sys.stdout.errors, closefd=False)


class _ForgivingFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            super().write(data)
        return len(data)
