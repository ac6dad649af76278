"""Printing, with names and text from users' files kept from acting on the terminal."""

import json
import logging
import sys
from collections.abc import Mapping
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
