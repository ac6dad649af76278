"""Printing, with names and text from users' files kept from acting on the terminal."""

import json
import logging
import re
import sys
from collections.abc import Mapping
from typing import Any

import click

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def say_json(content: Mapping[str, Any]) -> None:
    click.echo(json.dumps(content))


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        level = f"{record.levelname.title()}: " if record.levelno > logging.INFO else ""
        tqdm.write(printable(level + record.getMessage()), sys.stderr)
