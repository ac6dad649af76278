"""`batchner annotate`."""

import time
from typing import Any

import click

from batchner.cli.help import Command
from batchner.cli.job_options import job_from, job_options
from batchner.cli.summary import run_and_report


@click.command(
    cls=Command,
    example="batchner annotate articles/ -o annotated --text-column title --text-column body",
)
@job_options
def annotate(as_json: bool, **arguments: Any) -> None:
    """Find the entities in files, folders, globs or s3:// URLs, and write annotated Parquet.

    Reads Parquet, Arrow, Delta, JSONL, JSON, CSV, TSV and .txt files. Running the same command
    again does only what is missing.
    """
    started = time.monotonic()
    run_and_report(job_from(arguments), started, as_json)
