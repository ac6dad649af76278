"""Printing, with text from users' files kept from acting on the terminal, and the help pages."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click

from batchner.printable import printable

#: By heading, the names of the options. Those in no group come first.
_GROUPS = {
    "Columns": ("text-column", "output-column", "keep-columns", "encoding", "words", "names"),
    "What to find": (
        "model",
        "terms",
        "patterns",
        "pattern",
        "types",
        "min-score",
        "caution",
        "cues",
    ),
    "How a model reads": (
        *("revision", "labels", "reading", "clean"),
        *("aggregation", "decode", "scheme", "window", "overlap"),
    ),
    "Reruns and rejects": ("overwrite", "append", "accept-missing", "max-rejects", "state-dir"),
    "Trials": ("limit", "sample", "estimate"),
    "Speed and scale": ("device", "precision", "threads", "draft", "part-rows", "shard", "ray"),
}
_HEADINGS = {f"--{name}": heading for heading, names in _GROUPS.items() for name in names}
_FEW_OPTIONS = 12
# Click adds the range of a number, as in [x>=1]. A value outside it gets its own message.
_RANGE = re.compile(r"; [\d.<=]*x[<>]=?[\d.]+(?=\]$)|  \[[\d.<=]*x[<>]=?[\d.]+\]$")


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


class Command(click.Command):
    """Use as `@click.command(cls=Command, example="batchner ...")`."""

    def __init__(self, *arguments: Any, example: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._example = example

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for line in self._example.splitlines():
                formatter.write(f"{'':>{formatter.current_indent}}{line}\n")
        options = [each for each in self.get_params(context) if isinstance(each, click.Option)]
        groups: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Options", *_GROUPS)}
        for option in options:
            if record := option.get_help_record(context):
                heading = _HEADINGS.get(option.opts[-1]) if len(options) > _FEW_OPTIONS else None
                groups[heading or "Options"].append((record[0], _RANGE.sub("", record[1])))
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
